"""Build each node from its options and its inputs' signals."""

from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from torch import nn

from vpcore.components import (
    DirectPredictor,
    Head,
    Latent,
    Node,
    Predictor,
    Prior,
    RecurrentPredictor,
    Site,
)
from vpcore.errors import UserError, at
from vpcore.graph.links import find_drivers, find_feeds, find_node, find_target
from vpcore.graph.model import LONGEST_HORIZON, Graph, at_stride
from vpcore.graph.topology import Topology, Vertex, VertexKind, Wire
from vpcore.graph.torch_noise import seeded
from vpcore.graph.wiring import Wiring
from vpcore.signals import Signal
from vpcore.spec import NodeSpec, Spec
from vpcore.spec.schema import LatentWiring, PredictorWiring

N = TypeVar("N", bound=Node)


def build_graph(
    spec: Spec,
    streams: Mapping[str, Signal],
    *,
    seed: int | None = None,
    random: frozenset[str] | None = None,
    zoom: float = 1.0,
) -> Graph:
    """The model of a spec, with fresh weights, for data with these streams.

    Args:
        spec: The spec.
        streams: As the data set declares them.
        seed: Decides the weights; by default `train.seed`. torch's own seed is left as it was.
        random: The nodes that use torch's generators in a forecast. By default one finds them.
        zoom: For each node's `Site`.
    """
    data = spec.data.options
    with seeded(spec.train.seed if seed is None else seed, torch.device("cpu")):
        builder = _Builder(spec, at_stride(streams, data.stride), zoom)
        for name in spec.nodes:
            builder.visit(name)
        graph = Graph(
            builder.topology(),
            builder.modules,
            streams,
            data.horizon,
            data.stride,
            spec.train.frozen,
        )
        if spec.train.init_std:
            _initialise(graph, spec.train.init_std)
        if random is None:
            random = graph.find_random_nodes()
    graph.set_random_nodes(random)
    return graph


def _initialise(graph: Graph, std: float) -> None:
    """Weights that are not learnt stay as their node made them."""
    for layer in graph.modules():
        if not isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear | nn.BatchNorm2d):
            continue
        if layer.weight is not None and layer.weight.requires_grad:
            nn.init.normal_(layer.weight, 1.0 if isinstance(layer, nn.BatchNorm2d) else 0.0, std)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def _overrides(module: Node, base: type[Node], method: str) -> bool:
    return isinstance(module, base) and getattr(type(module), method) is not getattr(base, method)


