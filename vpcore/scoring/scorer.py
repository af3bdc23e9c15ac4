"""Score batches of clips: the model's samples, the baselines, and on request the posterior."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

import attrs
import torch
from torch import Tensor

from vpcore.components import Batch, EnsembleMetric, Metric, Score
from vpcore.devices import Hardware, ProcessGroup
from vpcore.errors import at
from vpcore.graph import Graph, Noise, Request
from vpcore.scoring.baselines import trivial_forecasts
from vpcore.scoring.findings import vital_signs
from vpcore.scoring.tally import BatchTally, Tally
from vpcore.spec import Spec

Forecast = Mapping[str, Tensor]
Metrics = dict[str, dict[str, Metric]]
"""By head, then by name."""


def make_metrics(spec: Spec, graph: Graph, *, validation: bool) -> Metrics:
    """Each listed metric, for each head whose kind it fits."""
    metrics: Metrics = {head: {} for head in graph.results}
    for head, result in graph.results.items():
        for name in spec.eval.metrics:
            cls, options = spec.metrics[name].cls, spec.metrics[name].options
            fits = result.kind in cls.kinds and not cls.objection(options, result)
            if fits and (cls.in_validation or not validation):
                with at(f"the metric {name}"):
                    metrics[head][name] = cls(options, result)
    return metrics


def draw(
    graph: Graph,
    hardware: Hardware,
    batch: Batch,
    request: Request,
    noise: Noise,
    samples: int,
    most: int,
) -> Iterator[Forecast]:
    """The model's samples. Only the model runs in the hardware's precision, not their reader."""
    with hardware.autocast():
        futures = graph.futures(batch.streams, request, noise, samples, most)
        for future in futures:
            with torch.autocast(hardware.device.type, enabled=False):
                yield future


@attrs.define
class Scorer:
    """Holds the sums of everything scored so far."""

    graph: Graph
    hardware: Hardware
    metrics: Metrics
    means: Mapping[str, Tensor]
    """The mean baseline. Without it, no baseline is scored."""
    horizon: int
    samples: int
    most: int
    posterior: bool
    tallies: dict[tuple[str, str, str], Tally] = attrs.Factory(lambda: defaultdict(Tally))
    """By source (`"model"`, `"posterior"` or a baseline), head and metric."""
    signs: Counter[tuple[str, str]] = attrs.Factory(Counter)
    """By head: the sums from which blank and frozen forecasts are told."""

    def add(self, batch: Batch, noise: Noise) -> None:
        """Score one batch, which is on the device."""
        graph, topology = self.graph, self.graph.topology
        truth, counts = {}, {}
        trivial: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for head, stream in topology.heads.items():
            times = topology.times(head, self.horizon)
            truth[head] = graph.expected(head, batch.streams[stream], times)
            # A head is scored on the clips that are long enough for all its steps.
            lengths = batch.lengths
            counts[head] = None if lengths is None else lengths >= topology.context + times[-1]
        for head, mean in self.means.items():
            last = graph.expected(head, batch.streams[topology.heads[head]], [0])
            for name, forecast in trivial_forecasts(
                last, mean.to(last.device), self.horizon
            ).items():
                trivial[name][head] = forecast
        targets = {
            (head, name): metric.prepare(truth[head])
            for head, metrics in self.metrics.items()
            for name, metric in metrics.items()
        }

        def tally(source: str, forecasts: Iterable[Forecast], *, varies: bool) -> None:
            running = {
                key: BatchTally(self.metrics[key[0]][key[1]].higher_is_better) for key in targets
            }
            forecasts = list(forecasts)
            if source == "model":
                self.signs.update(vital_signs(forecasts[0], truth, graph.results))
            for (head, name), target in targets.items():
                metric, samples = self.metrics[head][name], [each[head] for each in forecasts]
                if not isinstance(metric, EnsembleMetric):
                    scores = [metric.score(sample, target) for sample in samples]
                elif len(samples) > 1 or not varies:
                    scores = [metric.score_ensemble(torch.stack(samples), target)]
                else:
                    continue
                for score in scores:
                    running[head, name].add(_only(score, counts[head]))
            for (head, name), part in running.items():
                self.tallies[source, head, name] += Tally.of(part, batch.categories)

        for name, forecasts in trivial.items():
            tally(name, [forecasts], varies=False)
        for source in ["model", "posterior"] if self.posterior and graph.stochastic else ["model"]:
            request = graph.request(self.horizon, posterior=source == "posterior")
            samples = self.samples if graph.stochastic and source == "model" else 1
            futures = draw(graph, self.hardware, batch, request, noise, samples, self.most)
            tally(source, futures, varies=graph.stochastic)

    def pool(self, group: ProcessGroup) -> None:
        """Replace this process's sums by those of all processes."""
        parts = group.gather((dict(self.tallies), self.signs))
        self.tallies, self.signs = defaultdict(Tally), Counter()
        for tallies, signs in parts:
            self.signs.update(signs)
            for key, tally in tallies.items():
                self.tallies[key] += tally


def _only(score: Score, rows: Tensor | None) -> Score:
    if rows is None:
        return score
    return Score(score.value, score.weight * rows.reshape(-1, *[1] * (score.weight.ndim - 1)))
