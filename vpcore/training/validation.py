"""How a model does on validation clips while it trains."""

from collections.abc import Mapping
from typing import NamedTuple

import torch

from vpcore.components import Dataset, Metric
from vpcore.data import Clips
from vpcore.devices import Hardware, ProcessGroup
from vpcore.graph import Graph, Objective
from vpcore.scoring.batches import Schedule, clip_count
from vpcore.scoring.capacity import cpu_capacity
from vpcore.scoring.entries import finite
from vpcore.scoring.scorer import MODEL, Scorer, Source, make_metrics, sample_forecasts
from vpcore.scoring.tally import summarised
from vpcore.spec import Spec


class Validation(NamedTuple):
    """Both are means over the validation clips."""

    loss: float
    """The training loss, at the full KL weight, without teacher forcing."""
    scores: dict[str, float | None]
    """Each head's first metric, as `"head.metric"`, for one forecast from the context alone."""


class Validator:
    """Validates a graph's present weights, in the precision that it trains in."""

    def __init__(
        self, spec: Spec, graph: Graph, dataset: Dataset, hardware: Hardware, group: ProcessGroup
    ) -> None:
        self.spec, self.graph, self.hardware, self.group = spec, graph, hardware, group
        self.clips = Clips(dataset, "val", graph.window())
        self.objective = Objective(graph, spec)
        self.schedule = Schedule.of(graph, graph.horizon, spec.data.options.stride)
        self.metrics = {
            head: _first_ranked(found)
            for head, found in make_metrics(spec, graph, validation=True).items()
        }

    @torch.no_grad()
    def __call__(self) -> Validation:
        """Validate the present weights."""
        spec, group, hardware, schedule = self.spec, self.group, self.hardware, self.schedule
        graph, total, count = self.graph.eval(), 0.0, clip_count(spec, self.clips)
        scorer = Scorer(graph.results, self.metrics, detailed=False)
        capacity = cpu_capacity(spec.eval.batch_size, schedule.forecast_bytes(), 1)
        batches = schedule.batches(
            self.clips, group.shard(range(count)), capacity.clips, spec.eval.seed, hardware
        )
        for batch, noise, truth in batches:
            with hardware.autocast():
                loss, _ = self.objective(batch, noise, spec.train.kl_weight)
            total += len(truth.clips) * float(loss)
            forecasts = sample_forecasts(
                graph, hardware, batch, graph.request(), noise, 1, capacity.rows
            )
            scorer.add(truth, [Source(MODEL, forecasts)], capacity)
        scorer.pool(group)
        scores = {
            f"{key.head}.{key.metric}": finite(
                summarised(scorer.metric(key), tally.steps[None].sum(1))
            )
            for (key, _), tally in scorer.tallies.items()
            if key.threshold is None
        }
        return Validation(sum(group.gather(total)) / count, scores)


def _first_ranked(metrics: Mapping[str, Metric]) -> dict[str, Metric]:
    for name, metric in metrics.items():
        if metric.scores_one_sample and metric.ranked:
            return {name: metric}
    return {}
