"""The built graph: an ordinary `nn.Module` that forecasts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from vpcore.components import Node, Window
from vpcore.errors import UserError, suggest
from vpcore.graph import units
from vpcore.graph.demand import Request
from vpcore.graph.noise import FreshNoise, Noise, NoiseSource
from vpcore.graph.plan import Plan, make_plan
from vpcore.graph.rollout import Rollout
from vpcore.graph.topology import Topology
from vpcore.signals import Signal

LONGEST_HORIZON = 10_000


class Graph(nn.Module):
    """A model. Inputs are `[batch, time, ...]`; results are in the units of scores."""

    def __init__(
        self,
        topology: Topology,
        nodes: Mapping[str, Node],
        streams: dict[str, Signal],
        horizon: int,
    ) -> None:
        super().__init__()
        self.topology = topology
        self.streams = streams
        self.horizon = horizon
        for name, node in nodes.items():
            # The prefix keeps a node named "train" or "type" clear of nn.Module's own names.
            self.add_module(f"node_{name}", node)
        for parameter in self.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        self._plans: dict[Request, Plan] = {}

    @property
    def nodes(self) -> dict[str, Any]:
        """The modules, by their names in the spec."""
        return {name.removeprefix("node_"): node for name, node in self.named_children()}

    @property
    def stochastic(self) -> bool:
        """Whether samples can differ."""
        return bool(self.topology.latents)

    @property
    def results(self) -> dict[str, Signal]:
        """What each head gives."""
        return {head: self.nodes[head].result for head in self.topology.heads}

    def window(self, horizon: int | None = None) -> Window:
        """The frames that a clip needs to be learnt from, or scored."""
        return self.topology.window(horizon or self.horizon)

    def request(
        self, horizon: int | None = None, heads: Sequence[str] | None = None, **more: Any
    ) -> Request:
        """A checked request; by default for every head, at the trained horizon."""
        horizon = self.horizon if horizon is None else horizon
        if not 1 <= horizon <= LONGEST_HORIZON:
            raise UserError(f"the horizon must be 1 to {LONGEST_HORIZON:,}, not {horizon}")
        for head in set(heads or ()) - self.topology.heads.keys():
            raise UserError(f"there is no head {head!r}. {suggest(head, self.topology.heads)}")
        return Request(heads=tuple(heads or self.topology.heads), horizon=horizon, **more)

    def plan(self, request: Request) -> Plan:
        """The calls that answer a request."""
        if request not in self._plans:
            self._plans[request] = make_plan(self.topology, request)
        return self._plans[request]

    def rollout(self, clip: Mapping[str, Tensor], noise: NoiseSource, **more: Any) -> Rollout:
        """A rollout that has not run anything yet."""
        return Rollout(self.topology, self.nodes, self.streams, clip, noise, **more)

    def forward(
        self,
        context: Tensor | Mapping[str, Tensor],
        horizon: int | None = None,
        heads: Sequence[str] | None = None,
        noise: NoiseSource | None = None,
    ) -> dict[str, Tensor]:
        """One future for each clip, from the last `context` steps of the input."""
        if isinstance(context, Tensor):
            context = {self.topology.inputs[0]: context}
        clip = {name: context[name][:, -self.topology.context :] for name in self.topology.inputs}
        if (given := min(values.shape[1] for values in clip.values())) < self.topology.context:
            raise UserError(
                f"the model needs {self.topology.context} steps of context, not {given}"
            )
        plan = self.plan(self.request(horizon, heads))
        return self._readouts(self.rollout(clip, noise or FreshNoise()).run(plan.calls), plan)

    def futures(
        self, clip: Mapping[str, Tensor], request: Request, noise: Noise, samples: int, most: int
    ) -> Iterator[dict[str, Tensor]]:
        """Several futures of each clip, one sample at a time, from one pass over the context.

        At most `most` rows are computed at once, or one batch if that is more.
        """
        if not request.posterior and request.forcing == "never":
            clip = {name: clip[name][:, : self.topology.context] for name in self.topology.inputs}
        plan = self.plan(request)
        shared = self.rollout(clip, noise).run(plan.calls[: plan.fork])
        return self.branches(shared, plan, noise, samples, most)

    def branches(
        self, shared: Rollout, plan: Plan, noise: Noise, samples: int, most: int
    ) -> Iterator[dict[str, Tensor]]:
        """Finish a rollout that has run up to its plan's fork, once for each sample."""
        if plan.fork == len(plan.calls):
            yield from [self._readouts(shared, plan)] * samples
            return
        chunk = max(1, most // len(noise.keys))
        for first in range(0, samples, chunk):
            count = min(chunk, samples - first)
            rollout = shared.fork(count, noise.samples(first, count)).run(plan.calls[plan.fork :])
            parts = {head: x.chunk(count) for head, x in self._readouts(rollout, plan).items()}
            yield from ({head: x[index] for head, x in parts.items()} for index in range(count))

    def expected(self, head: str, values: Tensor, times: Sequence[int]) -> Tensor:
        """What a perfect head would give for its stream's `values` at these times."""
        node, signal = self.nodes[head], self.streams[self.topology.heads[head]]
        steps = self.topology.at_times(values, times)
        if signal.variables and set(node.result.variables) & set(signal.variables):
            # A round trip through the model's units would move values across thresholds.
            chosen = [signal.variables.index(variable) for variable in node.result.variables]
            steps = steps if node.result.variables == signal.variables else steps[:, :, chosen]
            return units.as_scored(steps, node.result)
        return units.to_scored(node.expected(units.to_model(steps, signal)), node.result)

    def head_output(self, rollout: Rollout, plan: Plan, head: str) -> Tensor:
        """A head's raw output, cropped and in full precision."""
        output = rollout.gather(plan.outputs[head])
        stream = self.streams[self.topology.heads[head]]
        return units.crop(output, stream).to(torch.get_default_dtype())

    def _readouts(self, rollout: Rollout, plan: Plan) -> dict[str, Tensor]:
        readouts = {}
        for head in plan.outputs:
            result = self.nodes[head].result
            values = self.nodes[head].readout(self.head_output(rollout, plan, head))
            readouts[head] = units.bounded(units.to_scored(values, result), result)
        return readouts
