"""Between the data's own units and the model's."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from vpcore.signals import Signal

LARGEST_LOG = 30.0
"""A forecast's logarithm is cut off here, so that its squared error stays finite."""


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


def _per_channel(numbers: list[float], values: Tensor, signal: Signal) -> Tensor | float:
    """One number for each channel, ready to broadcast over `values`."""
    if len(set(numbers)) == 1:
        return numbers[0]
    column = torch.stack([values.new_full((), number) for number in numbers])
    return column.reshape(-1, *[1] * (len(signal.shape) - 1))


def _transformed(values: Tensor, signal: Signal, *, inverse: bool) -> Tensor:
    """Apply or undo each variable's logarithm."""

    def apply(x: Tensor, knee: float | None) -> Tensor:
        if knee is None:
            return x
        sign = torch.where(x < 0, -1, 1)  # unlike sign() and abs(), it keeps the slope at zero
        if inverse:
            return sign * knee * (sign * x).clamp(max=LARGEST_LOG).expm1()
        return sign * (sign * x / knee).log1p()

    knees, axis = [variable.knee for variable in signal.variables], -len(signal.shape)
    if len(set(knees)) == 1:
        return apply(values, knees[0])
    return torch.stack(list(map(apply, values.unbind(axis), knees)), axis)


def _offset_and_scale(values: Tensor, signal: Signal) -> tuple[Tensor | float, Tensor | float]:
    return (
        _per_channel([variable.offset for variable in signal.variables], values, signal),
        _per_channel([variable.scale for variable in signal.variables], values, signal),
    )


def as_scored(values: Tensor, signal: Signal) -> Tensor:
    """A stream's own values in the units of scores, without the rounding of a round trip."""
    if not signal.variables:
        return to_scored(to_model(values, signal), signal)
    return values.to(torch.float64 if signal.needs_float64 else torch.get_default_dtype())


def to_model(values: Tensor, signal: Signal) -> Tensor:
    """A stream as the model sees it, with NaN still in place."""
    if signal.kind == "labels":
        return values.long()
    if signal.variables:
        values = _transformed(as_scored(values, signal), signal, inverse=False)
        offset, scale = _offset_and_scale(values, signal)
        return ((values - offset) / scale).to(torch.get_default_dtype())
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
    if signal.variables:
        values = values.double() if signal.needs_float64 else values
        offset, scale = _offset_and_scale(values, signal)
        return _transformed(values * scale + offset, signal, inverse=True)
    if signal.range is None:
        return values
    zero, unit = _affine(signal)
    return values * unit + zero


def bounded(values: Tensor, signal: Signal) -> Tensor:
    """A forecast in the units of scores, kept within what its quantity can be."""
    if signal.is_picture:
        return values.clamp(0, 1)
    floors = [-math.inf if v.floor is None else v.floor for v in signal.variables]
    ceilings = [math.inf if v.ceiling is None else v.ceiling for v in signal.variables]
    if any(map(math.isfinite, floors)):
        values = values.clamp_min(_per_channel(floors, values, signal))
    if any(map(math.isfinite, ceilings)):
        values = values.clamp_max(_per_channel(ceilings, values, signal))
    return values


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
