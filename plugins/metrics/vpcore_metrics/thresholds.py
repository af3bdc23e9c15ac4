"""Scores of a field against thresholds, as weather radar is scored."""

import math
from abc import abstractmethod

import attrs
import torch
from torch import Tensor
from torch.nn import functional

from vpcore.bounds import Side
from vpcore.components import EnsembleMetric, Score, row_weights
from vpcore.errors import suggest
from vpcore.signals import Signal
from vpcore_metrics.cells import CellMetric, stacked, weighted_mean


@attrs.frozen(kw_only=True)
class ThresholdOptions:
    """What counts as an event."""

    threshold: float | None = None
    """A value at or above this is an event. In the units of scores: 0 to 1 for pictures."""
    thresholds: tuple[float, ...] = ()
    """Several, each reported. Without `threshold` the metric's value is their mean."""
    variable: str | None = None
    """The variable that the thresholds are for; by default all."""

    def __attrs_post_init__(self) -> None:
        if self.threshold is None and not self.thresholds:
            raise ValueError("threshold is missing. Add threshold = X, or thresholds = [X, Y].")

    @property
    def levels(self) -> list[float]:
        """All thresholds, each once."""
        first = [] if self.threshold is None else [self.threshold]
        return list(dict.fromkeys([*first, *self.thresholds]))


@attrs.frozen
class _Events:
    """The truth's events, with the mask of known cells and the cells' areas."""

    observed: list[Tensor]
    """For each threshold, where it is reached. For the FSS, the count in each cell's window."""
    known: Tensor | None
    areas: Tensor | None

    def mean(self, values: Tensor) -> Score:
        return weighted_mean(values.float(), self.known, self.areas)


class _Thresholded(CellMetric):
    kinds = ("image", "heatmap")
    differentiable = False
    Options = ThresholdOptions

    def __init__(self, options: ThresholdOptions, signal: Signal) -> None:
        super().__init__(options, signal)
        self.reported_thresholds = options.levels
        self.channels = slice(None)
        if options.variable:
            index = [variable.name for variable in signal.variables].index(options.variable)
            self.channels = slice(index, index + 1)

    @classmethod
    def objection(cls, options: ThresholdOptions, signal: Signal) -> str | None:
        names = [variable.name for variable in signal.variables]
        if options.variable and options.variable not in names:
            remedy = suggest(options.variable, names).rstrip(".")
            return f"finds no variable {options.variable!r} ({remedy})"
        if signal.is_picture and (level := max(options.levels)) > 1:
            white = 255 if level <= 255 else 65535
            return (
                f"never reaches the threshold {level:g}, since pictures are scored from 0 to 1 "
                f"(for {level:g} of {white}, write {math.floor(level / white * 1e6) / 1e6})"
            )
        return None

    @property
    def convention(self) -> str:
        levels = ", ".join(f"{level:g}" for level in self.reported_thresholds)
        of = f" of {self.options.variable}" if self.options.variable else ""
        which = "the mean over these" if self.options.threshold is None else "that at the first"
        several = f" The value is {which}." if len(self.reported_thresholds) > 1 else ""
        return f"{super().convention} An event is a value{of} of {levels} or more.{several}"

    def summarise(self, means: Tensor, weights: Tensor) -> Tensor:
        # `threshold`, if it is set, is the first level, and alone gives the metric's value.
        counted = slice(None) if self.options.threshold is None else slice(0, 1)
        return super().summarise(means[..., counted], weights[..., counted])

    def events(self, values: Tensor) -> list[Tensor]:
        """For each threshold, where it is reached."""
        return [values[..., self.channels, :, :] >= level for level in self.reported_thresholds]

    def prepare(self, target: Tensor) -> _Events:
        known = ~target[:, :, self.channels].isnan() if self.signal.missing else None
        areas = row_weights(self.signal, target.new_empty((), dtype=torch.float32))
        return _Events(self.events(target), known, areas)


