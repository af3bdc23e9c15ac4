"""The rules of time: what each task reads at each tick.

A task is one job of one vertex. Most vertices have one; a latent model has three (`prior`,
`posterior` and `draw`), and what is computed from a fed-back stream is a task apart from what is
computed from the true one.
"""

from typing import Literal, NamedTuple

import attrs

from vpcore.errors import UserError
from vpcore.graph.topology import Topology, Vertex, Wire

Job = Literal[
    "read", "feed", "zero", "apply", "prepare", "advance", "forecast", "prior", "posterior", "draw"
]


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
    """Whether to add what only losses need: both sides of the KL, and ticks in the context."""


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
        vertex = self.topology.vertices[head]
        in_context = self.request.losses and vertex.wiring.context_loss
        start = self.topology.first_tick(head) if in_context else 0
        ticks = range(start, self.request.horizon * vertex.period, vertex.period)
        return tuple(self._read(Wire(head), tick, vertex) for tick in ticks)

    def is_whole(self, task: Task) -> bool:
        """Whether all ticks of a call share their arguments, rather than having a step each."""
        lookahead = self.topology.vertices[task.vertex].lookahead
        return task.job == "forecast" or (task.job == "posterior" and lookahead == "clip")

    def freezes(self, task: Task) -> bool:
        """Whether an argument stays the same from the last context frame on."""
        return task.job == "apply" and any(
            w.last for w in self.topology.vertices[task.vertex].wires
        )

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
        if self.is_whole(task):
            return (self._span(task, vertex, tick),)
        return tuple((ref,) for ref in self._step(task, vertex, tick))

    def _span(self, task: Task, vertex: Vertex, tick: int) -> Series:
        if task.job == "forecast":
            end = tick - tick % vertex.block if vertex.block else 0
            times = range(end + 1 - self.topology.context, end + 1)
        else:
            end = self.request.horizon * vertex.period
            if tick >= end:
                raise UserError(f"{vertex.place}: a slower node reads it past the end of its clip")
            times = range(self.topology.first_tick(vertex.name), end + 1, vertex.period)
        true = task.job == "posterior"
        return tuple(self._read(vertex.wires[0], time, vertex, true=true) for time in times)

    def _step(self, task: Task, vertex: Vertex, tick: int) -> list[Ref]:
        match task.job:
            case "feed":
                head = self.topology.vertices[self.topology.feeds[vertex.name]]
                truth = [Ref(Task("read", vertex.name), tick)] * (self.request.forcing == "masked")
                return [self._read(Wire(head.name), tick - 1, head), *truth]
            case "apply":
                true = vertex.observed and not task.fed
                return [self._read(wire, tick, vertex, true=true) for wire in vertex.wires]
            case "prepare":
                return [self._input(vertex, tick)]
            case "advance":
                latent = self.topology.latents.get(vertex.name)
                z = [self._sample(latent, tick)] if latent and not vertex.wiring.bypass else []
                return [self._input(vertex, tick), *z]
            case "prior":
                prepared = Ref(Task("prepare", vertex.wiring.drives), tick)
                return [prepared, *(self._sample(name, tick) for name in vertex.wiring.parents)]
            case "posterior":
                future = self._read(vertex.wires[0], tick + vertex.period, vertex, true=True)
                return [future, *(self._sample(name, tick) for name in vertex.wiring.parents)]
            case "draw":
                informed = self.request.posterior if tick >= 0 else vertex.during_context != "prior"
                source = Task("posterior" if informed else "prior", vertex.name)
                return [Ref(source, tick, "mean"), Ref(source, tick, "log_variance")]
        return []

    def _input(self, predictor: Vertex, tick: int) -> Ref:
        if tick > 0 and predictor.wiring.feedback == "self":
            return Ref(Task("advance", predictor.name), tick - predictor.period)
        return self._read(predictor.wires[0], tick, predictor)

    def _sample(self, latent: str, time: int) -> Ref:
        vertex = self.topology.vertices[latent]
        tick = time - time % vertex.period
        idle = tick < 0 and vertex.during_context == "zero"
        if idle or tick < self.topology.first_tick(latent):
            return Ref(Task("zero", latent), 0)
        return Ref(Task("draw", latent), tick)

    def _read(self, wire: Wire, time: int, reader: Vertex, *, true: bool = False) -> Ref:
        """What a wire holds at a time: its source's latest output, or zero before the first."""
        source = self.topology.vertices[wire.source]
        time = min(time, 0) if wire.last else time
        tick = time - time % source.period
        if tick < self.topology.first_tick(source.name):
            return Ref(Task("zero", source.name), 0, wire.port)
        fed = source.observed and tick > 0 and not true
        if source.role == "stream":
            if fed and source.name not in self.topology.feeds:
                raise UserError(
                    f"{reader.place} would read {source.name!r} after the context, where it is "
                    'unknown. Give the predictor a `feedback` ("self" or a head), '
                    'or read "last:...".'
                )
            job: Job = "feed" if fed and self.request.forcing != "always" else "read"
            return Ref(Task(job, source.name), tick)
        jobs: dict[str, Job] = {"recurrent": "advance", "direct": "forecast"}
        fed = fed and self.request.forcing != "always"
        return Ref(Task(jobs.get(source.role, "apply"), source.name, fed), tick, wire.port)
