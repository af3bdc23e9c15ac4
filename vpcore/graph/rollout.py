"""Run a plan's calls. All values and all state of a rollout live here, none on the modules."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Literal

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from vpcore.components import Gaussian, Head, Node, Score, State
from vpcore.errors import UserError
from vpcore.graph import units
from vpcore.graph.demand import Ref, Task
from vpcore.graph.noise import Noise, NoiseSource
from vpcore.graph.plan import Call, Item
from vpcore.graph.topology import VALID, Topology, Vertex
from vpcore.graph.torch_noise import AddressedDraws
from vpcore.layers import join, stack_steps, steps_of
from vpcore.signals import Signal

Outputs = dict[str, Tensor]

_LOSS_PORTS = ("loss value", "loss weight")
"""Where a sampler's own loss is kept. No wire can name them."""


def laid_out_for(node: Node, x: Tensor) -> Tensor:
    """A tensor in the memory order that a node expects."""
    return x if node.channels_last else x.contiguous()


class _Block:
    """What one call gave on one port. It is split into steps only if someone reads a part."""

    def __init__(self, values: Tensor) -> None:
        self.values = values
        self._steps: Sequence[Tensor] = ()

    def step(self, index: int) -> Tensor:
        self._steps = self._steps or steps_of(self.values)
        return self._steps[index]


