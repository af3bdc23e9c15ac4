"""From the text of `from` to wires, with the clock, the role and the grid that follow from them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import attrs

from vpcore.errors import UserError, suggest
from vpcore.graph.topology import VALID, Vertex, Wire
from vpcore.signals import Role, Signal, features
from vpcore.spec import NodeSpec, Spec

Size = tuple[int, int]

_ROLES: tuple[Role, ...] = ("observed", "action", "known", "static")
"""A node that reads several streams has the first of these that is among them."""


class Grid(NamedTuple):
    """The frames that a vertex's maps cover."""

    size: Size
    padded: Size

    def padded_size(self, size: Size) -> Size:
        """The size of a map that has this size where it covers the frames without padding."""
        height, width = (
            math.ceil(side * padded / own)
            for side, padded, own in zip(size, self.padded, self.size, strict=True)
        )
        return height, width


class Wiring:
    """The vertices so far. `visit` builds the node with a name, and returns its vertex."""

    def __init__(
        self, spec: Spec, streams: Mapping[str, Signal], visit: Callable[[str], Vertex]
    ) -> None:
        self.spec, self.streams, self.visit = spec, streams, visit
        choices = [node.choice for node in spec.nodes.values()]
        multiple = math.lcm(*(choice.cls.multiple(choice.options) for choice in choices))
        self.vertices: dict[str, Vertex] = {}
        self.grids: dict[str, Grid] = {}
        for name, signal in streams.items():
            if signal.kind == "image" and signal.size:
                height, width = (-(-side // multiple) * multiple for side in signal.size)
                self.grids[name] = Grid(signal.size, (height, width))
                signal = attrs.evolve(signal, shape=(signal.channels, height, width))
            self.vertices[name] = Vertex(
                name=name, kind="stream", ports={"": signal}, role=signal.role
            )
        self.default_grid = next(iter(self.grids.values()), None)

    def signal(self, wire: Wire) -> Signal:
        """What a wire carries."""
        source = self.vertices[wire.source]
        return attrs.evolve(source.ports[wire.port], role=source.role or "observed")

    def wires(self, node: NodeSpec, texts: Sequence[str]) -> tuple[Wire, ...]:
        """A node's wires, after their sources are built."""
        place = self.spec.place(node.name, "from")
        if not texts:
            raise UserError(f"{place}: is empty. Name a stream or a node.")
        wires = tuple(self._sum(text, place) for text in texts)
        if node.kind != "loss" and any(wire.true for wire in wires):
            raise UserError(f'{place}: only a loss may read the future. Remove "true:".')
        return wires

    def _sum(self, text: str, place: str) -> Wire:
        terms = tuple(self._wire(term.strip(), place) for term in text.split("+"))
        if len(terms) == 1:
            return terms[0]
        signals = [self.signal(term) for term in terms]
        if len({signal.shape for signal in signals}) > 1:
            shapes = " and ".join(map(str, signals))
            raise UserError(f"{place}: {text!r} adds {shapes}. Add wires of one shape.")
        if any(term.true for term in terms):
            raise UserError(f'{place}: {text!r} adds a "true:" wire. Give it on its own.')
        period, role = self.clock(terms)
        self.grid(text, terms, place)
        self.vertices[text] = Vertex(
            name=text,
            kind="sum",
            ports={"": signals[0]},
            place=place,
            wires=terms if role else self.ahead(terms, period),
            period=period,
            role=role,
        )
        return Wire(text)

    def _wire(self, text: str, place: str) -> Wire:
        last, true = text.startswith("last:"), text.startswith("true:")
        name = text.partition(":")[2] if last or true else text
        source, _, port = name.strip().partition(".")
        known = [*self.streams, *(n.name for n in self.spec.nodes.values() if n.kind != "loss")]
        if source not in known:
            raise UserError(
                f"{place}: no stream or node is named {source!r}. {suggest(source, known)}"
            )
        if source in self.streams and self.streams[source].kind in ("labels", "points", "heatmap"):
            raise UserError(
                f"{place}: {source!r} is {self.streams[source]}, which can only be a target. "
                "Read a stream of images, poses or features."
            )
        vertex = self.visit(source)
        if source in self.streams and port == VALID:
            vertex.ports[VALID] = features(*vertex.ports[""].shape)
        if port not in vertex.ports:
            remedy = suggest(
                port, [VALID] if source in self.streams else filter(None, vertex.ports)
            )
            raise UserError(f"{place}: {source!r} has no output {port!r}. {remedy}")
        if true and not vertex.from_data:
            raise UserError(
                f"{place}: {source!r} is a forecast, and has no true future. "
                "Name a stream or an encoder."
            )
        return Wire(source, port, last, true)

    def clock(self, wires: Sequence[Wire]) -> tuple[int, Role | None]:
        """The period and the role of a stateless vertex. It ticks with its fastest forecast."""
        sources = [(self.vertices[wire.source], wire.last) for wire in wires]
        sources = [(vertex, last) for vertex, last in sources if vertex.kind != "prior"]
        periods = [vertex.period for vertex, last in sources if not vertex.from_data and not last]
        roles = {vertex.role for vertex, _ in sources}
        role = None if None in roles else next((r for r in _ROLES if r in roles), None)
        return min(periods, default=1), role

    def ahead(self, wires: Sequence[Wire], period: int) -> tuple[Wire, ...]:
        """The wires of a vertex whose tick is about the frame one period later."""
        return tuple(self._ahead(wire, period) for wire in wires)

    def _ahead(self, wire: Wire, period: int) -> Wire:
        role = self.vertices[wire.source].role
        if wire.last:
            return wire
        if wire.true or role == "known":
            return wire._replace(shift=period)
        if role != "action" or period == 1:
            return wire
        # A slow clock gets every action from one tick to the next.
        name, signal = f"{wire.source}.{wire.port} for {period}", self.signal(wire)
        self.grid(name, [wire], "")
        self.vertices[name] = Vertex(
            name=name,
            kind="concat",
            ports={"": features(period * signal.channels, *signal.shape[1:])},
            wires=tuple(wire._replace(shift=shift) for shift in range(period)),
            period=period,
            role="action",
        )
        return Wire(name)

    def grid(self, name: str, wires: Sequence[Wire], place: str) -> Grid | None:
        """Note which frames a vertex's maps cover. Maps that are padded differently do not mix."""
        grids = {w.source: self.grids[w.source] for w in wires if w.source in self.grids}
        if not grids:
            return self.default_grid
        first = self.grids[name] = next(iter(grids.values()))
        maps = {
            w.source: grids[w.source] for w in wires if self.signal(w).is_map and w.source in grids
        }
        for source, other in maps.items():
            if first.padded_size(other.size) != other.padded:
                raise UserError(
                    f"{place}: {source!r} has frames of {other.size}, and {wires[0].source!r} of "
                    f"{first.size}. Padded to {other.padded} and {first.padded}, they would not "
                    "lie on each other. Give the streams one size, or sizes that need no padding."
                )
        return first
