"""What a graph is and costs, found by running it on the meta device, where nothing is allocated."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from vpcore.graph.build import build_graph
from vpcore.graph.model import Graph
from vpcore.graph.noise import FreshNoise
from vpcore.graph.objective import Objective
from vpcore.graph.plan import Call
from vpcore.signals import Signal
from vpcore.spec import Spec


def outline(spec: Spec, streams: Mapping[str, Signal]) -> Graph:
    """The graph without storage for its weights, checked for training and for forecasting."""
    with torch.device("meta"):
        graph = build_graph(spec, streams)
    graph.plan(graph.request(spec.eval.horizon))
    return graph


def summarise(spec: Spec, graph: Graph) -> dict[str, Any]:
    """Nodes, shapes, clocks, parameters, and the FLOPs of one training clip's forward pass."""
    flops, activations = _costs(spec, graph)
    nodes = []
    for vertex in graph.topology.vertices.values():
        if node := spec.nodes.get(vertex.name):
            drives = getattr(node.wiring, "drives", None)
            nodes.append(
                {
                    "name": node.name,
                    "kind": node.kind,
                    "use": node.choice.use,
                    "from": list(spec.nodes[drives or node.name].wiring.from_),
                    "drives": drives,
                    "feedback": getattr(node.wiring, "feedback", None),
                    "target": graph.topology.heads.get(node.name),
                    "shape": list(vertex.ports[""].shape),
                    "period": vertex.period,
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


def _costs(spec: Spec, graph: Graph) -> tuple[Counter[str], int]:
    """Of one training clip: each node's FLOPs, and how many values the backward pass needs."""
    length = graph.window().length
    clip = {
        name: torch.empty(1, length, *graph.streams[name].shape, device="meta")
        for name in graph.topology.inputs
    }
    flops: Counter[str] = Counter()
    saved = set()

    def note(x: torch.Tensor) -> torch.Tensor:
        saved.add(x.untyped_storage())
        return x

    hooks = torch.autograd.graph.saved_tensors_hooks(note, lambda x: x)
    with torch.enable_grad(), hooks, FlopCounterMode(display=False) as counter:

        def count(function: Callable[..., Any], call: Call, *arguments: Any) -> Any:
            before = counter.get_total_flops()
            result = function(call, *arguments)
            flops[call.task.vertex] += counter.get_total_flops() - before
            return result

        plan = graph.plan(Objective(graph, spec).request(spec.train.teacher_forcing))
        graph.eval().rollout(clip, FreshNoise(), invoke=count).run(plan.calls)
    saved -= {parameter.untyped_storage() for parameter in graph.parameters()}
    return flops, sum(storage.nbytes() for storage in saved) // 4
