"""What a graph is and costs, found by running it on the meta device, where nothing is allocated."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from vpcore.components import Batch
from vpcore.errors import UserError
from vpcore.graph.build import build_graph
from vpcore.graph.model import Graph
from vpcore.graph.noise import Noise
from vpcore.graph.objective import Objective
from vpcore.graph.plan import Call
from vpcore.graph.sizes import cropped_streams, resize_graph
from vpcore.graph.torch_noise import seeded
from vpcore.signals import Signal
from vpcore.spec import Spec
from vpcore.spec.schema import LatentWiring

_NEEDS_VALUES = (RuntimeError, TypeError, ValueError)
"""What a node raises on the meta device if it looks at a value, as `.item()` does."""


def outline(spec: Spec, streams: Mapping[str, Signal]) -> Graph:
    """The graph, checked for forecasting. If its nodes allow it, its weights have no storage."""
    try:
        with torch.device("meta"):
            graph = build_graph(spec, streams)
    except _NEEDS_VALUES:
        graph = build_graph(spec, streams)
    graph.plan(graph.request(spec.eval.horizon))
    return graph


def summarise(spec: Spec, graph: Graph) -> dict[str, Any]:
    """Nodes, shapes, clocks, parameters, and the FLOPs of one training clip's forward pass."""
    flops, activations = _training_costs(spec, graph)
    nodes = []
    for vertex in graph.topology.vertices.values():
        if node := spec.nodes.get(vertex.name):
            drives = node.wiring.drives if isinstance(node.wiring, LatentWiring) else None
            wires = getattr(spec.nodes[drives or node.name].wiring, "from_", ())
            nodes.append(
                {
                    "name": node.name,
                    "kind": node.kind,
                    "use": node.choice.use,
                    "from": list(wires[:1] if drives else wires),
                    "drives": drives,
                    "feedback": vertex.feedback,
                    "target": graph.topology.heads.get(node.name),
                    "shape": list(vertex.ports[""].shape) if vertex.ports else [],
                    "period": vertex.period if vertex.kind != "prior" or drives else 1,
                    "parameters": sum(p.numel() for p in graph.nodes[node.name].parameters()),
                    "flops": flops[node.name],
                }
            )
    return {
        "context": graph.topology.context,
        "horizon": graph.horizon,
        "streams": {name: str(signal) for name, signal in graph.streams.items()},
        "nodes": nodes,
        "parameters": sum(parameter.numel() for parameter in graph.parameters()),
        "flops": flops.total(),
        "activations": activations,
    }


def _training_costs(spec: Spec, graph: Graph) -> tuple[Counter[str], int]:
    if spec.data.options.crop:
        with torch.device(graph.device):
            graph = resize_graph(graph, spec, cropped_streams(spec, graph.data_streams))
    try:
        with seeded(0, torch.device("cpu")):
            return _costs(spec, graph)
    except _NEEDS_VALUES:
        if graph.device.type != "meta":
            raise
    return _costs(spec, build_graph(spec, graph.data_streams))


class _CostCounter(TorchDispatchMode):
    """Counts FLOPs, and the most bytes that the operations' results hold at one time.

    torch's own FLOP counter hooks every module, which breaks one that calls `autograd.grad`.
    """

    flops = live_bytes = peak_bytes = 0

    def __init__(self, parameters: Iterable[torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.known = weakref.WeakSet(parameter.untyped_storage() for parameter in parameters)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if formula := flop_registry.get(func.overloadpacket):
            self.flops += formula(*args, **(kwargs or {}), out_val=result)
        for x in result if isinstance(result, tuple | list) else [result]:
            if isinstance(x, torch.Tensor) and x.untyped_storage() not in self.known:
                storage = x.untyped_storage()
                self.known.add(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size: int) -> None:
        self.live_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)


def _costs(spec: Spec, graph: Graph) -> tuple[Counter[str], int]:
    """Of one training clip's forward pass: each node's FLOPs, and the most values held at once."""
    flops: Counter[str] = Counter()
    objective = Objective(graph.eval(), spec)
    batch = Batch(graph.blank_clip(1, graph.window().length))
    counter = _CostCounter(graph.parameters())
    with torch.enable_grad(), counter:

        def count(function: Callable[..., Any], call: Call, *arguments: Any) -> Any:
            before = counter.flops
            result = function(call, *arguments)
            flops[call.task.vertex] += counter.flops - before
            return result

        objective.invoke = count
        noise = Noise.of(0, 0, [0]).to(graph.device)
        loss, _ = objective(batch, noise, forcing=spec.train.teacher_forcing)
    if spec.train.frozen and not loss.requires_grad:
        raise UserError("no weight can learn from the loss. Take a node out of train.frozen.")
    return flops, counter.peak_bytes // 4
