"""Score batches of forecasts against their truth, whatever has made them."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import attrs
import torch
from torch import Tensor

from vpcore.components import Batch, DownloadError, Metric, PooledMetric
from vpcore.devices import Hardware, ProcessGroup
from vpcore.errors import UserError, at
from vpcore.graph import Graph, Noise, Request
from vpcore.scoring.capacity import CPU_ROWS, Capacity
from vpcore.scoring.diagnostics import diagnostic_sums
from vpcore.scoring.ensemble import Ensemble, State, needs_all_samples
from vpcore.scoring.tally import Tally, best_samples
from vpcore.scoring.views import Targets, View, make_views
from vpcore.signals import Signal
from vpcore.spec import Spec

MODEL, POSTERIOR = "model", "posterior"

Forecast = Mapping[str, Tensor]
"""One sample of each clip of a batch, for some heads."""
Metrics = dict[str, dict[str, Metric]]
"""By head, then by name."""


def make_metrics(
    spec: Spec, graph: Graph, *, validation: bool, offline: dict[str, str] | None = None
) -> Metrics:
    """Each listed metric, for each head whose kind it fits.

    With `offline`, one whose download fails is left out, and its message is put there.
    """
    metrics: Metrics = {head: {} for head in graph.results}
    for head, result in graph.results.items():
        for name in spec.eval.metrics:
            cls, options = spec.metrics[name].cls, spec.metrics[name].options
            if result.kind not in cls.kinds or name in (offline or ()):
                continue
            problem = cls.objection(options, result)
            if validation and (problem or not cls.in_validation):
                continue
            with at(f"the metric {name}"):
                if problem:
                    raise UserError(
                        f"cannot score {head!r} ({result}): it {problem}. "
                        "Mend that, or take it off eval.metrics."
                    )
                try:
                    metrics[head][name] = cls(options, result)
                except DownloadError as error:
                    if offline is None:
                        raise
                    offline[name] = f"The metric {name} is left out: {error}"
    return metrics


def sample_forecasts(
    graph: Graph,
    hardware: Hardware,
    batch: Batch,
    request: Request,
    noise: Noise,
    samples: int,
    rows: int | None,
) -> Iterator[Forecast]:
    """The model's samples. Only the model runs in the hardware's precision, not their reader."""
    with hardware.autocast():
        futures = graph.futures(batch.streams, request, noise, samples, rows or CPU_ROWS)
        for future in futures:
            with torch.autocast(hardware.device.type, enabled=False):
                yield future


class ClipInfo(NamedTuple):
    """What a result keeps of each clip."""

    position: int
    """Its place among the clips that are scored."""
    name: str = ""
    block: str = ""
    """Empty if it is a block of its own."""
    categories: tuple[str, ...] = ()
    digests: Mapping[str, bytes] = {}
    """Of each head's truth."""


def digest(values: Tensor) -> bytes:
    """A short hash of a clip's true values, which are on the CPU."""
    plain = values.float().nan_to_num(torch.inf).contiguous()  # NaN has many bit patterns
    return hashlib.blake2b(plain.numpy().data, digest_size=8).digest()


@attrs.frozen
class Truth:
    """The clips of one batch, and what each head should give for them."""

    clips: Sequence[ClipInfo]
    values: Mapping[str, Tensor]
    """By head, `[batch, time, ...]`."""
    rows: Mapping[str, list[int]] = attrs.Factory(dict)
    """For a head that is not scored on all clips, those that it is scored on."""

    def scored(self, head: str, values: Tensor) -> Tensor:
        """Without the clips that this head is not scored on."""
        return values[self.rows[head]] if head in self.rows else values


class Source(NamedTuple):
    """The model, its posterior or a baseline, with its samples for one batch."""

    name: str
    forecasts: Iterable[Forecast]
    varies: bool = False
    """Whether it is stochastic, even if it gives only one sample."""


class Key(NamedTuple):
    """One entry of a result."""

    source: str
    head: str
    metric: str
    variable: str | None = None
    threshold: str | None = None