class _Contingency(_Thresholded):
    """A ratio of two counts of cells."""

    @abstractmethod
    def cells(self, predicted: Tensor, observed: Tensor) -> tuple[Tensor, Tensor]:
        """The cells that count in the numerator, and those that count in the denominator."""

    def score(self, forecast: Tensor, target: _Events) -> Score:
        scores = []
        for predicted, observed in zip(self.events(forecast), target.observed, strict=True):
            numerator, denominator = self.cells(predicted, observed)
            scores.append(_ratio(target.mean(numerator), target.mean(denominator)))
        return _by_threshold(scores)


def _by_threshold(scores: list[Score]) -> Score:
    return scores[0] if len(scores) == 1 else stacked(scores)


def _ratio(part: Score, whole: Score) -> Score:
    """A score whose weighted mean is the ratio of the pooled totals."""
    value = part.value / torch.where(whole.value > 0, whole.value, 1)
    return Score(value, whole.value * whole.weight)


class Csi(_Contingency):
    """The critical success index, hits / (hits + misses + false alarms), pooled over all cells."""

    higher_is_better = True

    def cells(self, predicted: Tensor, observed: Tensor) -> tuple[Tensor, Tensor]:
        return predicted & observed, predicted | observed


class Pod(_Contingency):
    """The probability of detection, hits / (hits + misses), pooled over all cells."""

    higher_is_better = True

    def cells(self, predicted: Tensor, observed: Tensor) -> tuple[Tensor, Tensor]:
        return predicted & observed, observed


class Far(_Contingency):
    """The false alarm ratio, false alarms / (hits + false alarms), pooled over all cells."""

    def cells(self, predicted: Tensor, observed: Tensor) -> tuple[Tensor, Tensor]:
        return predicted & ~observed, predicted


class Fss(_Thresholded):
    """The fractions skill score of Roberts and Lean, pooled over all cells, as pysteps has it.

    Cells that are missing from the truth, or lie outside the grid, have no event.
    """

    higher_is_better = True

    @attrs.frozen(kw_only=True)
    class Options(ThresholdOptions):
        window: Side = 9
        """The side of the neighbourhood, in cells."""

    options: Options

    @property
    def convention(self) -> str:
        return f"{super().convention} The window is {self.options.window} cells a side."

    def counts(self, events: Tensor) -> Tensor:
        """The events in the window around each cell, by running sums along both axes."""
        size, counts = self.options.window, events.float()
        before, after = size // 2 + 1, (size - 1) // 2
        sums = functional.pad(counts, (before, after)).cumsum(-1)
        counts = sums[..., size:] - sums[..., :-size]
        sums = functional.pad(counts, (0, 0, before, after)).cumsum(-2)
        return sums[..., size:, :] - sums[..., :-size, :]

    def prepare(self, target: Tensor) -> _Events:
        events = super().prepare(target)
        return attrs.evolve(events, observed=[self.counts(x) for x in events.observed])

    def score(self, forecast: Tensor, target: _Events) -> Score:
        scores = []
        for events, observed in zip(self.events(forecast), target.observed, strict=True):
            predicted = self.counts(events if target.known is None else events & target.known)
            # 1 - sum((f - o)^2) / sum(f^2 + o^2) is sum(2 f o) / sum(f^2 + o^2).
            products = 2 * predicted * observed
            squares = torch.addcmul(predicted * predicted, observed, observed)
            numerator = weighted_mean(products, None, target.areas)
            denominator = weighted_mean(squares, None, target.areas)
            scores.append(_ratio(numerator, denominator))
        return _by_threshold(scores)


class Brier(_Thresholded, EnsembleMetric):
    """The squared error of the share of samples that have an event, pooled over all cells."""

    def score_ensemble(self, samples: Tensor, target: _Events) -> Score:
        errors = [
            predicted.sum(0, dtype=torch.float32) / len(predicted) - observed.float()
            for predicted, observed in zip(self.events(samples), target.observed, strict=True)
        ]
        return _by_threshold([target.mean(error * error) for error in errors])
