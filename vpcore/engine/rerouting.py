"""Speed up a graph's ordinary layers on a CPU, from outside, so that every plugin gains."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from vpcore.components import Latent, Predictor
from vpcore.engine.detours import detour
from vpcore.engine.shared_kernels import Kernel, can_share
from vpcore.graph import Graph


@contextmanager
def rerouted(graph: Graph, dtype: torch.dtype) -> Iterator[None]:
    """Within it, each layer that has a faster route takes it. The weights must not change."""
    routes: dict[Any, Any] = {}
    for node in graph.nodes.values():
        ticks = isinstance(node, Predictor | Latent)
        for layer in node.modules():
            if route := detour(layer) or (ticks and can_share(layer) and Kernel(layer, dtype)):
                routes[layer] = route
    # Another thread may be forecasting with the same model, and have put its routes there.
    ours = [
        layer
        for layer, route in routes.items()
        if vars(layer).setdefault("forward", route) is route
    ]
    try:
        yield
    finally:
        for layer in ours:
            if isinstance(route := vars(layer).pop("forward"), Kernel):
                # The link's backward node holds the kernel, and Python cannot collect that cycle.
                route.link = None
