"""The rules of time: what each task reads at each tick.

A task is one job of one vertex. Most vertices have one; a latent model has three (`prior`,
`posterior` and `sample`), and what is computed from a fed-back stream is a task apart from what is
computed from the true one.
"""

from typing import Literal, NamedTuple

import attrs

from vpcore.errors import UserError
from vpcore.graph.topology import Topology, Vertex, Wire

Job = Literal[
    "read",
    "feed",
    "zero",
    "apply",
    "prepare",
    "advance",
    "encode",
    "forecast",
    "prior",
    "posterior",
    "sample",
]

_MAIN_JOBS: dict[str, Job] = {"recurrent": "advance", "direct": "forecast"}


@attrs.frozen(kw_only=True)
class Request:
    """What a rollout is to give. The defaults describe a forecast."""

    heads: tuple[str, ...]
    horizon: int
    posterior: bool = False
    """Whether z is drawn from the posterior, which sees the future."""
    forcing: Literal["never", "always", "masked"] = "never"
    """When a fed-back stream is replaced by the truth."""
    losses: bool = False
    """Whether to add what only losses need: both sides of the KL, ticks in the context, the inputs
    of loss nodes, and each sampler's `training_forward` in place of its forecast."""
    forks: bool = True
    """Whether the calls that all samples share come first. That splits some calls in two."""


class Task(NamedTuple):
    """One job of one vertex."""

    job: Job
    vertex: str
    fed: bool = False


class Ref(NamedTuple):
    """One output of one task at one tick."""

    task: Task
    tick: int
    port: str = ""


Series = tuple[Ref, ...]
"""The steps of one argument."""


