"""The checked shape of a graph: vertices, wires and clocks, without any weights."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import attrs
from torch import Tensor

from vpcore.components import Window
from vpcore.layers import stack_steps
from vpcore.signals import Role, Signal

VertexKind = Literal[
    "stream", "stateless", "sum", "concat", "recurrent", "direct", "latent", "prior", "loss"
]

VALID = "valid"
"""The port of a stream that is 1 where it has a value, and 0 where that is missing."""


class Wire(NamedTuple):
    """One output of one vertex."""

    source: str
    port: str = ""
    last: bool = False
    """Whether it freezes at the last context frame."""
    true: bool = False
    """Whether it gives the true future, where a forecast would be fed back."""
    shift: int = 0
    """How many frames after its reader's tick it is read."""


@attrs.frozen(kw_only=True)
class Vertex:
    """A stream, a node of the spec, or a sum or concatenation that a wire implies."""

    name: str
    kind: VertexKind
    ports: dict[str, Signal]
    """Its outputs; the bare one is under `""`."""
    place: str = ""
    """How messages name it."""
    wires: tuple[Wire, ...] = ()
    period: int = 1
    role: Role | None = None
    """If no predictor is upstream, what it is to a forecast, going by the streams that it reads."""
    feedback: str | None = None
    bypass: bool = False
    context_loss: bool = False
    block: int | None = None
    """For a direct predictor, the most steps of one call."""
    encodes: bool = False
    """Whether it overrides `encode_context`."""
    target: Wire | None = None
    """If it overrides `training_forward`, the truth that this gets."""
    noisy: bool = False
    """Whether it declares noise."""
    latent: str | None = None
    """For a predictor, the latent model that drives it."""
    drives: str = ""
    parents: tuple[str, ...] = ()
    lookahead: str = ""
    during_context: str = ""

    @property
    def from_data(self) -> bool:
        """Whether no predictor is upstream."""
        return self.role is not None

    @property
    def given(self) -> bool:
        """Whether its values are there in advance, for the future too."""
        return self.role in ("action", "known", "static")


@attrs.frozen(slots=False)
class Topology:
    """All that planning needs."""

    vertices: dict[str, Vertex]
    """Each after those that it reads."""
    context: int
    heads: dict[str, str]
    """The stream that each head forecasts."""
    feeds: dict[str, str]
    """The head that replaces each fed-back stream."""
    random: frozenset[str] = frozenset()
    """The nodes that draw from torch's own generators in a forecast."""

    def upstream(self, *names: str) -> list[Vertex]:
        """These vertices, and all that a forecast of theirs depends on."""
        needed = set(names)
        for vertex in reversed(self.vertices.values()):
            if vertex.name in needed:
                needed.update(wire.source for wire in vertex.wires)
                needed.update(filter(None, (vertex.latent, *vertex.parents)))
        return [vertex for vertex in self.vertices.values() if vertex.name in needed]

    @cached_property
    def inputs(self) -> list[str]:
        """The streams that a forecast reads, the observed ones first."""
        streams = [vertex for vertex in self.upstream(*self.heads) if vertex.kind == "stream"]
        return [vertex.name for vertex in sorted(streams, key=lambda vertex: vertex.given)]

    @cached_property
    def latents(self) -> dict[str, str]:
        """For each predictor that has one, its latent model with a posterior."""
        return {v.drives: v.name for v in self.vertices.values() if v.kind == "latent"}

    @cached_property
    def losses(self) -> list[str]:
        """The loss nodes."""
        return [vertex.name for vertex in self.vertices.values() if vertex.kind == "loss"]

    @cached_property
    def stochastic(self) -> bool:
        """Whether the samples of a forecast can differ."""
        return any(
            vertex.noisy or vertex.kind == "latent" or vertex.name in self.random
            for vertex in self.upstream(*self.heads)
        )

    def first_tick(self, name: str) -> int:
        """Clocks are anchored on time 0, and reach back as far as the context does."""
        vertex = self.vertices[name]
        if vertex.kind == "direct":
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
        """The frames that a clip needs for every target, posterior and given input."""
        ends = [self.times(name, horizon)[-1] for name in (*self.heads, *self.losses)]
        reach = max(ends)
        for vertex in self.vertices.values():
            reads_ahead = any(self.vertices[wire.source].given for wire in vertex.wires)
            if vertex.kind == "latent" or reads_ahead:
                # A slow level's last tick can look past the end of every head.
                ticks = horizon if vertex.lookahead == "clip" else -(-max(ends) // vertex.period)
                reach = max(reach, ticks * vertex.period)
        return Window(self.context, self.context + reach, self.context + min(ends))