class _Builder:
    def __init__(self, spec: Spec, streams: Mapping[str, Signal], zoom: float) -> None:
        self.spec, self.streams, self.zoom = spec, streams, zoom
        self.modules: dict[str, Node] = {}
        self.trail: list[str] = []
        self.drivers = find_drivers(spec)
        if clashes := spec.nodes.keys() & streams.keys():
            place = spec.place(min(clashes))
            raise UserError(f"{place}: the data has a stream of this name. Rename it.")
        self.wiring = Wiring(spec, streams, self.visit)
        self.vertices = self.wiring.vertices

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
            if isinstance(node.wiring, PredictorWiring):
                vertex = self._predictor(node, node.wiring)
            elif isinstance(node.wiring, LatentWiring):
                vertex = self._latent(node, node.wiring)
            else:
                vertex = self._stateless(node, node.wiring.from_)
            self.vertices[name] = vertex
            self.trail.pop()
        return self.vertices[name]

    def _module(
        self, node: NodeSpec, base: type[N], wires: tuple[Wire, ...], period: int, **more: Any
    ) -> N:
        place, data = self.spec.place(node.name), self.spec.data.options
        signals = tuple(map(self.wiring.signal, wires))
        size, stream = None, more.get("stream")
        if grid := self.wiring.grid(node.name, wires, place):
            size = grid.padded_size(stream.size) if stream and stream.size else grid.padded
        count = 1 if base is Predictor else len(signals)
        site = Site(
            inputs=signals[:count],
            conditions=signals[count:],
            context=data.context,
            horizon=data.horizon,
            period=period,
            size=size,
            zoom=self.zoom,
            **more,
        )
        try:
            module = node.choice.cls(node.choice.options, site)
            _check_size(module, site)
        except UserError as error:
            ends = " and ".join(
                f"{'.'.join(filter(None, wire[:2]))} ({signal})"
                for wire, signal in zip(wires, signals, strict=True)
            )
            raise UserError(
                f"{place} reads {ends or 'nothing'}, but {node.choice.use!r} {error}. "
                "Change the wires or the options."
            ) from None
        assert isinstance(module, base)
        self.modules[node.name] = module
        return module

    def _vertex(self, node: NodeSpec, kind: VertexKind, **fields: Any) -> Vertex:
        module = self.modules[node.name]
        ports = dict(getattr(module, "ports", {}))
        if kind != "loss":
            ports[""] = list(ports.values())[-1] if ports else module.output
        return Vertex(
            name=node.name,
            kind=kind,
            ports=ports,
            place=self.spec.place(node.name),
            noisy=bool(module.noise_signals),
            context_loss=getattr(node.wiring, "context_loss", False),
            **fields,
        )

    def _stateless(self, node: NodeSpec, texts: tuple[str, ...]) -> Vertex:
        wires = self.wiring.wires(node, texts)
        period, role = self.wiring.clock(wires)
        if role is None or node.kind == "loss":
            wires = self.wiring.ahead(wires, period)
        target = find_target(self.spec, node, self.streams)
        module = self._module(node, Node, wires, period, stream=target and self.streams[target])
        if node.kind == "loss":
            return self._vertex(node, "loss", wires=wires, period=period)
        truth = None
        if target and _overrides(module, Head, "training_forward"):
            truth = Wire(target, true=True, shift=period)
        return self._vertex(node, "stateless", wires=wires, period=period, role=role, target=truth)

    def _predictor(self, node: NodeSpec, keys: PredictorWiring) -> Vertex:
        wires = self.wiring.ahead(self.wiring.wires(node, keys.from_), keys.period)
        if len(wires) > 1 and not getattr(node.choice.cls, "takes_conditions", False):
            raise UserError(
                f"{self.spec.place(node.name, 'from')}: {node.choice.use!r} reads one wire. "
                "Name one, a sum 'a + b', or an encoder that reads them all."
            )
        latent = self.drivers.get(node.name)
        z = self.visit(latent).ports[""] if latent else None
        module = self._module(node, Predictor, wires, keys.period, latent=z)
        loops = keys.feedback == "self" or keys.bypass
        fields = {"wires": wires, "period": keys.period, "feedback": keys.feedback}
        with at(self.spec.place(node.name)):
            if not isinstance(module, DirectPredictor):
                if loops and module.output.shape != (given := self.wiring.signal(wires[0])).shape:
                    raise UserError(
                        f"its output ({module.output}) cannot stand in for its input ({given}). "
                        "Feed a head back instead."
                    )
                return self._vertex(node, "recurrent", bypass=keys.bypass, latent=latent, **fields)
            if loops or keys.period != 1:
                raise UserError(
                    f"{node.choice.use!r} forecasts many frames at once. "
                    'Remove `period`, `bypass` and feedback = "self".'
                )
            truth = None
            if _overrides(module, DirectPredictor, "training_forward"):
                if self.vertices[wires[0].source].role != "observed":
                    raise UserError(
                        f"{node.choice.use!r} learns from the true future of its input. "
                        "Let it read a stream or an encoder."
                    )
                truth = wires[0]._replace(last=False, true=True, shift=1)
        encodes = _overrides(module, DirectPredictor, "encode_context")
        return self._vertex(
            node, "direct", block=module.block, encodes=encodes, target=truth, **fields
        )

    def _latent(self, node: NodeSpec, keys: LatentWiring) -> Vertex:
        wires: tuple[Wire, ...] = ()
        period, prepared = 1, None
        if keys.drives:
            driven = self.spec.nodes[keys.drives]
            assert isinstance(driven.wiring, PredictorWiring)
            assert issubclass(driven.choice.cls, RecurrentPredictor)
            wires, period = self.wiring.wires(driven, driven.wiring.from_)[:1], driven.wiring.period
            prepared = driven.choice.cls.prepared(
                driven.choice.options, self.wiring.signal(wires[0])
            )
        if issubclass(node.choice.cls, Prior):
            if keys.parents:
                place = self.spec.place(node.name, "parents")
                raise UserError(f"{place}: {node.choice.use!r} reads nothing. Remove `parents`.")
            prior = self._module(node, Prior, wires, period)
            forever = 1000 * LONGEST_HORIZON
            return self._vertex(node, "prior", period=period if prior.per_tick else forever)
        if self.vertices[wires[0].source].role != "observed":
            raise UserError(
                f"{self.spec.place(node.name)}: its posterior needs the true input of "
                f"{keys.drives!r}, which reads a forecast. Drive a predictor that reads an encoder."
            )
        place = self.spec.place(node.name, "parents")
        parents = [
            self.visit(find_node(self.spec, name, "latent", place).name) for name in keys.parents
        ]
        samples = tuple(parent.ports[""] for parent in parents)
        module = self._module(node, Latent, wires, period, prepared=prepared, parents=samples)  # type: ignore[type-abstract]
        if module.lookahead == "clip" and (parents or module.during_context == "posterior"):
            raise UserError(
                f"{self.spec.place(node.name)}: {node.choice.use!r} reads the whole clip, so it "
                "can have no parents, and cannot give z during the context. Remove `parents`."
            )
        return self._vertex(
            node,
            "latent",
            wires=wires,
            period=period,
            drives=keys.drives,
            parents=keys.parents,
            lookahead=module.lookahead,
            during_context=module.during_context,
        )

    def topology(self) -> Topology:
        """What was built."""
        targets = {
            name: find_target(self.spec, node, self.streams)
            for name, node in self.spec.nodes.items()
        }
        heads = {name: target for name, target in targets.items() if target}
        if not heads:
            raise UserError("the spec forecasts nothing. Add a [head.NAME] with a `target`.")
        feeds = find_feeds(self.spec, self.vertices, heads)
        topology = Topology(self.vertices, self.spec.data.options.context, heads, feeds)
        if all(self.vertices[name].given for name in topology.inputs):
            raise UserError("the heads depend on no observed stream. Wire one to a predictor.")
        return topology


def _check_size(module: Node, site: Site) -> None:
    """The core cuts the padding off a head's map, and must cut off nothing else."""
    if site.stream is None or site.stream.size is None or not module.output.is_map:
        return
    if module.output.size not in (site.size, site.stream.size):
        raise UserError(f"gives maps of {module.output.size}, where its target needs {site.size}")
