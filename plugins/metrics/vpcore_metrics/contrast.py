"""How sharp a forecast is, wherever its edges lie."""

import torch
from torch import Tensor
from torch.nn import functional

from vpcore.components import Metric, Score, masked_mean

BLOCK = 4


def _blocks(maps: Tensor) -> Tensor:
    """The mean of each block: `[batch, time, channels, rows of blocks, columns of blocks]`."""
    means = functional.avg_pool2d(maps.flatten(1, 2), BLOCK, ceil_mode=True)
    return means.unflatten(1, maps.shape[1:3])


class ContrastError(Metric):
    """The absolute error of local contrast: the RMS difference of neighbours in blocks of 4 by 4.

    As a loss, it holds back the blur that a squared error rewards.
    """

    kinds = ("image",)
    unit = "{}"

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        if not self.signal.missing:
            return masked_mean((self.contrast(forecast) - self.contrast(target)).abs())
        known = ~target.isnan()
        errors = (self.contrast(forecast, known) - self.contrast(target.nan_to_num(), known)).abs()
        # A block counts by the share of its pixels that are known.
        shares = _blocks(known.to(errors.dtype))
        total = shares.flatten(2).sum(2)
        mean = (errors * shares).flatten(2).sum(2) / torch.where(total > 0, total, 1)
        return Score(mean, (total > 0).to(mean.dtype))

    def contrast(self, frames: Tensor, known: Tensor | None = None) -> Tensor:
        """The contrast of each block. Only differences between two known pixels count."""
        down, right = frames.diff(dim=3), frames.diff(dim=4)
        if known is not None:
            down = torch.where(known[..., 1:, :] & known[..., :-1, :], down, 0)
            right = torch.where(known[..., 1:] & known[..., :-1], right, 0)
        energy = _blocks(
            functional.pad(down * down, (0, 0, 0, 1)) + functional.pad(right * right, (0, 1))
        )
        if known is not None:
            energy = energy / _blocks(known.to(energy.dtype)).clamp(min=1 / BLOCK**2)
        # The floor keeps the root's slope finite where a frame is flat.
        if len(self.signal.variables) < 2:
            return (energy + 1e-5 * self.signal.peak**2).sqrt()
        floors = [1e-5 * (v.range[1] - v.range[0]) ** 2 for v in self.signal.variables]
        channels = zip(energy.unbind(2), floors, strict=True)
        return torch.stack([x + floor for x, floor in channels], dim=2).sqrt()
