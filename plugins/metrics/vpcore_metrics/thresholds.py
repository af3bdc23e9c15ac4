"""Scores of a field against a threshold, as weather radar is scored."""

import attrs
from torch import Tensor

from vpcore.components import Metric, Score


class Csi(Metric):
    """The critical success index, hits / (hits + misses + false alarms), pooled over all pixels."""

    kinds = ("image", "heatmap")
    higher_is_better = True

    @attrs.frozen(kw_only=True)
    class Options:
        threshold: float
        """A value at or above this is an event. In the units of scores: 0 to 1 for pictures."""

    @property
    def convention(self) -> str:
        return f"{super().convention} An event is a value of {self.options.threshold:g} or more."

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        said = (forecast >= self.options.threshold) & ~target.isnan()
        happened = target >= self.options.threshold
        hits, events = (x.flatten(2).sum(2).float() for x in (said & happened, said | happened))
        return Score(hits / events.clamp(min=1), events)
