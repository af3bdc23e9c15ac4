"""The checked shape of a graph: vertices, wires and clocks, without any weights."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import attrs
from torch import Tensor

from vpcore.components import Window
from vpcore.layers import stack_steps
from vpcore.signals import Signal

Role = Literal["stream", "stateless", "sum", "recurrent", "direct", "latent"]


class Wire(NamedTuple):
    """One output of one vertex."""

    source: str
    port: str = ""
    last: bool = False
    """Whether it freezes at the last context frame."""


@attrs.frozen(kw_only=True)
class Vertex:
    """A stream, a node of the spec, or the sum that a wire such as `"a + b"` implies."""

    name: str
    role: Role
    ports: dict[str, Signal]
    """Its outputs; the bare one is under `""`."""
    place: str = ""
    """How messages name it."""
    wires: tuple[Wire, ...] = ()
    period: int = 1
    observed: bool = False
    """Whether it is a function of the streams alone, with no predictor upstream."""
    wiring: Any = None
    block: int | None = None
    lookahead: str = ""
    during_context: str = ""


@attrs.frozen
class Topology:
    """All that planning needs."""

    vertices: dict[str, Vertex]
    """Each after those that it reads."""
    context: int
    heads: dict[str, str]
    """The stream that each head forecasts."""
    latents: dict[str, str]
    """The latent model of each predictor that has one."""
    feeds: dict[str, str]
    """The head that replaces each fed-back stream."""

    @property
    def inputs(self) -> list[str]:
        """The streams that the model reads."""
        read = {wire.source for vertex in self.vertices.values() for wire in vertex.wires}
        return [v.name for v in self.vertices.values() if v.role == "stream" and v.name in read]

    def first_tick(self, name: str) -> int:
        """Clocks are anchored on time 0, and reach back as far as the context does."""
        vertex = self.vertices[name]
        if vertex.role == "direct":
            return 0
        return -((self.context - 1) // vertex.period) * vertex.period

    def times(self, head: str, horizon: int) -> range:
        """The times that a head's forecast is about."""
        period = self.vertices[head].period
        return range(period, (horizon + 1) * period, period)

    def at_times(self, clip: Tensor, times: Sequence[int]) -> Tensor:
        """Some steps of a clip that starts with the first context frame."""
        return stack_steps([clip[:, self.context - 1 + time] for time in times])

    def window(self, horizon: int) -> Window:
        """The frames that a clip needs for every head's targets, and for every posterior."""
        ends = [self.times(head, horizon)[-1] for head in self.heads]
        reach = max(ends)
        for latent in map(self.vertices.__getitem__, self.latents.values()):
            # A slow level's last tick can look past the end of every head.
            ticks = horizon if latent.lookahead == "clip" else -(-max(ends) // latent.period)
            reach = max(reach, ticks * latent.period)
        return Window(self.context, self.context + reach, self.context + min(ends))
