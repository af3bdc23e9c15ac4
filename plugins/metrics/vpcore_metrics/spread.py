"""What best-of-N hides: how samples differ, and whether their spread is right."""

import attrs
import numpy as np
import torch
from torch import Tensor

from vpcore.bounds import Fraction
from vpcore.components import EnsembleMetric, PairMetric, Score, masked_mean
from vpcore_metrics.cells import CellMetric, difference, known_mean, pooled_mean, stacked

MAX_PAIRWISE_SAMPLES = 4
"""Up to this many samples, taking every pair is quicker than sorting."""
SORTED_AT_ONCE = 2**18
"""Elements. On a CPU, pieces of this size stay in its cache."""


def _pair_distances(samples: Tensor) -> Tensor:
    """The sum of |x_i - x_j| over all pairs i < j along the first axis."""
    count = len(samples)
    if count <= MAX_PAIRWISE_SAMPLES:
        first, *others = [(samples[i] - samples[j]).abs() for i in range(count) for j in range(i)]
        return sum(others, first)
    # In sorted order, the value at rank i is above i others and below count - 1 - i.
    factors = torch.arange(1 - count, count, 2, device=samples.device, dtype=samples.dtype)
    rows = samples.flatten(1).T
    if rows.requires_grad or not rows.is_cpu:
        return (rows.sort().values * factors).sum(1).reshape(samples.shape[1:])
    # NumPy sorts with vector instructions, and torch does not.
    pieces = rows.split(max(1, SORTED_AT_ONCE // count))
    sums = [torch.from_numpy(np.sort(piece.contiguous().numpy())) @ factors for piece in pieces]
    return torch.cat(sums).reshape(samples.shape[1:])


class Diversity(CellMetric, PairMetric):
    """The absolute difference between two samples, averaged over the elements of a step."""

    kinds = ("image", "heatmap", "pose")
    higher_is_better = True
    unit = "{}"

    def score_pair(self, first: Tensor, second: Tensor, target: Tensor) -> Score:
        return known_mean((first - second).abs(), target, self.signal)


class _KernelScore(EnsembleMetric):
    """The mean distance of a sample from the truth, less half that between two samples."""

    unit = "{}"

    @attrs.frozen(kw_only=True)
    class Options:
        alpha: Fraction = 1.0
        """1 is the fair estimator, and 0 the score of the samples' own distribution. As a loss,
        a little under 1 keeps a pull on a sample that lies far out."""

    options: Options

    @property
    def convention(self) -> str:
        if self.options.alpha == 1:
            return super().convention
        return f"{super().convention} Not quite fair, with alpha = {self.options.alpha:g}."

    def pair_factor(self, count: int) -> float:
        """The factor of the distances summed over all pairs i < j of `count` samples."""
        return (1 - (1 - self.options.alpha) / count) / (count * (count - 1))


class Crps(CellMetric, _KernelScore):
    """The fair CRPS of each element, E|X - y| - E|X - X'| / 2 over all pairs of distinct samples.

    For one sample it is the MAE.
    """

    kinds = ("image", "heatmap", "pose")
    usual = True

    def score_ensemble(self, samples: Tensor, target: Tensor) -> Score:
        errors = difference(samples, target, self.signal)
        values = errors.abs().mean(0)
        if len(samples) > 1:
            values = values - self.pair_factor(len(samples)) * _pair_distances(errors)
        return known_mean(values, target, self.signal)


class Energy(_KernelScore):
    """The fair energy score of each joint's position, averaged over the labelled joints.

    It is the CRPS with the distance between positions. For one sample it is the MPJPE.
    """

    kinds = ("pose", "points")
    usual = True

    def score_ensemble(self, samples: Tensor, target: Tensor) -> Score:
        axes = 2 if self.signal.kind == "points" else target.shape[-1]
        errors = samples[..., :axes] - target[..., :axes].nan_to_num()
        values = torch.linalg.vector_norm(errors, dim=-1).mean(0)
        for shift in range(1, len(samples)):
            distances = torch.linalg.vector_norm(errors[shift:] - errors[:-shift], dim=-1)
            values = values - self.pair_factor(len(samples)) * distances.sum(0)
        return masked_mean(values, ~target[..., :axes].isnan().any(-1))


class SpreadSkill(CellMetric, EnsembleMetric):
    """The samples' spread over the RMSE of their mean, both pooled, times sqrt((N + 1) / N).

    With that factor it is 1 for any number of samples that are spread as the truth is.
    """

    kinds = ("image", "heatmap", "pose")
    ranked = False
    ideal = 1.0
    differentiable = False
    needs_two_samples = True

    def score_ensemble(self, samples: Tensor, target: Tensor) -> Score:
        count, errors = len(samples), difference(samples, target, self.signal)
        centre = errors.mean(0)
        variance = (errors - centre).square().sum(0) / max(count - 1, 1)
        parts = variance * (count + 1) / count, centre * centre
        return stacked([pooled_mean(part, target, self.signal) for part in parts])

    def summarise(self, means: Tensor, weights: Tensor) -> Tensor:
        return (means[..., 0] / means[..., 1]).sqrt()