@attrs.frozen
class Demand:
    """The rules, for one graph and one request."""

    topology: Topology
    request: Request

    def output(self, head: str) -> Series:
        """What is asked of a head."""
        vertex, start = self.topology.vertices[head], 0
        if self.request.losses and vertex.context_loss:
            start = self.topology.first_tick(head)
            if direct := [v.name for v in self.topology.upstream(head) if v.kind == "direct"]:
                raise UserError(
                    f"{vertex.place}: has `context_loss`, but {direct[0]!r} predicts nothing "
                    f"inside the context. Set head.{head}.context_loss = false."
                )
        ticks = range(start, self.request.horizon * vertex.period, vertex.period)
        return tuple(self._read(Wire(head), tick, vertex) for tick in ticks)

    def loss_inputs(self, loss: str) -> tuple[Series, ...]:
        """What a loss node reads."""
        vertex = self.topology.vertices[loss]
        ticks = range(0, self.request.horizon * vertex.period, vertex.period)
        return tuple(tuple(self._read(wire, t, vertex) for t in ticks) for wire in vertex.wires)

    def is_whole(self, task: Task) -> bool:
        """Whether all ticks of a call share their arguments, rather than having a step each."""
        lookahead = self.topology.vertices[task.vertex].lookahead
        return task.job in ("encode", "forecast") or (task.job, lookahead) == ("posterior", "clip")

    def is_random(self, task: Task, tick: int) -> bool:
        """Whether each sample of a forecast needs a call of its own.

        The core's noise inside the context is shared among samples. A node's own draws never are.
        """
        vertex = self.topology.vertices[task.vertex]
        if task.vertex in self.topology.random:
            return task.job != "zero"
        gets_noise = vertex.noisy and task.job in ("apply", "advance", "forecast")
        return tick >= 0 and (gets_noise or task.job == "sample")

    def learns(self, task: Task) -> bool:
        """Whether a task calls `training_forward`. Its last argument is then the truth."""
        target = self.topology.vertices[task.vertex].target
        return self.request.losses and target is not None and task.job in ("apply", "forecast")

    def freezes(self, task: Task) -> bool:
        """Whether an argument stays the same from the last context frame on."""
        wires = self.topology.vertices[task.vertex].wires
        return task.job == "apply" and any(wire.last for wire in wires)

    def previous(self, task: Task, tick: int) -> Ref | None:
        """The tick that must run before this one."""
        if task.job not in ("prepare", "advance", "forecast", "prior", "posterior"):
            return None
        if tick == self.topology.first_tick(task.vertex):
            return None
        return Ref(task, tick - self.topology.vertices[task.vertex].period)

    def arguments(self, task: Task, tick: int) -> tuple[Series, ...]:
        """What a task reads at a tick."""
        vertex = self.topology.vertices[task.vertex]
        if task.job in ("encode", "forecast"):
            return self._block(task, vertex, tick)
        if self.is_whole(task):
            return (self._true_clip(vertex, tick),)
        return tuple((ref,) for ref in self._step(task, vertex, tick))

    def _block(self, task: Task, vertex: Vertex, tick: int) -> tuple[Series, ...]:
        """The arguments of a direct predictor, for the block of steps that this tick lies in."""
        start = tick - tick % vertex.block if vertex.block else 0
        ends = (*self.request.heads, *(self.topology.losses if self.request.losses else ()))
        stop = max(self.topology.times(name, self.request.horizon)[-1] for name in ends)
        stop = min(stop, start + vertex.block) if vertex.block else stop

        def series(wire: Wire) -> Series:
            source = self.topology.vertices[wire.source]
            if wire.true:
                ticks = range(start, stop)
            elif source.given:
                ticks = range(start - self.topology.context, stop)
            elif source.kind == "prior":
                ticks = range(start, start + 1)
            else:
                ticks = range(start + 1 - self.topology.context, start + 1)
            return tuple(self._read(wire, time, vertex) for time in ticks)

        first, *conditions = map(series, vertex.wires)
        if task.job == "forecast" and vertex.encodes:
            first = (Ref(Task("encode", vertex.name), start),)
        truth = [series(vertex.target)] if vertex.target and self.learns(task) else []
        return first, *conditions, *truth

    def _true_clip(self, vertex: Vertex, tick: int) -> Series:
        end = self.request.horizon * vertex.period
        if tick >= end:
            raise UserError(f"{vertex.place}: a slower node reads it past the end of its clip")
        times = range(self.topology.first_tick(vertex.name), end + 1, vertex.period)
        return tuple(self._read(vertex.wires[0]._replace(true=True), t, vertex) for t in times)

    def _step(self, task: Task, vertex: Vertex, tick: int) -> list[Ref]:
        match task.job:
            case "feed":
                head = self.topology.vertices[self.topology.feeds[vertex.name]]
                ports = vertex.ports if self.request.forcing == "masked" else {}
                truth = [Ref(Task("read", vertex.name), tick, port) for port in ports]
                return [self._read(Wire(head.name), tick - 1, head), *truth]
            case "apply":
                wires = list(vertex.wires)
                if vertex.from_data and not task.fed:
                    wires = [wire._replace(true=True) for wire in wires]
                if vertex.target and self.learns(task):
                    wires.append(vertex.target)
                return [self._read(wire, tick, vertex) for wire in wires]
            case "prepare":
                return [self._input(vertex, tick)]
            case "advance" if vertex.bypass:
                return [self._input(vertex, tick)]
            case "advance":
                z = [Wire(vertex.latent)] if vertex.latent else []
                others = [self._read(wire, tick, vertex) for wire in (*z, *vertex.wires[1:])]
                return [self._input(vertex, tick), *others]
            case "prior":
                prepared = Ref(Task("prepare", vertex.drives), tick)
                return [prepared, *self._parents(vertex, tick)]
            case "posterior":
                future = self._read(
                    vertex.wires[0]._replace(true=True), tick + vertex.period, vertex
                )
                return [future, *self._parents(vertex, tick)]
            case "sample":
                informed = self.request.posterior if tick >= 0 else vertex.during_context != "prior"
                source = Task("posterior" if informed else "prior", vertex.name)
                return [Ref(source, tick, "mean"), Ref(source, tick, "log_variance")]
        return []

    def _parents(self, latent: Vertex, tick: int) -> list[Ref]:
        return [self._read(Wire(name), tick, latent) for name in latent.parents]

    def _input(self, predictor: Vertex, tick: int) -> Ref:
        if tick > 0 and predictor.feedback == "self":
            return Ref(Task("advance", predictor.name), tick - predictor.period)
        return self._read(predictor.wires[0], tick, predictor)

    def _read(self, wire: Wire, time: int, reader: Vertex) -> Ref:
        """What a wire holds at a time: its source's latest output, or zero before the first."""
        source = self.topology.vertices[wire.source]
        time = min(time, 0) if wire.last else time + wire.shift
        tick = 0 if source.role == "static" else time - time % source.period
        idle = tick < 0 and source.during_context == "zero"
        if idle or tick < self.topology.first_tick(source.name):
            return Ref(Task("zero", source.name), 0, wire.port)
        if source.kind == "latent":
            return Ref(Task("sample", source.name), tick)
        unknown = source.role == "observed" and tick > 0 and not wire.true
        fed = unknown and self.request.forcing != "always"
        if source.kind != "stream":
            return Ref(
                Task(_MAIN_JOBS.get(source.kind, "apply"), source.name, fed), tick, wire.port
            )
        if unknown and source.name not in self.topology.feeds:
            raise UserError(
                f"{reader.place} would read {source.name!r} after the context, where it is "
                'unknown. Give the predictor a `feedback` ("self" or a head), or read "last:...".'
            )
        return Ref(Task("feed" if fed else "read", source.name), tick, wire.port)
