"""The training loss of a graph."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from vpcore.components import Batch, Loss, Score
from vpcore.errors import UserError
from vpcore.graph import units
from vpcore.graph.demand import Request
from vpcore.graph.head_loss import MetricLoss
from vpcore.graph.model import Graph
from vpcore.graph.noise import Noise
from vpcore.graph.plan import Plan
from vpcore.graph.rollout import Rollout, laid_out_for
from vpcore.layers import full_precision, without_autocast
from vpcore.spec import Spec
from vpcore.spec.schema import HeadWiring, LatentWiring, LossWiring


class Objective(nn.Module):
    """Each term is normalised within each clip, then averaged, so a batch can be split freely."""

    def __init__(self, graph: Graph, spec: Spec) -> None:
        super().__init__()
        self.graph = graph
        self.invoke: Callable[..., Any] | None = None
        """What each of the rollout's calls goes through."""
        if spec.train.recompute:
            self.invoke = partial(checkpoint, use_reentrant=False)
        self.weights: dict[str, float] = {}
        self.metric_losses: dict[str, MetricLoss] = {}
        self.summed_kls: set[str] = set()
        for name, node in spec.nodes.items():
            if isinstance(node.wiring, HeadWiring | LossWiring):
                self.weights[name] = node.wiring.weight
            if isinstance(node.wiring, HeadWiring) and node.wiring.loss and name in graph.results:
                self.metric_losses[name] = MetricLoss(spec, name, node.wiring, graph.results[name])
            if isinstance(node.wiring, LatentWiring) and node.wiring.reduction == "sum":
                self.summed_kls.add(name)
        self.samples = self._count_samples(spec)

    def _count_samples(self, spec: Spec) -> int:
        needs = {head: 2 for head, loss in self.metric_losses.items() if loss.needs_samples}
        if not self.graph.stochastic:
            needs = {}  # the CRPS of a single future is its absolute error
        needs |= {name: x.samples for name, x in self.graph.nodes.items() if isinstance(x, Loss)}
        fewest, samples = max(needs.values(), default=1), spec.train.samples
        if samples and samples < fewest:
            raise UserError(
                f"{spec.document.place('train', 'samples')}: is {samples}, but the loss of "
                f"{max(needs, key=needs.__getitem__)!r} compares {fewest} samples. Raise it."
            )
        return samples or fewest

    def request(self, forcing: Tensor | float) -> Request:
        """What a step with this chance of teacher forcing asks of the graph."""
        uncertain = isinstance(forcing, Tensor) or 0 < forcing < 1
        mode = "masked" if uncertain else "always" if forcing else "never"
        return self.graph.request(posterior=True, losses=True, forcing=mode, forks=self.samples > 1)

    def forward(
        self,
        batch: Batch,
        noise: Noise | None = None,
        kl_weight: Tensor | float = 1.0,
        forcing: Tensor | float = 0.0,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and its terms before their weights."""
        some, request = next(iter(batch.streams.values())), self.request(forcing)
        noise = noise or Noise(torch.randint(2**62, (len(some),), device=some.device))
        forced = None
        if request.forcing == "masked":
            steps = self.graph.window().length
            forced = noise.uniform("teacher forcing", [0], steps)[:, 0] < forcing
        weight = kl_weight * torch.ones((), device=some.device)
        return self.planned(self.graph.plan(request), batch, noise, weight, forced)

    def planned(
        self, plan: Plan, batch: Batch, noise: Noise, kl_weight: Tensor, forced: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The static part of a step. All that changes between steps enters as a tensor."""
        graph, more = self.graph, {"invoke": self.invoke} if self.invoke else {}
        rollout = graph.rollout(batch.streams, noise, forced=forced, **more)
        rollout.run(plan.calls[: plan.fork])
        if self.samples > 1:
            rollout = rollout.fork(self.samples, noise.samples(0, self.samples))
        rollout.run(plan.calls[plan.fork :])
        terms: dict[str, tuple[Tensor, Tensor | float]] = {}
        with without_autocast(kl_weight):
            for head in plan.outputs:
                terms[head] = self._head_term(head, rollout, plan, batch), self.weights[head]
            for name in plan.loss_inputs:
                terms[name] = self._loss_term(name, rollout, plan, batch), self.weights[name]
            for name, term in self._sampler_terms(rollout, plan, batch).items():
                terms[f"sampler.{name}"] = term, 1.0
            for latent in plan.kl_ticks:
                terms[f"kl.{latent}"] = self._kl_term(latent, rollout, plan, batch), kl_weight
            for name, node in graph.nodes.items():
                if (penalty := node.penalty()) is not None:
                    terms[f"penalty.{name}"] = penalty, 1.0
        loss = torch.stack([term * weight for term, weight in terms.values()]).sum()
        return loss, {name: term.detach() for name, (term, _) in terms.items()}

    def _real(self, batch: Batch, name: str, ticks: list[int]) -> Tensor | float:
        """`[batch, time]`: 1 where the frame that a tick is about is real, and 0 for padding."""
        if batch.lengths is None:
            return 1.0
        ends = (
            batch.lengths - self.graph.topology.context - self.graph.topology.vertices[name].period
        )
        return torch.stack([ends >= tick for tick in ticks], dim=1).float()

    def _by_sample(self, values: Tensor) -> Tensor:
        """A rollout's rows as `[samples, batch, ...]`."""
        return values.unflatten(0, (self.samples, -1))

    def _head_term(self, head: str, rollout: Rollout, plan: Plan, batch: Batch) -> Tensor:
        graph, node = self.graph, self.graph.heads[head]
        stream, period = graph.topology.heads[head], graph.topology.vertices[head].period
        ticks = [ref.tick for ref in plan.outputs[head]]
        output, real = graph.head_output(rollout, plan, head), self._real(batch, head, ticks)
        steps = graph.topology.at_times(batch.streams[stream], [tick + period for tick in ticks])
        truth = laid_out_for(node, units.to_model(steps, graph.streams[stream]))
        if head in self.metric_losses:
            samples = self._by_sample(node.readout(output))
            scores = self.metric_losses[head](samples, node.expected(truth))
        else:
            scores = [(node.loss(x, truth), 1 / self.samples) for x in self._by_sample(output)]
        return torch.stack([factor * _average(score, real) for score, factor in scores]).sum()

    def _loss_term(self, name: str, rollout: Rollout, plan: Plan, batch: Batch) -> Tensor:
        node, period = self.graph.nodes[name], self.graph.topology.vertices[name].period
        ticks = list(range(0, self.graph.horizon * period, period))
        inputs = [full_precision(rollout.gather(series)) for series in plan.loss_inputs[name]]
        noise = {key: self._by_sample(x) for key, x in rollout.noise_for(name, ticks).items()}
        with rollout.own_draws(name, "loss", 0):
            arguments = (self._by_sample(laid_out_for(node, x)) for x in inputs)
            score = node(*arguments, **({"noise": noise} if noise else {}))
        return _average(score, self._real(batch, name, ticks))

    def _sampler_terms(self, rollout: Rollout, plan: Plan, batch: Batch) -> dict[str, Tensor]:
        """The losses that `training_forward` gave, each over all the calls of its node."""
        found: dict[str, tuple[list[Score], list[int]]] = {}
        for call in plan.calls:
            if call.learns and (score := rollout.own_loss(call)):
                scores, ticks = found.setdefault(call.task.vertex, ([], []))
                scores.append(score)
                ticks.extend(call.ticks)
        terms = {}
        for name, (scores, ticks) in found.items():
            parts = (self._by_sample(torch.cat(part, dim=1)) for part in zip(*scores, strict=True))
            real = self._real(batch, name, ticks)
            terms[name] = torch.stack(
                [_average(Score(*x), real) for x in zip(*parts, strict=True)]
            ).mean()
        return terms

    def _kl_term(self, latent: str, rollout: Rollout, plan: Plan, batch: Batch) -> Tensor:
        ticks = list(plan.kl_ticks[latent])
        posterior = rollout.gaussian("posterior", latent, ticks)
        kl = posterior.kl(rollout.gaussian("prior", latent, ticks)).flatten(2).sum(2)
        kl, real = self._by_sample(kl).mean(0), self._real(batch, latent, ticks)
        if latent in self.summed_kls:
            return (kl * real).sum(1).mean()
        return _average(Score(kl, torch.ones_like(kl)), real)


def _average(score: Score, real: Tensor | float) -> Tensor:
    """Over time by weight, then over any classes and over clips."""
    value, weight = (torch.atleast_3d(part) for part in score)
    weight = weight * (real[..., None] if isinstance(real, Tensor) else real)
    return ((value * weight).sum(1) / weight.sum(1).clamp(min=1e-12)).mean()
