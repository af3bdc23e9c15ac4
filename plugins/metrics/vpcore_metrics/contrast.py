"""How sharp a forecast is, wherever its edges lie."""

import torch
from torch import Tensor
from torch.nn import functional

from vpcore.components import Metric, Score, masked_mean

BLOCK = 4


class ContrastError(Metric):
    """The absolute error of local contrast: the RMS difference of neighbours in blocks of 4 by 4.

    As a loss, it holds back the blur that a squared error rewards.
    """

    kinds = ("image",)

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        if self.signal.missing:
            forecast, target = torch.where(target.isnan(), 0, forecast), target.nan_to_num()
        return masked_mean((self.contrast(forecast) - self.contrast(target)).abs())

    def contrast(self, frames: Tensor) -> Tensor:
        """`[batch, time, channels, rows of blocks, columns of blocks]`."""
        down = functional.pad(frames.diff(dim=3), (0, 0, 0, 1))
        right = functional.pad(frames.diff(dim=4), (0, 1))
        energy = (down * down + right * right).flatten(1, 2)
        blocks = functional.avg_pool2d(energy, BLOCK, ceil_mode=True)
        # The floor keeps the root's slope finite where a frame is flat.
        return (blocks + 1e-5 * self.signal.peak**2).sqrt().unflatten(1, frames.shape[1:3])
