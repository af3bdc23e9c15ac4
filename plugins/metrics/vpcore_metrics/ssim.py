"""Structural similarity. The Gaussian window is two banded matrix products."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from vpcore.components import Score, masked_mean, row_weights
from vpcore.signals import Signal
from vpcore_metrics.cells import CellMetric, normalised, weighted_mean

WINDOW, SIGMA = 11, 1.5
C1, C2 = 0.01**2, 0.03**2
TILE = 64
"""Frames over twice this size are blurred in tiles of this many positions."""
PIXELS_AT_ONCE = 2**16
"""On a CPU, pieces of this size keep all the intermediate maps in its cache."""


def _band(length: int, like: Tensor) -> Tensor:
    """`[length, length - 10]`: each column is the window at one position."""
    steps = torch.arange(length, device=like.device)
    offset = (steps[:, None] - steps[: length - WINDOW + 1] - WINDOW // 2).to(like.dtype)
    gaussian = torch.exp(-0.5 * (offset / SIGMA).square()) * (offset.abs() <= WINDOW // 2)
    return gaussian / gaussian.sum(0)


def _blur(height: int, width: int, like: Tensor) -> Callable[[Tensor], Tensor]:
    """The window's mean at every position, for planes of this size."""
    if max(height, width) <= 2 * TILE:
        rows, columns = _band(height, like).T.contiguous(), _band(width, like)
        return lambda planes: rows @ (planes @ columns)
    # A whole band is mostly zeros, and its cost would grow with the cube of the side.
    band = _band(TILE + WINDOW - 1, like)

    def along_rows(planes: Tensor) -> Tensor:
        positions = planes.shape[-1] - WINDOW + 1
        tiles = functional.pad(planes, (0, -positions % TILE)).unfold(-1, len(band), TILE)
        return (tiles.contiguous() @ band).flatten(-2)[..., :positions]

    return lambda planes: along_rows(along_rows(planes).mT).mT


class _Target(NamedTuple):
    planes: Tensor
    known: Tensor | None
    """The windows without a missing value."""


class Ssim(CellMetric):
    """SSIM of Wang et al.: Gaussian window of 11, sigma 1.5, no padding, on the range 0 to 1."""

    kinds = ("image",)
    higher_is_better = True
    usual = True

    @classmethod
    def objection(cls, options: object, signal: Signal) -> str | None:
        return f"needs frames of {WINDOW} pixels a side" if min(signal.shape[1:]) < WINDOW else None

    def _planes(self, x: Tensor) -> Tensor:
        """`[planes, height, width]`, from 0 to 1."""
        return normalised(x, self.signal).flatten(0, 2)

    def prepare(self, target: Tensor) -> _Target:
        planes = self._planes(target).contiguous()
        if not self.signal.missing:
            return _Target(planes, None)
        gaps = torch.max_pool2d(planes.isnan().float(), WINDOW, 1)
        return _Target(planes.nan_to_num(), (gaps == 0).unflatten(0, target.shape[:3]))

    def score(self, forecast: Tensor, target: _Target) -> Score:
        planes = self._planes(forecast).contiguous()
        height, width = planes.shape[1:]
        blur = _blur(height, width, planes)
        count = max(1, PIXELS_AT_ONCE // (height * width)) if planes.is_cpu else len(planes)
        areas = row_weights(self.signal, planes)
        unweighted = target.known is None and areas is None
        pieces = []
        for x, y in zip(planes.split(count), target.planes.split(count), strict=True):
            # The two variances are only ever added, so one blur serves both.
            moments = torch.stack([x, y, torch.addcmul(x * x, y, y), x * y])
            mean_x, mean_y, squares, product = blur(moments)
            means_product = mean_x * mean_y
            means_squared = torch.addcmul(mean_x * mean_x, mean_y, mean_y)
            # SSIM = (2 mean_x mean_y + C1) (2 covariance + C2)
            #      / ((mean_x^2 + mean_y^2 + C1) (variance_x + variance_y + C2)).
            # Both factors of 2 are taken out here, and put back as the 4 below.
            index = (
                (means_product + C1 / 2)
                * (product - means_product + C2 / 2)
                / ((means_squared + C1) * (squares - means_squared + C2))
            )
            pieces.append(index.mean((1, 2)) if unweighted else index)
        values = 4 * torch.cat(pieces).unflatten(0, forecast.shape[:3])
        if areas is None:
            return masked_mean(values, target.known)
        mean, share = weighted_mean(values, target.known, areas[WINDOW // 2 : -(WINDOW // 2)])
        return Score(mean, (share > 0).to(mean.dtype))


class SsimVpsuite(Ssim):
    """vp-suite's SSIM: Wang et al.'s after images are mapped to (x + 1) / 2, which flatters."""

    def _planes(self, x: Tensor) -> Tensor:
        return (super()._planes(x) + 1) / 2
