"""Differences between elements. Missing values are left out."""

import math

import attrs
import torch
from torch import Tensor

from vpcore.bounds import Positive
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
        errors = difference(forecast, target, self.signal)
        return known_mean(errors * errors, target, self.signal)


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


class Rmse(Mse):
    """The root of each step's MSE. As a loss, it keeps lively clips from drowning calm ones."""

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        mse, weight = super().score(forecast, target)
        return Score(mse.clamp(min=1e-20).sqrt(), weight)


class MseBlurred(Metric):
    """The MSE after a Gaussian blur. As a loss, it pulls what is far off to its place."""

    kinds = ("image", "heatmap")

    @attrs.frozen(kw_only=True)
    class Options:
        sigma: Positive = 3.0
        """In pixels."""

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        def blur(length: int) -> Tensor:
            steps = torch.arange(length, device=forecast.device, dtype=forecast.dtype)
            offsets = (steps[:, None] - steps).abs() / self.options.sigma
            # Tails that are not cut off reach denormal numbers, on which a CPU crawls.
            return torch.where(offsets <= 3, -0.5 * offsets.square(), -torch.inf).softmax(-1)

        errors = (forecast - target).nan_to_num() if self.signal.missing else forecast - target
        blurred = blur(errors.shape[-2]) @ (errors.contiguous() @ blur(errors.shape[-1]).T)
        return known_mean(blurred * blurred, target, self.signal)


class Psnr(Metric):
    """10 log10(peak^2 / MSE) of each frame, in dB, at most 100; the peak is the data's range."""

    kinds = ("image",)
    higher_is_better = True

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        mse, weight = Mse(self.options, self.signal).score(forecast, target)
        return Score(-10 * torch.log10((mse / self.signal.peak**2).clamp(min=1e-10)), weight)
