"""The training loss of a graph."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from vpcore.components import Batch, Metric, Score
from vpcore.errors import UserError, at
from vpcore.graph import units
from vpcore.graph.demand import Request
from vpcore.graph.model import Graph
from vpcore.graph.noise import Noise
from vpcore.graph.plan import Plan
from vpcore.graph.rollout import Rollout
from vpcore.layers import without_autocast
from vpcore.spec import Spec


class Objective(nn.Module):
    """Each term is normalised within each clip, then averaged, so a batch can be split freely."""

    def __init__(self, graph: Graph, spec: Spec) -> None:
        super().__init__()
        self.graph = graph
        self.recompute = spec.train.recompute
        self.metrics = {head: _loss_metrics(graph, spec, head) for head in graph.topology.heads}

    def request(self, forcing: float) -> Request:
        """What a step with this chance of teacher forcing asks of the graph."""
        mode = {0.0: "never", 1.0: "always"}.get(forcing, "masked")
        return self.graph.request(posterior=True, losses=True, forcing=mode)

    def forward(
        self,
        batch: Batch,
        noise: Noise | None = None,
        kl_weight: float = 1.0,
        forcing: float = 0.0,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and its terms before their weights."""
        some, request = next(iter(batch.streams.values())), self.request(forcing)
        noise = noise or Noise(torch.randint(2**62, (len(some),), device=some.device))
        forced = None
        if request.forcing == "masked":
            forced = noise.uniform("teacher forcing", [0], some.shape[1])[:, 0] < forcing
        weight = kl_weight * torch.ones((), device=some.device)
        return self.planned(self.graph.plan(request), batch, noise, weight, forced)

    def planned(
        self, plan: Plan, batch: Batch, noise: Noise, kl_weight: Tensor, forced: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The static part of a step. All that changes between steps enters as a tensor."""
        graph = self.graph
        more = {"invoke": partial(checkpoint, use_reentrant=False)} if self.recompute else {}
        rollout = graph.rollout(batch.streams, noise, forced=forced, **more).run(plan.calls)
        terms: dict[str, tuple[Tensor, Tensor | float]] = {}
        with without_autocast(kl_weight):
            for head in plan.outputs:
                weight = graph.topology.vertices[head].wiring.weight
                terms[head] = self._head_term(head, rollout, plan, batch), weight
            for latent in plan.kl_ticks:
                terms[f"kl.{latent}"] = self._kl_term(latent, rollout, plan, batch), kl_weight
            for name, node in graph.nodes.items():
                if (penalty := node.penalty()) is not None:
                    terms[f"penalty.{name}"] = penalty, 1.0
        loss = torch.stack([term * weight for term, weight in terms.values()]).sum()
        return loss, {name: term.detach() for name, (term, _) in terms.items()}

    def _real(self, batch: Batch, times: list[int]) -> Tensor | float:
        """`[batch, time]`: 1 where a frame is real, 0 where it pads a short clip."""
        if batch.lengths is None:
            return 1.0
        ends = batch.lengths - self.graph.topology.context
        return torch.stack([ends >= time for time in times], dim=1).float()

    def _head_term(self, head: str, rollout: Rollout, plan: Plan, batch: Batch) -> Tensor:
        graph, node = self.graph, self.graph.nodes[head]
        stream, period = graph.topology.heads[head], graph.topology.vertices[head].period
        times = [ref.tick + period for ref in plan.outputs[head]]
        output, real = graph.head_output(rollout, plan, head), self._real(batch, times)
        if not self.metrics[head]:
            steps = graph.topology.at_times(batch.streams[stream], times)
            return _average(node.loss(output, units.to_model(steps, graph.streams[stream])), real)
        forecast = units.to_scored(node.readout(output), node.result)
        target = graph.expected(head, batch.streams[stream], times)
        parts = [
            factor * _average(metric.score(forecast, metric.prepare(target)), real)
            for metric, factor in self.metrics[head]
        ]
        return torch.stack(parts).sum()

    def _kl_term(self, latent: str, rollout: Rollout, plan: Plan, batch: Batch) -> Tensor:
        vertex, ticks = self.graph.topology.vertices[latent], plan.kl_ticks[latent]
        posterior = rollout.gaussian("posterior", latent, ticks)
        kl = posterior.kl(rollout.gaussian("prior", latent, ticks)).flatten(2).sum(2)
        real = self._real(batch, [tick + vertex.period for tick in ticks])
        if vertex.wiring.reduction == "sum":
            return (kl * real).sum(1).mean()
        return _average(Score(kl, torch.ones_like(kl)), real)


def _average(score: Score, real: Tensor | float) -> Tensor:
    weight = score.weight * real
    return ((score.value * weight).sum(1) / weight.sum(1).clamp(min=1e-12)).mean()


def _loss_metrics(graph: Graph, spec: Spec, head: str) -> list[tuple[Metric, float]]:
    found = []
    result = graph.results[head]
    for name, factor in spec.nodes[head].wiring.loss.items():
        choice = spec.metrics[name]
        with at(spec.place(head, "loss", name)):
            if result.kind not in choice.cls.kinds or result.kind in ("labels", "points"):
                raise UserError(f"cannot train a head that gives {result}. Remove it.")
            if problem := choice.cls.objection(choice.options, result):
                raise UserError(f"{problem}. Remove it.")
            metric = choice.cls(choice.options, result)
        found.append((metric, -factor if metric.higher_is_better else factor))
    return found