def _call_plainly(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


@dataclass(eq=False)  # torch.compile can fail on the default factories of an attrs class
class Rollout:
    """One pass of a model over one batch."""

    topology: Topology
    nodes: Mapping[str, Node]
    streams: Mapping[str, Signal]
    clip: Mapping[str, Tensor]
    """Each stream in its own units, from the first context frame on."""
    noise: NoiseSource
    forced: Tensor | None = None
    """`[batch, time after the context]`: where a fed-back frame is replaced by the true one."""
    random: Container[str] = ()
    """The nodes that draw from torch's own generators."""
    invoke: Callable[..., Any] = _call_plainly
    _values: dict[Item, dict[str, tuple[_Block, int]]] = field(default_factory=dict)
    _states: dict[Task, State] = field(default_factory=dict)
    _encoded: dict[Item, State] = field(default_factory=dict)
    """What `encode_context` gave, which is no sequence."""
    _copies: int = 1

    def run(self, calls: Iterable[Call]) -> "Rollout":
        """Make these calls, in order."""
        for call in calls:
            arguments = [self._argument(series) for series in call.arguments]
            outputs, state = self.invoke(
                self._compute, call, self._states.get(call.task), *arguments
            )
            if call.task.job == "encode":
                self._encoded[call.task, call.ticks[0]] = state
            else:
                self._states[call.task] = state
                self.store(call.task, call.ticks, outputs)
            for item in call.release:
                self._values.pop(item, None)
                self._encoded.pop(item, None)
        return self

    def _argument(self, series: Sequence[Ref]) -> Any:
        first = series[0]
        return self._encoded[first[:2]] if first.task.job == "encode" else self.gather(series)

    def store(self, task: Task, ticks: Sequence[int], outputs: Outputs) -> None:
        """Record a task's outputs, which are those of the last of these ticks."""
        for port, values in outputs.items():
            block = _Block(values)
            for index, tick in enumerate(ticks[len(ticks) - values.shape[1] :]):
                self._values.setdefault((task, tick), {})[port] = (block, index)

    def outputs(self, task: Task, tick: int) -> Outputs:
        """Every port of a task at one tick."""
        return {port: self.gather([Ref(task, tick, port)]) for port in self._values[task, tick]}

    def gather(self, series: Sequence[Ref]) -> Tensor:
        """The values of these steps, as one sequence."""
        found = [self._values[ref.task, ref.tick][ref.port] for ref in series]
        first, _ = found[0]
        if len(series) > 1 and all(ref == series[0] for ref in series):
            held = first.step(found[0][1]).unsqueeze(1)
            return held.expand(-1, len(series), *held.shape[2:])
        in_order = all(block is first and step == i for i, (block, step) in enumerate(found))
        if in_order and len(found) == first.values.shape[1]:
            return first.values
        return stack_steps([block.step(step) for block, step in found])

    def fork(self, copies: int, noise: NoiseSource) -> "Rollout":
        """An independent continuation, with the batch repeated `copies` times."""

        def repeat(x: Tensor) -> Tensor:
            return torch.cat([x] * copies) if copies > 1 else x

        fork = replace(self)
        fork.noise, fork._copies = noise, copies
        fork.forced, fork._states, fork._encoded = tree_map_only(
            Tensor, repeat, (self.forced, self._states, self._encoded)
        )
        fork._values = {
            item: {
                port: (_Block(repeat(block.step(step)).unsqueeze(1)), 0)
                for port, (block, step) in ports.items()
            }
            for item, ports in self._values.items()
        }
        return fork

    def gaussian(
        self, job: Literal["prior", "posterior"], name: str, ticks: Sequence[int]
    ) -> Gaussian:
        """A latent model's distribution at these ticks."""
        series = ([Ref(Task(job, name), tick, port) for tick in ticks] for port in Gaussian._fields)
        return Gaussian(*map(self.gather, series))

    def own_loss(self, call: Call) -> Score | None:
        """The loss that `training_forward` gave in a call, if any."""
        if _LOSS_PORTS[0] not in self._values[call.task, call.ticks[0]]:
            return None
        series = ([Ref(call.task, tick, port) for tick in call.ticks] for port in _LOSS_PORTS)
        return Score(*map(self.gather, series))

    def noise_for(self, name: str, ticks: Sequence[int]) -> dict[str, Tensor]:
        """The noise that a node declares, each `[batch, ticks, *shape]`."""
        return {
            key: self.noise.normal(
                f"{name}_{key}" if key else name, ticks, self._zeros(signal, len(ticks))
            )
            for key, signal in self.nodes[name].noise_signals.items()
        }

    def own_draws(self, name: str, job: str, tick: int) -> AbstractContextManager[object]:
        """A context in which a node's draws from torch's generators are addressed."""
        if name not in self.random or not isinstance(self.noise, Noise):
            return nullcontext()
        if torch.compiler.is_compiling():
            return nullcontext()  # compiled code has a generator of its own
        return AddressedDraws(self.noise.seeds(f"{name} {job}", tick), self.noise.keys.device)

    def _compute(self, call: Call, state: State, *inputs: Any) -> tuple[Outputs, State]:
        job, name, _ = call.task
        vertex = self.topology.vertices[name]
        match job:
            case "read":
                return self._read(vertex, call.ticks), None
            case "feed":
                return self._feed(vertex, call.ticks, *inputs), None
            case "zero":
                return {port: self._zeros(s).contiguous() for port, s in vertex.ports.items()}, None
            case "apply" if vertex.kind == "sum":
                return {"": reduce(torch.add, inputs)}, None
            case "apply" if vertex.kind == "concat":
                return {"": join(*inputs)}, None
            case "advance" if vertex.bypass:
                return {"": inputs[0]}, None
            case "sample":
                noise = self.noise.normal(name, call.ticks, inputs[0])
                return self._checked(vertex, Gaussian(*inputs).sample(noise)), None
        node = self.nodes[name]
        arguments = [laid_out_for(node, x) if isinstance(x, Tensor) else x for x in inputs]
        with self.own_draws(name, job, call.ticks[0]):
            return self._call_node(call, vertex, node, state, arguments)

    def _call_node(
        self, call: Call, vertex: Vertex, node: Any, state: State, inputs: list[Any]
    ) -> tuple[Outputs, State]:
        job, steps = call.task.job, len(call.ticks)
        if job == "prepare":
            output, state = node.prepare(inputs[0], state)
            return {"": output}, state
        if job == "encode":
            fed_back = node.notes_feedback and call.ticks[0] > 0
            return {}, node.encode_context(*inputs, **({"fed_back": True} if fed_back else {}))
        if job in ("prior", "posterior"):
            gaussian, state = getattr(node, job)(inputs[0], inputs[1:], state)
            # A whole-clip posterior answers for every tick, needed or not.
            parts = [part[:, :steps].to(torch.get_default_dtype()) for part in gaussian]
            return Gaussian(*parts)._asdict(), state

        noise = self.noise_for(vertex.name, call.ticks[:1] if job == "forecast" else call.ticks)
        if job == "forecast":
            noise = {key: values[:, 0] for key, values in noise.items()}
        keywords = {"noise": noise} if noise else {}
        target, loss = inputs.pop()[:, :steps] if call.learns else None, None
        if job == "advance":
            x, z, *conditions = inputs if vertex.latent else [inputs[0], None, *inputs[1:]]
            output, state = node.skim(x, z, state, call.keep, *conditions, **keywords)
        elif job == "forecast":
            conditions = [x[:, : self.topology.context + steps] for x in inputs[1:]]
            if call.learns:
                output, loss = node.training_forward(inputs[0], target, *conditions, **keywords)
            else:
                output = node.forecast(inputs[0], steps, *conditions, **keywords)
        elif call.learns:
            output, loss = node.training_forward(target, *inputs, **keywords)
        else:
            output = node(*inputs, **keywords)
        own_loss = dict(zip(_LOSS_PORTS, loss, strict=True)) if loss else {}
        return self._checked(vertex, output) | own_loss, state

    def _checked(self, vertex: Vertex, output: Tensor | Outputs) -> Outputs:
        if not isinstance(output, dict):
            output = {"": output}
        elif "" not in output:
            output = {**output, "": list(output.values())[-1]}
        for port, signal in vertex.ports.items():
            shape = tuple(output[port].shape[2:])
            if shape != signal.shape:
                raise UserError(
                    f"{vertex.place}: its plugin declares {signal} but gives steps of {shape}. "
                    "This is a fault of the plugin."
                )
        return output

    def _read(self, stream: Vertex, ticks: Sequence[int]) -> Outputs:
        clip = self.clip[stream.name]
        steps = clip[:, :1] if stream.role == "static" else self.topology.at_times(clip, ticks)
        return self._as_input(stream, units.to_model(steps, self.streams[stream.name]))

    def _as_input(self, stream: Vertex, values: Tensor) -> Outputs:
        values = units.pad(values, stream.ports[""])
        outputs = {"": values.nan_to_num(0.0) if self.streams[stream.name].missing else values}
        if VALID in stream.ports:
            outputs[VALID] = (~values.isnan()).to(values.dtype)
        return outputs

    def _feed(
        self, stream: Vertex, ticks: Sequence[int], output: Tensor, *truth: Tensor
    ) -> Outputs:
        head = self.nodes[self.topology.feeds[stream.name]]
        assert isinstance(head, Head)
        output = units.crop(output, self.streams[stream.name]).to(torch.get_default_dtype())
        fed = self._as_input(stream, head.readout(laid_out_for(head, output)))
        if not truth or self.forced is None:
            return fed
        forced = torch.stack([self.forced[:, tick - 1] for tick in ticks], dim=1)
        forced = forced.reshape(*forced.shape, *[1] * (truth[0].ndim - 2))
        return {port: torch.where(forced, x, fed[port]) for port, x in zip(fed, truth, strict=True)}

    def _zeros(self, signal: Signal, steps: int = 1) -> Tensor:
        some = next(iter(self.clip.values()))
        zero = torch.zeros((), device=some.device)
        return zero.expand(some.shape[0] * self._copies, steps, *signal.shape)
