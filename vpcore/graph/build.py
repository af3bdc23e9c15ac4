"""Build each node from its options and its inputs' signals, and check the wiring on the way."""

import math
from collections.abc import Mapping
from typing import Any

import attrs
from torch import nn

from vpcore.components import DirectPredictor, Head, Node, RecurrentPredictor, Site
from vpcore.errors import UserError, at, suggest
from vpcore.graph.model import Graph
from vpcore.graph.topology import Topology, Vertex, Wire
from vpcore.signals import Signal
from vpcore.spec import NodeSpec, Spec


def build_graph(spec: Spec, streams: Mapping[str, Signal]) -> Graph:
    """The model of a spec, with fresh weights, for data with these streams."""
    builder = _Builder(spec, streams)
    for name in spec.nodes:
        builder.visit(name)
    graph = Graph(builder.topology(), builder.modules, dict(streams), spec.data.options.horizon)
    if spec.train.init_std:
        _initialise(graph, spec.train.init_std)
    return graph


def _initialise(graph: nn.Module, std: float) -> None:
    for layer in graph.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear | nn.BatchNorm2d):
            nn.init.normal_(layer.weight, 1.0 if isinstance(layer, nn.BatchNorm2d) else 0.0, std)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


class _Builder:
    def __init__(self, spec: Spec, streams: Mapping[str, Signal]) -> None:
        self.spec = spec
        self.streams = streams
        self.modules: dict[str, Node] = {}
        self.trail: list[str] = []
        self.latents = self._drivers()
        for name in spec.nodes.keys() & streams.keys():
            raise UserError(f"{spec.place(name)}: the data has a stream of this name. Rename it.")
        choices = [node.choice for node in spec.nodes.values()]
        self.multiple = math.lcm(*(choice.cls.multiple(choice.options) for choice in choices))
        self.vertices = {
            name: Vertex(name=name, role="stream", ports={"": self._padded(signal)}, observed=True)
            for name, signal in streams.items()
        }
        images = [v.ports[""] for v in self.vertices.values() if v.ports[""].kind == "image"]
        self.size = images[0].size if images else None

    def _padded(self, signal: Signal) -> Signal:
        if signal.kind != "image":
            return signal
        sides = (-(-side // self.multiple) * self.multiple for side in signal.shape[1:])
        return attrs.evolve(signal, shape=(signal.channels, *sides))

    def _named(self, name: str, kind: str, place: str) -> NodeSpec:
        known = {n.name: n for n in self.spec.nodes.values() if n.kind == kind}
        if name not in known:
            raise UserError(f"{place}: there is no {kind} named {name!r}. {suggest(name, known)}")
        return known[name]

    def _drivers(self) -> dict[str, str]:
        drivers: dict[str, str] = {}
        for node in self.spec.nodes.values():
            if node.kind != "latent":
                continue
            place = self.spec.place(node.name, "drives")
            driven = self._named(node.wiring.drives, "predictor", place)
            if not getattr(driven.choice.cls, "takes_latent", False):
                raise UserError(
                    f"{place}: predictor.{driven.name} ({driven.choice.use}) takes no latent. "
                    f"Use another predictor, or set latent.{node.name} = false."
                )
            if (rival := drivers.setdefault(driven.name, node.name)) != node.name:
                raise UserError(f"{place}: latent.{rival} drives {driven.name!r} too. Remove one.")
        return drivers

    def visit(self, name: str) -> Vertex:
        """Build a node, after all that it reads."""
        if name in self.trail:
            cycle = " <- ".join([*self.trail[self.trail.index(name) :], name])
            raise UserError(
                f"{self.spec.place(self.trail[-1])}: these nodes read each other in a cycle: "
                f"{cycle}. Cut one wire; to loop in time, set a predictor's `feedback`."
            )
        if name not in self.vertices:
            node = self.spec.nodes[name]
            self.trail.append(name)
            make = {"predictor": self._predictor, "latent": self._latent}.get(node.kind)
            self.vertices[name] = (make or self._stateless)(node)
            self.trail.pop()
        return self.vertices[name]

    def _wires(self, node: NodeSpec) -> tuple[Wire, ...]:
        place = self.spec.place(node.name, "from")
        if not node.wiring.from_:
            raise UserError(f"{place}: is empty. Name a stream or a node.")
        return tuple(self._sum(text, place) for text in node.wiring.from_)

    def _sum(self, text: str, place: str) -> Wire:
        terms = tuple(self._wire(term.strip(), place) for term in text.split("+"))
        if len(terms) == 1:
            return terms[0]
        signals = [self._signal(term) for term in terms]
        if len({signal.shape for signal in signals}) > 1:
            shapes = " and ".join(map(str, signals))
            raise UserError(f"{place}: {text!r} adds {shapes}. Add wires of one shape.")
        self.vertices[text] = Vertex(
            name=text, role="sum", ports={"": signals[0]}, place=place, **self._clock(terms)
        )
        return Wire(text)

    def _wire(self, text: str, place: str) -> Wire:
        source, _, port = text.removeprefix("last:").strip().partition(".")
        known = [*self.streams, *(n.name for n in self.spec.nodes.values() if n.kind != "latent")]
        if source not in known:
            raise UserError(
                f"{place}: no stream or node is named {source!r}. {suggest(source, known)}"
            )
        if source in self.streams and self.streams[source].kind not in ("image", "pose"):
            raise UserError(
                f"{place}: {source!r} is {self.streams[source]}, which can only be a target. "
                "Read a stream of images or poses."
            )
        ports = self.visit(source).ports
        if port not in ports:
            remedy = suggest(port, filter(None, ports))
            raise UserError(f"{place}: {source!r} has no output {port!r}. {remedy}")
        return Wire(source, port, text.startswith("last:"))

    def _signal(self, wire: Wire) -> Signal:
        return self.vertices[wire.source].ports[wire.port]

    def _clock(self, wires: tuple[Wire, ...]) -> dict[str, Any]:
        """A stateless vertex ticks with its fastest predicted input."""
        sources = [(self.vertices[wire.source], wire.last) for wire in wires]
        periods = [vertex.period for vertex, last in sources if not vertex.observed and not last]
        observed = all(vertex.observed for vertex, _ in sources)
        return {"wires": wires, "period": min(periods, default=1), "observed": observed}

    def _module(self, node: NodeSpec, wires: tuple[Wire, ...], period: int, **more: Any) -> Any:
        data = self.spec.data.options
        inputs = tuple(map(self._signal, wires))
        site = Site(
            inputs=inputs,
            context=data.context,
            horizon=data.horizon,
            period=period,
            size=self.size,
            **more,
        )
        try:
            module = node.choice.cls(node.choice.options, site)
        except UserError as error:
            ends = " and ".join(
                f"{'.'.join(filter(None, wire[:2]))} ({signal})"
                for wire, signal in zip(wires, inputs, strict=True)
            )
            raise UserError(
                f"{self.spec.place(node.name)} reads {ends}, but {node.choice.use!r} {error}. "
                "Change the wires or the options."
            ) from None
        self.modules[node.name] = module
        return module

    def _vertex(self, node: NodeSpec, **fields: Any) -> Vertex:
        module = self.modules[node.name]
        ports = dict(getattr(module, "ports", {}))
        ports[""] = list(ports.values())[-1] if ports else module.output
        place = self.spec.place(node.name)
        return Vertex(name=node.name, ports=ports, place=place, wiring=node.wiring, **fields)

    def _stateless(self, node: NodeSpec) -> Vertex:
        clock = self._clock(self._wires(node))
        self._module(node, clock["wires"], clock["period"], stream=self._target(node))
        return self._vertex(node, role="stateless", **clock)

    def _target(self, node: NodeSpec) -> Signal | None:
        target = getattr(node.wiring, "target", None)
        with at(self.spec.place(node.name, "target")):
            if not issubclass(node.choice.cls, Head):
                if target is None:
                    return None
                raise UserError(f"{node.choice.use!r} is a decoder stage, with no loss. Remove it.")
            if target is None:
                raise UserError(f"is missing. Set one of: {', '.join(self.streams)}.")
            if target not in self.streams:
                about = " ".join((self.spec.data.cls.__doc__ or "").split())
                without = (
                    f"--set head.{name}=false" for name in self.spec.heads_without(self.streams)
                )
                raise UserError(
                    f"the data has no stream {target!r}. {suggest(target, self.streams)}\n"
                    f"The data set {self.spec.data.use!r}: {about}\n"
                    f"To train without it, add {' '.join(without)}"
                )
        return self.streams[target]

    def _predictor(self, node: NodeSpec) -> Vertex:
        wires, period = self._wires(node), node.wiring.period
        if len(wires) != 1:
            place = self.spec.place(node.name, "from")
            raise UserError(f"{place}: a predictor reads one wire. Name one, or a sum 'a + b'.")
        latent = (
            self.visit(self.latents[node.name]).ports[""] if node.name in self.latents else None
        )
        module = self._module(node, wires, period, latent=latent)
        direct = isinstance(module, DirectPredictor)
        loops = node.wiring.feedback == "self" or node.wiring.bypass
        with at(self.spec.place(node.name)):
            if direct and (loops or period != 1):
                raise UserError(
                    f"{node.choice.use!r} forecasts many frames at once. "
                    'Remove `period`, `bypass` and feedback = "self".'
                )
            if loops and module.output.shape != (given := self._signal(wires[0])).shape:
                raise UserError(
                    f"its output ({module.output}) cannot stand in for its input ({given}). "
                    "Feed a head back instead."
                )
        role, block = ("direct", module.block) if direct else ("recurrent", None)
        return self._vertex(node, role=role, wires=wires, period=period, block=block)

    def _latent(self, node: NodeSpec) -> Vertex:
        driven = self.spec.nodes[node.wiring.drives]
        assert issubclass(driven.choice.cls, RecurrentPredictor)
        wires, period = self._wires(driven)[:1], driven.wiring.period
        if not self.vertices[wires[0].source].observed:
            raise UserError(
                f"{self.spec.place(node.name)}: its posterior needs the true input of "
                f"{driven.name!r}, which reads a forecast. Drive a predictor that reads an encoder."
            )
        place = self.spec.place(node.name, "parents")
        parents = [self.visit(self._named(p, "latent", place).name) for p in node.wiring.parents]
        module = self._module(
            node,
            wires,
            period,
            prepared=driven.choice.cls.prepared(driven.choice.options, self._signal(wires[0])),
            parents=tuple(parent.ports[""] for parent in parents),
        )
        if module.lookahead == "clip" and (parents or module.during_context == "posterior"):
            raise UserError(
                f"{self.spec.place(node.name)}: {node.choice.use!r} reads the whole clip, "
                "so it can "
                "have no parents, and cannot give z during the context. Remove `parents`."
            )
        return self._vertex(
            node,
            role="latent",
            wires=wires,
            period=period,
            lookahead=module.lookahead,
            during_context=module.during_context,
        )

    def topology(self) -> Topology:
        """What was built."""
        nodes = self.spec.nodes.values()
        heads = {n.name: n.wiring.target for n in nodes if issubclass(n.choice.cls, Head)}
        if not heads:
            raise UserError("the spec forecasts nothing. Add a [head.NAME] with a `target`.")
        feeds: dict[str, str] = {}
        for node in nodes:
            head = getattr(node.wiring, "feedback", None)
            if head in (None, "self"):
                continue
            with at(self.spec.place(node.name, "feedback")):
                if head not in heads:
                    raise UserError(f"no head is named {head!r}. {suggest(head, [*heads, 'self'])}")
                if self.vertices[head].period != 1:
                    raise UserError(f"{head!r} skips frames. Feed back a head with a period of 1.")
                if feeds.setdefault(heads[head], head) != head:
                    raise UserError(f"{feeds[heads[head]]!r} already replaces {heads[head]!r}")
        return Topology(self.vertices, self.spec.data.options.context, heads, self.latents, feeds)
