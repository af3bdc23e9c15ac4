"""Between the data's own units and the model's."""

import torch
from torch import Tensor
from torch.nn import functional

from vpcore.signals import Signal


def _affine(signal: Signal) -> tuple[float, float]:
    """The value that is 0 to the model, and how much more is 1."""
    if signal.range is None:
        return 0.0, 1.0
    low, high = signal.range
    return ((low + high) / 2, (high - low) / 2) if signal.kind == "pose" else (low, high - low)


def full_scale(values: Tensor, signal: Signal) -> float:
    """What white is in these values, if they are a picture."""
    if not signal.is_picture or values.is_floating_point() or values.dtype == torch.bool:
        return 1.0
    return float(torch.iinfo(values.dtype).max)


def to_model(values: Tensor, signal: Signal) -> Tensor:
    """A stream as the model sees it, with NaN still in place."""
    if signal.kind == "labels":
        return values.long()
    white = full_scale(values, signal)
    if not values.is_floating_point():
        values = values.float()
    if signal.centred:
        values = values - values[..., :1, :]
    zero, unit = _affine(signal)
    values = values - zero if zero else values
    return (values / (unit * white) if unit * white != 1 else values).to(torch.get_default_dtype())


def to_scored(values: Tensor, signal: Signal) -> Tensor:
    """The model's units to those of scores: the data's own, or 0 to 1 for pictures."""
    if signal.range is None:
        return values
    zero, unit = _affine(signal)
    return values * unit + zero


def pad(values: Tensor, signal: Signal) -> Tensor:
    """Grow frames to the signal's size by repeating their last row and column."""
    if not signal.is_map or values.shape[-2:] == signal.size:
        return values
    _, height, width = signal.shape
    sides = (0, width - values.shape[-1], 0, height - values.shape[-2], 0, 0)
    return functional.pad(values, sides, mode="replicate")


def crop(values: Tensor, signal: Signal) -> Tensor:
    """Cut a map down to the size of a stream."""
    if values.ndim != 5 or signal.size is None or values.shape[-2:] == signal.size:
        return values
    height, width = signal.size
    return values[..., :height, :width]
