"""The smallest graph around one node, so that it is checked as the core builds and runs it."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import torch
from torch import Tensor, nn

from vpcore import components
from vpcore.components import DataOptions, Node, Score, Site, State, masked_mean
from vpcore.discovery import Plugins
from vpcore.signals import Signal, features
from vpcore.spec import Choice, Document, EvalOptions, NodeSpec, Spec, TrainOptions
from vpcore.spec.schema import (
    EncoderWiring,
    HeadWiring,
    LatentWiring,
    LossWiring,
    PredictorWiring,
    Wiring,
)
from vpcore.testing.rules import STEPS

NODE = "node"
"""The name of the node under test."""


class _Hold(components.RecurrentPredictor):
    """Passes its input on, moved by any latent."""

    takes_latent = True

    def __init__(self, options: object, site: Site) -> None:
        super().__init__()
        self.output = site.input

    def advance(self, x: Tensor, z: Tensor | None, state: State) -> tuple[Tensor, State]:
        shift = 0 if z is None else z.flatten(2).mean(2).reshape(*x.shape[:2], *[1] * (x.ndim - 2))
        return x + shift, None


class _Noise(components.Prior):
    def __init__(self, signal: Signal, site: Site) -> None:
        super().__init__()
        self.output, self.noise_signals = signal, {"": signal}

    def forward(self, noise: Mapping[str, Tensor]) -> Tensor:
        return noise[""]


class _Sink(components.Head):
    """Forecasts one number from all that it reads."""

    def __init__(self, options: object, site: Site) -> None:
        super().__init__()
        self.output = self.result = features(1)
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.gain * torch.stack([x.flatten(2).mean(2, True) for x in inputs]).sum(0)

    def loss(self, output: Tensor, truth: Tensor) -> Score:
        return masked_mean((output - truth).square())


def harness(
    cls: type[Node],
    options: Any,
    inputs: Sequence[Signal],
    conditions: Sequence[Signal],
    stream: Signal | None,
    latent: Signal | None,
) -> tuple[Spec, dict[str, Signal]]:
    """A spec in which the node is called `NODE`, and the streams of its data."""
    sizes = [signal.size for signal in (stream, *inputs[:1]) if signal and signal.size]
    size = sizes[0] if sizes else (32, 32)
    streams = {"frames": Signal(kind="image", shape=(1, *size)), "number": features(1)}
    nodes: dict[str, NodeSpec] = {}

    def add(kind: str, name: str, node: type[Node], wiring: Wiring, own: Any = None) -> None:
        nodes[name] = NodeSpec(kind, name, Choice(node.__name__, node, own), wiring)

    def hold(source: str) -> str:
        """Add a predictor that carries a stream on into the future, and return its name."""
        add("predictor", f"held_{source}", _Hold, PredictorWiring(from_=(source,), feedback="self"))
        return f"held_{source}"

    names = [f"input{index}" for index in range(len(inputs) + len(conditions))]
    for name, signal in zip(names, (*inputs, *conditions), strict=True):
        readable = signal.kind in ("image", "pose", "skeleton", "features")
        streams[name] = signal if readable else attrs.evolve(signal, kind="features")
    held_number = hold("number")
    sink_inputs: tuple[str, ...] = (NODE, held_number)
    if issubclass(cls, components.Predictor):
        wires = (f"last:{n}" if streams[n].role == "observed" else n for n in names)
        add("predictor", NODE, cls, PredictorWiring(from_=tuple(wires)), options)
        if latent:
            add("latent", "z", _Noise, LatentWiring(drives=NODE), latent)
    elif issubclass(cls, components.Latent | components.Prior):
        driven = hold(names[0]) if names else held_number
        sink_inputs = (driven,)
        add("latent", NODE, cls, LatentWiring(drives=driven), options)
    elif issubclass(cls, components.Loss):
        sink_inputs = (held_number,)
        add("loss", NODE, cls, LossWiring(from_=tuple(map(hold, names))), options)
    elif issubclass(cls, components.Stage):
        if stream:
            streams["target"] = stream
        wiring = HeadWiring(from_=tuple(map(hold, names)), target="target" if stream else None)
        add("head", NODE, cls, wiring, options)
    else:
        add("encoder", NODE, cls, EncoderWiring(from_=tuple(map(hold, names))), options)
    add("head", "sink", _Sink, HeadWiring(from_=sink_inputs, target="number"))
    data = Choice("harness", components.Dataset, DataOptions(context=STEPS, horizon=STEPS))  # type: ignore[type-abstract]
    optimizer = Choice("none", components.Optimizer, None)  # type: ignore[type-abstract]
    spec = Spec(
        data, nodes, {}, TrainOptions(), EvalOptions(), optimizer, {}, Document(), Plugins()
    )
    return spec, streams
