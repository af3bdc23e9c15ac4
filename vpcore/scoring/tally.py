"""The sums of one metric: a few numbers for each clip, and a few for each step."""

import math
from array import array
from collections.abc import Sequence

import attrs
import torch
from torch import Tensor

from vpcore.components import Metric, Score


def weighted_sums(score: Score) -> Tensor:
    """`[2, batch, time, classes]` on the CPU: value times weight, and weight."""
    value, weight = (torch.atleast_3d(part.detach().cpu().double()) for part in score)
    weight = weight.expand_as(value)
    return torch.stack([torch.where(weight > 0, value * weight, 0), weight])


def summarised(metric: Metric, sums: Tensor) -> Tensor:
    """The metric's values from sums `[2, ..., classes]`; NaN where there is no weight."""
    return metric.summarise(sums[0] / sums[1], sums[1])


def best_samples(metric: Metric, sums: Tensor) -> Tensor:
    """From `[2, samples, batch, time, classes]`, the sums of each clip's best sample.

    It is chosen once for the whole clip, by this metric, as in the papers.
    """
    values = summarised(metric, sums.sum(3))
    if metric.direction is None:
        badness = (values - (metric.ideal or 0)).abs()
    else:
        badness = -metric.direction * values
    best = badness.nan_to_num(math.inf, math.inf, -math.inf).argmin(0)
    return sums[:, best, torch.arange(len(best))]


@attrs.define
class Tally:
    """Any number of clips. Tallies of different clips can be merged."""

    indices: "array[int]" = attrs.Factory(lambda: array("q"))
    totals: "array[float]" = attrs.Factory(lambda: array("d"))
    """`[clips, 2, classes]`. A plain array grows without a tensor's overhead for each batch."""
    steps: dict[str | None, Tensor] = attrs.Factory(dict)
    """`[2, time, classes]` for each category, and under `None` for all clips."""

    def add(
        self, sums: Tensor, indices: Sequence[int], categories: Sequence[Sequence[str]] = ()
    ) -> None:
        """Count the clips of `[2, batch, time, classes]`."""
        self.indices.extend(indices)
        self.totals.extend(sums.sum(2).transpose(0, 1).flatten().tolist())
        self._add_steps(None, sums.sum(1))
        for name in {name for names in categories for name in names}:
            rows = [row for row, names in enumerate(categories) if name in names]
            self._add_steps(name, sums[:, rows].sum(1))

    def merge(self, other: "Tally") -> None:
        """Count the other's clips too."""
        self.indices.extend(other.indices)
        self.totals.extend(other.totals)
        for category, sums in other.steps.items():
            self._add_steps(category, sums)

    def by_clip(self, count: int) -> Tensor:
        """`[2, count, classes]`, in the order of the clips' indices. Those not counted are 0."""
        own = torch.frombuffer(self.totals, dtype=torch.float64).reshape(len(self.indices), 2, -1)
        sums = own.new_zeros(count, *own.shape[1:])
        sums[torch.frombuffer(self.indices, dtype=torch.int64)] = own
        return sums.transpose(0, 1)

    def _add_steps(self, category: str | None, sums: Tensor) -> None:
        self.steps[category] = self.steps.get(category, 0) + sums
