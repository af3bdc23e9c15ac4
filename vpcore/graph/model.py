"""The built graph: an ordinary `nn.Module` that forecasts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

import attrs
import torch
from torch import Tensor, nn

from vpcore.components import Head, Node, Window
from vpcore.errors import UserError, suggest
from vpcore.graph import units
from vpcore.graph.demand import Request
from vpcore.graph.noise import FreshNoise, Noise, NoiseSource
from vpcore.graph.plan import Call, Plan, make_plan
from vpcore.graph.rollout import Rollout, laid_out_for
from vpcore.graph.topology import Topology
from vpcore.graph.torch_noise import uses_generators
from vpcore.signals import Signal

LONGEST_HORIZON = 10_000


class Graph(nn.Module):
    """A model. Inputs are `[batch, time, ...]`; results are in the units of scores."""

    _anchor: Tensor

    def __init__(
        self,
        topology: Topology,
        nodes: Mapping[str, Node],
        streams: Mapping[str, Signal],
        horizon: int,
        stride: int,
        frozen: Sequence[str],
    ) -> None:
        super().__init__()
        self.topology, self.horizon, self.frozen = topology, horizon, frozen
        self.data_streams = dict(streams)
        """As the data set declares them."""
        self.streams = at_stride(streams, stride)
        """As the model reads them: under `data.stride`, several actions lie side by side."""
        self.random_in_training: set[str] = set()
        """The nodes that draw from torch's generators where a loss is taken, as dropout does."""
        self.register_buffer("_anchor", torch.empty(0), persistent=False)  # if there is no weight
        self._plans: dict[Request, Plan] = {}
        for name, node in nodes.items():
            # The prefix keeps a node named "train" or "type" clear of nn.Module's own names.
            self.add_module(f"node_{name}", node)
            for parameter in node.parameters() if node.channels_last else ():
                if parameter.ndim == 4:
                    parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        for name in frozen:
            nodes[name].requires_grad_(False)
        self.train()

    def train(self, mode: bool = True) -> Self:
        """As for any module, but frozen nodes stay in evaluation mode."""
        super().train(mode)
        for name in self.frozen:
            self.nodes[name].eval()
        return self

    @property
    def nodes(self) -> dict[str, Node]:
        """The modules, by their names in the spec."""
        children = self.named_children()
        return {name.removeprefix("node_"): x for name, x in children if isinstance(x, Node)}

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters(), self._anchor).device

    @property
    def heads(self) -> dict[str, Head]:
        """The nodes that forecast a stream."""
        return {name: node for name, node in self.nodes.items() if isinstance(node, Head)}

    @property
    def stochastic(self) -> bool:
        """Whether samples can differ."""
        return self.topology.stochastic

    @property
    def zooms(self) -> bool:
        """Whether it has weights, and all of them suit pictures of any resolution."""
        learners = [node for node in self.nodes.values() if list(node.parameters())]
        return bool(learners) and all(node.zooms for node in learners)

    @property
    def results(self) -> dict[str, Signal]:
        """What each head gives."""
        heads = self.heads
        return {name: heads[name].result for name in self.topology.heads}

    def split_state(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The `state_dict` of the nodes that learn, and that of the frozen ones."""
        prefixes = tuple(f"node_{name}." for name in self.frozen)
        state = self.state_dict()
        frozen = {name: x for name, x in state.items() if name.startswith(prefixes)}
        return {name: x for name, x in state.items() if name not in frozen}, frozen

    def load_pretrained(self) -> None:
        """Give each node its published weights, if it has any."""
        for node in self.nodes.values():
            node.load_pretrained()

    def blank_clip(self, clips: int, length: int) -> dict[str, Tensor]:
        """Zeros for every stream, on the device of the weights."""
        return {
            name: torch.zeros(clips, length, *signal.shape, device=self.device)
            for name, signal in self.streams.items()
        }

    @torch.no_grad()
    def find_random_nodes(self) -> frozenset[str]:
        """Forecast one tick, to see which nodes draw from torch's own generators."""
        found: set[str] = set()
        if self.device.type != "meta":
            clip = self.blank_clip(1, self.window(1).length)
            watch = partial(note_random_nodes, found)
            self.eval().rollout(clip, Noise.of(0, 0, [0]), invoke=watch).run(
                self.plan(self.request(1)).calls
            )
        self.train()
        return frozenset(found)

    def set_random_nodes(self, names: frozenset[str]) -> None:
        """Let each sample of a forecast run these nodes for itself."""
        self.topology = attrs.evolve(self.topology, random=names)
        self._plans.clear()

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
        if unknown := set(heads or ()) - self.topology.heads.keys():
            head = min(unknown)
            raise UserError(f"there is no head {head!r}. {suggest(head, self.topology.heads)}")
        return Request(heads=tuple(heads or self.topology.heads), horizon=horizon, **more)

    def plan(self, request: Request) -> Plan:
        """The calls that answer a request."""
        if request not in self._plans:
            plan = make_plan(self.topology, request)
            self._check_feedback(plan)
            self._plans[request] = plan
        return self._plans[request]

    def _check_feedback(self, plan: Plan) -> None:
        for stream, head in self.topology.feeds.items():
            result, signal = self.results[head], self.streams[stream]
            if plan.ticks("feed", stream) and result.shape != signal.shape:
                raise UserError(
                    f"{self.topology.vertices[head].place}: this many steps need its forecast "
                    f"({result}) to be fed back as {stream!r} ({signal}). "
                    "Forecast every channel, or fewer steps."
                )

    def rows_needed(self, plan: Plan) -> dict[str, int]:
        """How many steps of each stream a plan reads, counted from the first context frame."""
        needed = {}
        for name, signal in self.streams.items():
            if ticks := plan.ticks("read", name):
                last = max(ticks[-1], 0) if signal.role == "observed" else ticks[-1]
                needed[name] = 1 if signal.role == "static" else self.topology.context + last
        return needed

    def rollout(self, clip: Mapping[str, Tensor], noise: NoiseSource, **more: Any) -> Rollout:
        """A rollout that has not run anything yet."""
        random = (
            self.topology.random | self.random_in_training
            if self.training
            else self.topology.random
        )
        return Rollout(self.topology, self.nodes, self.streams, clip, noise, random=random, **more)

    def forward(
        self,
        context: Tensor | Mapping[str, Tensor],
        horizon: int | None = None,
        heads: Sequence[str] | None = None,
        noise: NoiseSource | None = None,
    ) -> dict[str, Tensor]:
        """One future for each clip, from the last `context` steps of the observed streams.

        Actions and known inputs start where those streams do, and go on as far as is needed.
        """
        if isinstance(context, Tensor):
            context = {self.topology.inputs[0]: context}
        if lacking := [name for name in self.topology.inputs if name not in context]:
            raise UserError(f"the model also reads {lacking}. Give it a dict of all its streams.")
        length = context[self.topology.inputs[0]].shape[1]
        if length < self.topology.context:
            raise UserError(
                f"the model needs {self.topology.context} steps of context, not {length}"
            )
        plan, clip = self.plan(self.request(horizon, heads)), {}
        for name, rows in self.rows_needed(plan).items():
            start = 0 if self.streams[name].role == "static" else length - self.topology.context
            given = context[name].shape[1]
            if given < start + rows:
                raise UserError(
                    f"this forecast needs {start + rows} steps of {name!r}, not {given}"
                )
            clip[name] = context[name][:, start : start + rows]
        return self._readouts(self.rollout(clip, noise or FreshNoise()).run(plan.calls), plan)

    def futures(
        self,
        clip: Mapping[str, Tensor],
        request: Request,
        noise: Noise,
        samples: int,
        max_batch: int,
    ) -> Iterator[dict[str, Tensor]]:
        """Several futures of each clip, one sample at a time, from one pass over the context.

        At most `max_batch` rows are computed at once, or one batch if that is more.
        """
        if not request.posterior and request.forcing == "never":
            # The plan reads no observed frame of the future, and this makes sure of it.
            context = self.topology.context
            clip = {
                name: clip[name][:, :context]
                if self.streams[name].role == "observed"
                else clip[name]
                for name in self.topology.inputs
            }
        plan = self.plan(request)
        shared = self.rollout(clip, noise).run(plan.calls[: plan.fork])
        return self.branches(shared, plan, noise, samples, max_batch)

    def branches(
        self, shared: Rollout, plan: Plan, noise: Noise, samples: int, max_batch: int
    ) -> Iterator[dict[str, Tensor]]:
        """Finish a rollout that has run up to its plan's fork, once for each sample."""
        if plan.fork == len(plan.calls):
            yield from [self._readouts(shared, plan)] * samples
            return
        chunk = max(1, max_batch // len(noise.keys))
        for first in range(0, samples, chunk):
            count = min(chunk, samples - first)
            rollout = shared.fork(count, noise.samples(first, count)).run(plan.calls[plan.fork :])
            parts = {head: x.chunk(count) for head, x in self._readouts(rollout, plan).items()}
            yield from ({head: x[index] for head, x in parts.items()} for index in range(count))

    def expected(self, head: str, values: Tensor, times: Sequence[int]) -> Tensor:
        """What a perfect head would give for its stream's `values` at these times."""
        node, signal = self.heads[head], self.streams[self.topology.heads[head]]
        steps = self.topology.at_times(values, times)
        if signal.variables and set(node.result.variables) & set(signal.variables):
            # A round trip through the model's units would move values across thresholds.
            chosen = [signal.variables.index(variable) for variable in node.result.variables]
            steps = steps if node.result.variables == signal.variables else steps[:, :, chosen]
            return units.as_scored(steps, node.result)
        return units.to_scored(
            node.expected(laid_out_for(node, units.to_model(steps, signal))), node.result
        )

    def head_output(self, rollout: Rollout, plan: Plan, head: str) -> Tensor:
        """A head's raw output, cropped and in full precision."""
        output = rollout.gather(plan.outputs[head])
        stream = self.streams[self.topology.heads[head]]
        output = units.crop(output, stream).to(torch.get_default_dtype())
        return laid_out_for(rollout.nodes[head], output)

    def _readouts(self, rollout: Rollout, plan: Plan) -> dict[str, Tensor]:
        readouts, heads = {}, self.heads
        for name in plan.outputs:
            values, result = (
                heads[name].readout(self.head_output(rollout, plan, name)),
                heads[name].result,
            )
            readouts[name] = units.bounded(units.to_scored(values, result), result)
        return readouts


def note_random_nodes(
    found: set[str], compute: Callable[..., Any], call: Call, state: Any, *inputs: Any
) -> Any:
    """For `Rollout.invoke`: make a call, and note its node if it uses torch's generators."""
    device = next((x.device for x in inputs if isinstance(x, Tensor)), torch.device("cpu"))
    result, drew = uses_generators(partial(compute, call, state, *inputs), device)
    if drew:
        found.add(call.task.vertex)
    return result


def at_stride(streams: Mapping[str, Signal], stride: int) -> dict[str, Signal]:
    """All actions from one frame that is used to the next lie side by side."""
    return {
        name: signal.select(list(range(signal.channels)) * stride)
        if signal.role == "action" and stride > 1
        else signal
        for name, signal in streams.items()
    }