class Scorer:
    """Holds the sums of everything scored so far. Without `detailed`, only the plain scores."""

    def __init__(
        self, signals: Mapping[str, Signal], metrics: Metrics, *, detailed: bool = True
    ) -> None:
        self.signals, self.metrics, self.detailed = signals, metrics, detailed
        self.views = {
            head: make_views(signal, metrics[head], by_variable=detailed)
            for head, signal in signals.items()
        }
        self.clips: list[ClipInfo] = []
        self.tallies: dict[tuple[Key, str], Tally] = defaultdict(Tally)
        """By entry and statistic: `"mean"`, and of several samples `"best"`, `"ensemble_mean"`."""
        self.states: dict[Key, list[State]] = {}
        """Of the metrics that pool over the split, one for each of the first samples."""
        self.diagnostics: dict[str, Tensor] = {}

    @property
    def holds_samples(self) -> bool:
        """Whether a metric needs all samples of a batch at once."""
        return any(needs_all_samples(view) for views in self.views.values() for view in views)

    def add(self, truth: Truth, sources: Iterable[Source], capacity: Capacity) -> None:
        """Score one batch."""
        self.clips += truth.clips
        targets = {
            head: Targets(truth.scored(head, values))
            for head, values in truth.values.items()
            if truth.rows.get(head) != []  # an empty list: no clip of this batch is long enough
        }
        for source in sources:
            with ExitStack() as files:
                ensembles = {
                    head: Ensemble(self.signals[head], self.views[head], own, capacity, files)
                    for head, own in targets.items()
                }
                for forecast in source.forecasts:
                    for head in ensembles.keys() & forecast.keys():
                        ensembles[head].add(truth.scored(head, forecast[head]))
                for head, ensemble in ensembles.items():
                    if ensemble.count:
                        ensemble.finish(varies=source.varies)
                        rows = truth.rows.get(head, range(len(truth.clips)))
                        self._accumulate(
                            source.name, head, ensemble, [truth.clips[i] for i in rows]
                        )

    def pool(self, group: ProcessGroup) -> None:
        """Replace this process's sums by those of all processes, with the clips in their order."""
        parts = group.gather((self.clips, dict(self.tallies), self.states, self.diagnostics))
        self.clips, self.tallies, self.states, self.diagnostics = [], defaultdict(Tally), {}, {}
        for clips, tallies, states, diagnostics in parts:
            self.clips += clips
            for place, tally in tallies.items():
                self.tallies[place].merge(tally)
            for key, own in states.items():
                self._merge_states(key, own)
            for head, sums in diagnostics.items():
                self.diagnostics[head] = self.diagnostics.get(head, 0) + sums
        self.clips.sort(key=lambda clip: clip.position)

    def metric(self, key: Key) -> Metric:
        """The metric behind an entry."""
        wanted = key.metric, key.variable
        return next(v.metric for v in self.views[key.head] if (v.name, v.variable) == wanted)

    def _accumulate(
        self, source: str, head: str, ensemble: Ensemble, clips: list[ClipInfo]
    ) -> None:
        indices, categories = [clip.position for clip in clips], [clip.categories for clip in clips]
        for view, sums, mean_sums in ensemble.sums():
            for threshold, classes in _thresholds(view):
                key = Key(source, head, view.name, view.variable, threshold)
                statistics = {"mean": sums[..., classes].mean(1)}
                if mean_sums is not None:
                    statistics["ensemble_mean"] = mean_sums[..., classes]
                    if view.metric.ranked or view.metric.ideal is not None:
                        statistics["best"] = best_samples(view.metric, sums[..., classes])
                for statistic, own in statistics.items():
                    self.tallies[key, statistic].add(own, indices, categories)
        for view, states in ensemble.states.items():
            self._merge_states(Key(source, head, view.name, view.variable), states)
        signal = self.signals[head]
        if self.detailed and source == MODEL and signal.kind in ("image", "heatmap", "pose"):
            truth = ensemble.targets.values
            sums = diagnostic_sums(ensemble.mean.first, ensemble.mean.value(), truth, signal)
            self.diagnostics[head] = self.diagnostics.get(head, 0) + sums

    def _merge_states(self, key: Key, states: list[State]) -> None:
        metric = self.metric(key)
        if key in self.states and isinstance(metric, PooledMetric):
            states = list(map(metric.merge, self.states[key], states))
        self.states[key] = states


def _thresholds(view: View) -> Iterator[tuple[str | None, slice]]:
    """The whole of a score's last axis, and if it has several thresholds, each by its label."""
    yield None, slice(None)
    if len(view.metric.reported_thresholds) > 1:
        for index, level in enumerate(view.metric.reported_thresholds):
            yield threshold_label(level), slice(index, index + 1)


def threshold_label(level: float) -> str:
    """How a result names a threshold."""
    return f"{level:.12g}"
