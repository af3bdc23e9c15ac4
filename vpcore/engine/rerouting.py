"""Speed up a graph's ordinary layers on a CPU, from outside, so that every plugin gains."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from vpcore.components import Latent, Predictor
from vpcore.engine import winograd
from vpcore.engine.detours import detour
from vpcore.engine.shared_kernels import Kernel, can_share
from vpcore.graph import Graph
from vpcore.layers import UpConv

CONVOLVES_WITH = {nn.Conv2d: "_conv_forward", UpConv: "unbiased"}
"""The method of a layer that takes an input and weights."""


@contextmanager
def rerouted(graph: Graph, dtype: torch.dtype) -> Iterator[None]:
    """Within it, each layer that has a faster route takes it. The weights must not change."""
    ours = []
    try:
        for node in graph.nodes.values():
            for layer in node.modules():
                for name, route in _routes(layer, dtype, isinstance(node, Predictor | Latent)):
                    # Another thread that forecasts with this model may have put its own there.
                    if vars(layer).setdefault(name, route) is route:
                        ours.append((layer, name))
        yield
    finally:
        for layer, name in ours:
            if isinstance(route := vars(layer).pop(name), Kernel):
                # The link's backward node holds the kernel, and Python cannot collect that cycle.
                route.link = None


def _routes(layer: Any, dtype: torch.dtype, ticks: bool) -> Iterator[tuple[str, Any]]:
    """A method of the layer and what replaces it, if there is a faster way."""
    if route := detour(layer):
        yield "forward", route
    elif ticks and can_share(layer, dtype):
        yield "forward", Kernel(layer, dtype)
    elif (name := CONVOLVES_WITH.get(type(layer))) and winograd.suits(layer, dtype):
        yield name, partial(winograd.convolve, layer, partial(getattr(type(layer), name), layer))
