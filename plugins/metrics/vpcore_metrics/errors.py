"""Differences between elements. Missing values are left out."""

import math

import attrs
import torch
from torch import Tensor

from vpcore.bounds import Positive
from vpcore.components import Score, masked_mean
from vpcore.signals import Signal
from vpcore_metrics.cells import CellMetric, difference, known_mean, pooled_mean, stacked


class Mse(CellMetric):
    """The squared error, averaged over the elements of a step."""

    kinds = ("image", "heatmap", "pose")
    unit = "{}²"
    usual = True

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        errors = difference(forecast, target, self.signal)
        return known_mean(errors * errors, target, self.signal)


class Mae(CellMetric):
    """The absolute error, averaged over the elements of a step."""

    kinds = ("image", "heatmap", "pose")
    unit = "{}"
    usual = True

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

    unit = "{}"

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        mse, weight = super().score(forecast, target)
        # The floor keeps the root's gradient finite where the error is 0.
        floor = 1e-20 * min(1, self.signal.peak**2) + torch.finfo(mse.dtype).tiny
        return Score(mse.clamp(min=floor).sqrt(), weight)


class MseBlurred(CellMetric):
    """The MSE after a Gaussian blur. As a loss, it pulls what is far off to its place."""

    kinds = ("image", "heatmap")
    unit = "{}²"

    @attrs.frozen(kw_only=True)
    class Options:
        sigma: Positive = 3.0
        """In pixels."""

    options: Options

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        def blur(length: int) -> Tensor:
            steps = torch.arange(length, device=forecast.device, dtype=forecast.dtype)
            offsets = (steps[:, None] - steps).abs() / self.options.sigma
            # Tails that are not cut off reach denormal numbers, which are slow on a CPU.
            return torch.where(offsets <= 3, -0.5 * offsets.square(), -torch.inf).softmax(-1)

        errors = difference(forecast, target, self.signal)
        errors = torch.where(target.isnan(), 0, errors) if self.signal.missing else errors
        blurred = blur(errors.shape[-2]) @ (errors.contiguous() @ blur(errors.shape[-1]).T)
        return known_mean(blurred * blurred, target, self.signal)


class Psnr(CellMetric):
    """10 log10(peak^2 / MSE) of each frame, in dB, at most 100; the peak is the data's range.

    Of several variables, it is the mean of each one's own.
    """

    kinds = ("image",)
    higher_is_better = True
    unit = "dB"
    usual = True

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        signal = self.signal
        if len(signal.variables) < 2:
            return _psnr(forecast, target, signal)
        scores = [
            _psnr(forecast[:, :, i : i + 1], target[:, :, i : i + 1], signal.select([i]))
            for i in range(signal.channels)
        ]
        values, weights = (torch.stack(parts, dim=2) for parts in zip(*scores, strict=True))
        return masked_mean(values, weights > 0)


def _psnr(forecast: Tensor, target: Tensor, signal: Signal) -> Score:
    errors = difference(forecast, target, signal)
    mse, weight = known_mean(errors * errors, target, signal)
    return Score(-10 * torch.log10((mse / signal.peak**2).clamp(min=1e-10)), weight)


class RmsePooled(CellMetric):
    """The root of the squared error's mean over all elements, steps and clips."""

    kinds = ("image", "heatmap", "pose")
    differentiable = False
    unit = "{}"

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        errors = difference(forecast, target, self.signal)
        return pooled_mean(errors * errors, target, self.signal)

    def summarise(self, means: Tensor, weights: Tensor) -> Tensor:
        return means[..., 0].sqrt()


class Bias(CellMetric):
    """Forecast less truth, averaged over all elements, steps and clips."""

    kinds = ("image", "heatmap")
    ranked = False
    ideal = 0.0
    differentiable = False
    unit = "{}"

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        return pooled_mean(difference(forecast, target, self.signal), target, self.signal)


class Mass(CellMetric):
    """The forecast's total over the truth's, pooled: the share of an amount that is kept."""

    kinds = ("image", "heatmap")
    ranked = False
    ideal = 1.0
    differentiable = False

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        return stacked([pooled_mean(x, target, self.signal) for x in (forecast, target)])

    def summarise(self, means: Tensor, weights: Tensor) -> Tensor:
        return means[..., 0] / means[..., 1]
