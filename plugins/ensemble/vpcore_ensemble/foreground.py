"""Background subtraction, by rule.

A network that may draw its own mask learns to cut limbs off, since that scores well. This mask
holds all that stands out from the background near any movement, so a body stays in one piece.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from vpcore_ensemble.motion import CELL
from vpcore_ensemble.resampling import blur, reduced, resize, shrink

CHANGE = 0.05
"""A change of brightness, where white is 1, that is more than a camera's noise."""
CONTRAST = 0.04
"""The same, for a difference from the background."""


class Scene(NamedTuple):
    """Maps `[batch, channels, ...]` that describe the last frame."""

    background: Tensor
    """With what stands out painted over."""
    stands_out: Tensor
    """From 0 to 1."""
    reach: Tensor
    """1 where anything may be lifted off the background, and 0 far from any movement."""
    mobility: Tensor
    """For each cell, from 0 to 1. It ends within `reach`, so that what moves is never torn off."""
    plain: Tensor
    """The background without its texture."""
    sources: Tensor
    """`[batch, 4, 1, ...]`: the share of the background that each of `_some_frames` gives."""

    def background_of(self, frames: Tensor) -> Tensor:
        """The background at the size of these frames, which show the same scene."""
        size = frames.shape[-2:]
        if size == self.background.shape[-2:]:
            return self.background
        return _mixed(frames, resize(self.sources, size), resize(self.plain, size))


def _some_frames(frames: Tensor) -> Tensor:
    count = frames.shape[1]
    return torch.stack([frames[:, index] for index in (0, count // 3, 2 * count // 3, -1)], dim=1)


def _mixed(frames: Tensor, sources: Tensor, plain: Tensor) -> Tensor:
    return (sources * _some_frames(frames)).sum(1) + (1 - sources.sum(1)) * plain


def _distance(frames: Tensor, other: Tensor) -> Tensor:
    return (frames - other).square().mean(-3, keepdim=True)


def separate(frames: Tensor, halved: Tensor) -> Scene:
    """From the context, `[batch, time, channels, height, width]`, and the same at half the size."""
    size = frames.shape[-2:]
    change = _distance(halved[:, -4:], halved[:, -1:]).sum(1) / 3
    activity = resize(change / (change + CHANGE**2), reduced(size, CELL), 5)
    plain = resize(_plain_background(halved, activity), size)

    # Where a frame agrees with the plain background, it gives the true one, with its texture.
    distances = blur(_distance(_some_frames(frames), plain[:, None]), 1.5)
    weights = (-distances / CHANGE**2).clamp(min=-30).exp()
    weights = torch.cat([weights[:, :-1], 4 * weights[:, -1:]], dim=1)
    sources = weights / (weights.sum(1, keepdim=True) + 0.05)
    background = _mixed(frames, sources, plain)
    contrast = blur(_distance(frames[:, -1], background), 1) / CONTRAST**2
    return Scene(
        background=background,
        stands_out=1 - (-contrast.clamp(max=30)).exp(),
        reach=resize((blur(activity, 2) / 0.01).clamp(max=1), size),
        mobility=1 - (-(activity / 0.03).square().clamp(max=30)).exp(),
        plain=plain,
        sources=sources,
    )


def _plain_background(halved: Tensor, activity: Tensor) -> Tensor:
    """A colour for each cell: a robust local mean, which starts from the cells that are still."""
    cells, still = activity.shape[-2:], 1.02 - (activity / 0.1).clamp(max=1)
    plain = blur(shrink(halved.mean(1), 2) * still, 6) / blur(still, 6)

    def spread_out(x: Tensor) -> Tensor:
        return resize(x, cells, 4) + 0.1 * resize(x, cells, 12)

    for tolerance in (0.15, 0.08):
        distance = _distance(halved, resize(plain, halved.shape[-2:])[:, None])
        weights = (1 + distance / tolerance**2) ** -3
        total = spread_out(weights.mean(1)).clamp(min=1e-20)
        plain = spread_out((weights * halved).mean(1)) / total
    return plain
