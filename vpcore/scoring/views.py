"""A head's metrics, each for all of its channels and for each of its variables alone."""

from collections.abc import Mapping
from typing import Any

import attrs
from torch import Tensor

from vpcore.components import Metric
from vpcore.signals import Signal


@attrs.frozen(eq=False)
class View:
    """One metric on one variable, or on all."""

    name: str
    metric: Metric
    variable: str | None = None
    channel: int | None = None

    def select(self, values: Tensor) -> Tensor:
        """Its channels of `[..., channels, height, width]`."""
        return values if self.channel is None else values.narrow(-3, self.channel, 1).contiguous()


def make_views(signal: Signal, metrics: Mapping[str, Metric], *, by_variable: bool) -> list[View]:
    """A lone variable needs no view of its own."""
    views = [View(name, metric) for name, metric in metrics.items()]
    if not (by_variable and signal.is_map and len(signal.variables) > 1):
        return views
    for name, metric in metrics.items():
        for channel, variable in enumerate(signal.variables):
            alone = signal.select([channel])
            if not metric.objection(metric.options, alone):
                views.append(
                    View(name, type(metric)(metric.options, alone), variable.name, channel)
                )
    return views


class Targets:
    """One head's truth for one batch, as each view prepares it. All sources share that work."""

    def __init__(self, values: Tensor) -> None:
        self.values = values
        self._prepared: dict[tuple[View, int, range | None], Any] = {}

    def prepared(self, view: View, copies: int = 1, steps: range | None = None) -> Any:
        """For `copies` samples that lie one after the other along the batch."""
        key = view, copies, steps
        if key not in self._prepared:
            values = view.select(self.values)
            if steps is not None:
                values = values[:, steps.start : steps.stop]
            if copies > 1:
                values = values.repeat(copies, *[1] * (values.ndim - 1))
            self._prepared[key] = view.metric.prepare(values.contiguous())
        return self._prepared[key]
