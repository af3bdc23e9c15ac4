"""Run a plan's calls. All values and all state of a rollout live here, none on the modules."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, Literal

import attrs
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from vpcore.components import Gaussian, State
from vpcore.errors import UserError
from vpcore.graph import units
from vpcore.graph.demand import Ref, Task
from vpcore.graph.noise import NoiseSource
from vpcore.graph.plan import Call, Item
from vpcore.graph.topology import Topology
from vpcore.layers import stack_steps, steps_of
from vpcore.signals import Signal

Outputs = dict[str, Tensor]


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


@attrs.define(eq=False)
class Rollout:
    """One pass of a model over one batch."""

    topology: Topology
    nodes: Mapping[str, Any]
    streams: Mapping[str, Signal]
    clip: Mapping[str, Tensor]
    """Each stream in its own units, from the first context frame on."""
    noise: NoiseSource
    forced: Tensor | None = None
    """`[batch, time after the context]`: where a fed-back frame is replaced by the true one."""
    invoke: Callable[..., Any] = _call_plainly
    _values: dict[Item, dict[str, tuple[_Block, int]]] = attrs.Factory(dict)
    _states: dict[Task, State] = attrs.Factory(dict)
    _copies: int = 1

    def run(self, calls: Iterable[Call]) -> "Rollout":
        """Make these calls, in order."""
        for call in calls:
            arguments = [self.gather(series) for series in call.arguments]
            state = self._states.get(call.task)
            outputs, self._states[call.task] = self.invoke(self._compute, call, state, *arguments)
            self.store(call.task, call.ticks, outputs)
            for item in call.release:
                self._values.pop(item, None)
        return self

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

        fork = copy.copy(self)
        fork.noise, fork._copies = noise, copies
        fork._states = tree_map_only(Tensor, repeat, self._states)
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

    def _compute(self, call: Call, state: State, *inputs: Tensor) -> tuple[Outputs, State]:
        job, name, _ = call.task
        vertex = self.topology.vertices[name]
        node: Any = self.nodes.get(name)
        output: Any
        match job:
            case "read":
                steps = self.topology.at_times(self.clip[name], call.ticks)
                output = self._as_input(name, units.to_model(steps, self.streams[name]))
            case "feed":
                output = self._feed(name, call.ticks, *inputs)
            case "zero":
                output = {port: self._zeros(signal) for port, signal in vertex.ports.items()}
            case "apply":
                output = reduce(torch.add, inputs) if vertex.role == "sum" else node(*inputs)
            case "prepare":
                output, state = node.prepare(inputs[0], state)
                return {"": output}, state
            case "advance" if vertex.wiring.bypass:
                output = inputs[0]
            case "advance":
                z = inputs[1] if len(inputs) > 1 else None
                output, state = node.skim(inputs[0], z, state, call.keep)
            case "forecast":
                output = node.forecast(inputs[0], len(call.ticks))
            case "prior" | "posterior":
                gaussian, state = getattr(node, job)(inputs[0], inputs[1:], state)
                # A whole-clip posterior answers for every tick, needed or not.
                parts = [
                    part[:, : len(call.ticks)].to(torch.get_default_dtype()) for part in gaussian
                ]
                return Gaussian(*parts)._asdict(), state
            case "draw":
                output = Gaussian(*inputs).sample(self.noise.normal(name, call.ticks, inputs[0]))
        return self._checked(name, output), state

    def _checked(self, name: str, output: Tensor | Outputs) -> Outputs:
        vertex = self.topology.vertices[name]
        if not isinstance(output, dict):
            output = {"": output}
        elif "" not in output:
            output = {**output, "": list(output.values())[-1]}
        for port, signal in vertex.ports.items():
            if (shape := tuple(output[port].shape[2:])) != signal.shape:
                raise UserError(
                    f"{vertex.place}: its plugin declares {signal} but gives steps of {shape}. "
                    "This is a fault of the plugin."
                )
        return output

    def _as_input(self, stream: str, values: Tensor) -> Tensor:
        values = values.nan_to_num(0.0) if self.streams[stream].missing else values
        return units.pad(values, self.topology.vertices[stream].ports[""])

    def _feed(self, stream: str, ticks: Sequence[int], output: Tensor, *truth: Tensor) -> Tensor:
        head, signal = self.topology.feeds[stream], self.streams[stream]
        if self.nodes[head].result.shape != signal.shape:
            raise UserError(
                f"{self.topology.vertices[head].place}: this many steps need its forecast "
                f"({self.nodes[head].result}) to be fed back as {stream!r} ({signal}). "
                "Forecast every channel, or fewer steps."
            )
        output = units.crop(output, signal).to(torch.get_default_dtype())
        fed = self._as_input(stream, self.nodes[head].readout(output))
        if not truth or self.forced is None:
            return fed
        forced = torch.stack([self.forced[:, tick - 1] for tick in ticks], dim=1)
        return torch.where(forced.reshape(*forced.shape, *[1] * (fed.ndim - 2)), truth[0], fed)

    def _zeros(self, signal: Signal) -> Tensor:
        some = next(iter(self.clip.values()))
        return torch.zeros(some.shape[0] * self._copies, 1, *signal.shape, device=some.device)
