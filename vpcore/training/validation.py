"""How a model does on validation clips while it trains."""

from typing import NamedTuple

import torch

from vpcore.components import Dataset, EnsembleMetric
from vpcore.data import Clips
from vpcore.devices import Hardware, ProcessGroup
from vpcore.graph import Graph, Objective
from vpcore.scoring.evaluation import clip_count, own_batches
from vpcore.scoring.scorer import Scorer, make_metrics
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
        self.metrics = {
            head: dict(
                [item for item in found.items() if not isinstance(item[1], EnsembleMetric)][:1]
            )
            for head, found in make_metrics(spec, graph, validation=True).items()
        }

    @torch.no_grad()
    def __call__(self) -> Validation:
        """Validate the present weights."""
        spec, group, hardware = self.spec, self.group, self.hardware
        graph, total = self.graph.eval(), 0.0
        scorer = Scorer(
            graph, hardware, self.metrics, {}, graph.horizon, 1, spec.eval.batch_size, False
        )
        for batch, noise in own_batches(spec, self.clips, group, hardware):
            with hardware.autocast():
                loss, _ = self.objective(batch, noise, spec.train.kl_weight)
            total += len(noise.keys) * float(loss)
            scorer.add(batch, noise)
        scorer.pool(group)
        scores = {
            f"{head}.{name}": tally.result(graph.results[head], {}, best=False)["mean"]
            for (_, head, name), tally in scorer.tallies.items()
        }
        return Validation(sum(group.gather(total)) / clip_count(spec, self.clips), scores)
