"""What best-of-N hides: how samples differ, and whether their spread is right."""

from torch import Tensor

from vpcore.components import PairMetric, Score
from vpcore_metrics.errors import difference, known_mean


class Diversity(PairMetric):
    """The absolute difference between two samples, averaged over the elements of a step."""

    kinds = ("image", "heatmap", "pose")
    higher_is_better = True

    def score_pair(self, first: Tensor, second: Tensor, target: Tensor) -> Score:
        return known_mean((first - second).abs(), target, self.signal)


class Crps(PairMetric):
    """E|X - y| - E|X - X'| / 2 for each element, from pairs of samples; MAE if they are equal."""

    kinds = ("image", "heatmap", "pose")

    def score_pair(self, first: Tensor, second: Tensor, target: Tensor) -> Score:
        one, other = (difference(sample, target, self.signal) for sample in (first, second))
        return known_mean((one.abs() + other.abs() - (one - other).abs()) / 2, target, self.signal)
