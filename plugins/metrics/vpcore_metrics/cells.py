"""Means over the elements of a step, without missing values, and by area where cells differ."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vpcore.components import Metric, Score, masked_mean, row_weights
from vpcore.signals import Signal


class CellMetric(Metric):
    """A metric that takes its means with the functions below."""

    weighs_by_area = True


def difference(forecast: Tensor, target: Tensor, signal: Signal) -> Tensor:
    """Forecast less target. It stays finite where the target is missing, and so do gradients."""
    return forecast - (target.nan_to_num() if signal.missing else target)


def weighted_mean(values: Tensor, known: Tensor | None, areas: Tensor | None) -> Score:
    """Each step's mean, with the share of the whole area that is known as its weight."""
    if known is None and areas is None:
        return masked_mean(values)
    axes = tuple(range(2, values.ndim))
    weights = values.new_ones(()) if areas is None else areas
    if known is not None:
        values, weights = torch.where(known, values, 0), known * weights
    share = weights.expand_as(values).mean(axes)
    total = (values if areas is None else values * areas).mean(axes)
    return Score(total / torch.where(share > 0, share, 1), share)


def pooled_mean(values: Tensor, target: Tensor, signal: Signal) -> Score:
    """Each step's mean where the target is known. A step counts by how much of it is known."""
    known = ~target.isnan() if signal.missing else None
    return weighted_mean(values, known, row_weights(signal, values))


def known_mean(values: Tensor, target: Tensor, signal: Signal) -> Score:
    """Each step's mean where the target is known. All steps with such a place count alike."""
    mean, share = pooled_mean(values, target, signal)
    return Score(mean, (share > 0).to(mean.dtype))


def stacked(scores: Sequence[Score]) -> Score:
    """Several scores along a last axis."""
    return Score(*(torch.stack(parts, dim=-1) for parts in zip(*scores, strict=True)))


def normalised(frames: Tensor, signal: Signal) -> Tensor:
    """Frames `[batch, time, channels, ...]` with each channel's range as 0 to 1."""
    if not signal.variables:
        return (frames - signal.range[0]) / signal.peak if signal.range else frames
    ranges = [variable.range for variable in signal.variables]
    channels = zip(frames.unbind(2), ranges, strict=True)
    return torch.stack([(x - low) / (high - low) for x, (low, high) in channels], dim=2)
