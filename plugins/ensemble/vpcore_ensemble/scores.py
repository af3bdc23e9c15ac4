"""Scores of samples to train on. The CRPS of each cell alone cannot see a sample's structure."""

import attrs
import torch
from torch import Tensor
from torch.nn import functional

from vpcore.bounds import Fraction, Weight
from vpcore.components import EnsembleMetric, Score

BLOCK = 4


def _errors(samples: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Each sample's error, which is 0 where the target is missing, and 1 where it is not."""
    known = (~target.isnan()).to(samples.dtype)
    return (samples - target.nan_to_num()) * known, known


def _pairs(errors: Tensor) -> Tensor:
    """Differences between all pairs of samples; for a single sample, zero."""
    shifts = [errors[shift:] - errors[:-shift] for shift in range(1, len(errors))]
    return torch.cat(shifts) if shifts else torch.zeros_like(errors)


def _crps(errors: Tensor) -> Tensor:
    """`[batch, time, channels]`: the fair CRPS, as a mean over cells."""
    axes, cells = (0, 4, 5), max(1, errors.shape[4] * errors.shape[5])
    pairs = _pairs(errors)
    return (errors.abs().sum(axes) / len(errors) - pairs.abs().sum(axes) / (2 * len(pairs))) / cells


def _block_means(x: Tensor) -> Tensor:
    kernel = [min(BLOCK, side) for side in x.shape[-2:]]
    return functional.avg_pool2d(x.flatten(0, 2), kernel).unflatten(0, x.shape[:3])


def _over_known(values: Tensor, known: Tensor) -> Score:
    """From a mean over all cells to a mean over those that are known."""
    share = known.mean((2, 3, 4))
    return Score(values / share.clamp(min=1e-12), share)


class MultiscaleCrps(EnsembleMetric):
    """The fair CRPS of cells, of means over blocks, and of differences between nearby cells.

    Each variable is scored as a model sees it, so the result has no unit. One that has a logarithm
    is also scored without it. As a loss, it needs `loss_units = "data"` for that.
    """

    kinds = ("image",)

    @attrs.frozen(kw_only=True)
    class Options:
        structure: Weight = 0.3
        """The factor of the terms for blocks of 4 and 16 cells a side, and for differences."""
        amounts: Weight = 0.2
        """The factor of the term without the logarithm, relative to the first step's mean."""

    options: Options

    def score_ensemble(self, samples: Tensor, target: Tensor) -> Score:
        errors, known = _errors(self._scaled(samples), self._scaled(target))
        blocks = _block_means(errors)
        rows, known_rows = (x[..., ::BLOCK, ::2] for x in (errors, known))
        steps = rows.diff(dim=-1) * known_rows[..., 1:] * known_rows[..., :-1]
        parts = (blocks, _block_means(blocks), steps, blocks.diff(dim=-2))
        values = _crps(errors) + self.options.structure * torch.stack([*map(_crps, parts)]).sum(0)
        total = values.sum(2)
        for index, variable in enumerate(self.signal.variables):
            if variable.knee and self.options.amounts:
                own, truth = samples.narrow(3, index, 1), target.narrow(2, index, 1)
                # A weight that depended on the truth would reward forecasts that are too low, and
                # one on the samples' noise those that are too high. The first step has least noise.
                usual = variable.knee + own[:, :, :1].detach().abs().mean((0, 3, 4, 5))
                total = total + self.options.amounts * _crps(_errors(own, truth)[0])[..., 0] / usual
        return _over_known(total / values.shape[2], known)

    def _scaled(self, x: Tensor) -> Tensor:
        if not self.signal.variables:
            return x / self.signal.peak
        channels = [
            (channel / v.knee).abs().log1p().copysign(channel) / v.scale
            if v.knee
            else channel / v.scale
            for channel, v in zip(x.split(1, dim=-3), self.signal.variables, strict=True)
        ]
        return torch.cat(channels, dim=-3) if len(channels) > 1 else channels[0]


class FrameEnergy(EnsembleMetric):
    """The energy score of whole frames: a sample's RMSE, less half that between two samples.

    For one sample it is the RMSE.
    """

    kinds = ("image",)

    @attrs.frozen(kw_only=True)
    class Options:
        spread: Fraction = 1.0
        """The factor of the distance between samples. Under 1, as a loss, it keeps samples nearer
        to the likeliest future than the truth is."""
        coarse: Weight = 0.0
        """The factor of the same score on means over blocks of 4 and 16 pixels a side. In a loss,
        these pull on a thing that has landed too far from its place to touch it."""

    options: Options

    def score_ensemble(self, samples: Tensor, target: Tensor) -> Score:
        errors, known = _errors(samples, target)
        share = known.mean((2, 3, 4))
        values = self._energy(errors, share)
        if self.options.coarse:
            for _ in range(2):
                errors = _block_means(errors)
                values = values + self.options.coarse * self._energy(errors, share)
        return Score(values, share)

    def _energy(self, errors: Tensor, share: Tensor) -> Tensor:
        # The floor keeps the root's slope finite where two frames are the same.
        floor = 1e-8 * self.signal.peak**2

        def rms(x: Tensor) -> Tensor:
            return (x.square().mean((3, 4, 5)) / share.clamp(min=1e-12) + floor).sqrt().mean(0)

        if len(errors) == 1:
            return rms(errors)
        return rms(errors) - self.options.spread / 2 * rms(_pairs(errors))
