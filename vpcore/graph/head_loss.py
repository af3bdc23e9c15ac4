"""A head's loss, when it is a weighted sum of metrics."""

import attrs
from torch import Tensor

from vpcore.components import EnsembleMetric, Metric, Score
from vpcore.errors import UserError, at
from vpcore.graph import units
from vpcore.signals import Signal, Variable
from vpcore.spec import Spec
from vpcore.spec.schema import HeadWiring


class MetricLoss:
    """The metrics of a head's `loss`, in its `loss_units`."""

    def __init__(self, spec: Spec, head: str, wiring: HeadWiring, result: Signal) -> None:
        self.result, self.units = result, wiring.loss_units
        self.signal = result if self.units == "data" else _normalised(result)
        self.metrics: list[tuple[Metric, float]] = []
        self.places: list[str] = []
        for name, factor in wiring.loss.items():
            choice = spec.metrics[name]
            self.places.append(spec.place(head, "loss", name))
            with at(self.places[-1]):
                if result.kind not in choice.cls.kinds or result.kind in ("labels", "points"):
                    raise UserError(f"cannot train a head that gives {result}. Remove it.")
                if not getattr(choice.cls, "differentiable", True):
                    raise UserError("has no gradient, so nothing can learn from it. Remove it.")
                if problem := choice.cls.objection(choice.options, self.signal):
                    raise UserError(f"{problem}. Remove it.")
                metric = choice.cls(choice.options, self.signal)
            self.metrics.append((metric, -factor if metric.higher_is_better else factor))

    @property
    def needs_samples(self) -> bool:
        """Whether a metric compares the samples of a clip with each other."""
        return any(isinstance(metric, EnsembleMetric) for metric, _ in self.metrics)

    def __call__(self, samples: Tensor, truth: Tensor) -> list[tuple[Score, float]]:
        """Scores with their factors. `samples` has a first axis more than `truth`.

        Both are in the model's units.
        """
        samples, truth = self._converted(samples), self._converted(truth)
        scores = []
        for (metric, factor), place in zip(self.metrics, self.places, strict=True):
            target = metric.prepare(truth)
            if isinstance(metric, EnsembleMetric):
                own = [(metric.score_ensemble(samples, target), factor)]
            else:
                own = [(metric.score(x, target), factor / len(samples)) for x in samples]
            if samples.requires_grad and not own[0][0].value.requires_grad:
                raise UserError(
                    f"{place}: has no gradient, so nothing can learn from it. Remove it."
                )
            scores += own
        return scores

    def _converted(self, values: Tensor) -> Tensor:
        if self.units == "model" or (self.units == "linear" and not self.result.variables):
            return values
        values = units.to_scored(values, self.result)
        if self.units == "data":
            return values
        linear = tuple(Variable.spanning(v.name, *v.range) for v in self.result.variables)
        return units.to_model(values, attrs.evolve(self.result, variables=linear))


def _normalised(signal: Signal) -> Signal:
    """A result as the model sees it."""
    span = (-1.0, 1.0) if signal.kind == "pose" and signal.range else None
    return attrs.evolve(signal, range=span, variables=(), units="")
