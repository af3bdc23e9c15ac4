"""Differences between elements. Missing values are left out."""

import math

import torch
from torch import Tensor

from vpcore.components import Metric, Score, masked_mean
from vpcore.signals import Signal


def known_mean(values: Tensor, target: Tensor, signal: Signal) -> Score:
    """The mean of each step's values, where the target is not missing."""
    return masked_mean(values, ~target.isnan() if signal.missing else None)


def difference(forecast: Tensor, target: Tensor, signal: Signal) -> Tensor:
    """Finite even where the target is missing, so that gradients are too."""
    return forecast - (target.nan_to_num() if signal.missing else target)


class Mse(Metric):
    """The squared error, averaged over the elements of a step."""

    kinds = ("image", "heatmap", "pose")

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        return known_mean(difference(forecast, target, self.signal).square(), target, self.signal)


class Mae(Metric):
    """The absolute error, averaged over the elements of a step."""

    kinds = ("image", "heatmap", "pose")

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        return known_mean(difference(forecast, target, self.signal).abs(), target, self.signal)


def _summed(mean: Score, signal: Signal) -> Score:
    return Score(mean.value * math.prod(signal.shape), mean.weight)


class MseSum(Mse):
    """The squared error, summed over the channels and pixels of a frame, as papers print it."""

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        return _summed(super().score(forecast, target), self.signal)


class MaeSum(Mae):
    """The absolute error, summed over the channels and pixels of a frame, as papers print it."""

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        return _summed(super().score(forecast, target), self.signal)


class Psnr(Metric):
    """10 log10(peak^2 / MSE) of each frame, in dB, at most 100; the peak is the data's range."""

    kinds = ("image",)
    higher_is_better = True

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        mse, weight = Mse(self.options, self.signal).score(forecast, target)
        return Score(-10 * torch.log10((mse / self.signal.peak**2).clamp(min=1e-10)), weight)
