"""A predictor's conditions, such as actions, in the form of its own features."""

import math
from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

from vpcore.layers.time import framewise
from vpcore.signals import Signal


def map_channels(signals: Sequence[Signal]) -> int:
    """The channels of these signals after `as_map`."""
    return sum(signal.channels if signal.is_map else math.prod(signal.shape) for signal in signals)


def as_map(x: Tensor, size: Sequence[int]) -> Tensor:
    """A sequence of maps at another size, or one of vectors repeated at every pixel."""
    if x.ndim != 5:
        return x.flatten(2)[..., None, None].expand(-1, -1, -1, *size)
    if x.shape[3:] == tuple(size):
        return x
    height, width = x.shape[3:]
    if height % size[0] == 0 and width % size[1] == 0:
        cell = height // size[0], width // size[1]
        return framewise(lambda maps: functional.avg_pool2d(maps, cell), x)
    return framewise(lambda maps: functional.interpolate(maps, tuple(size), mode="bilinear"), x)
