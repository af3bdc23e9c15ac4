"""Each way of calling a node, in one form for all kinds."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vpcore import layers
from vpcore.components import DirectPredictor, Gaussian, Latent, Node, RecurrentPredictor, State
from vpcore.graph.rollout import laid_out_for
from vpcore.graph.torch_noise import seeded
from vpcore.signals import Signal
from vpcore.testing.rules import STEPS, random_clips

Outputs = dict[str, Tensor]


class Method(NamedTuple):
    """A method of a node, with random arguments for it."""

    name: str
    function: Callable[..., Any]
    """Of the node, the inputs, the state and the keyword `noise`. Returns outputs and a state."""
    inputs: list[Tensor]
    """Sequences, with the node's declared noise last."""
    declared: dict[str, Signal]
    """By port, the signals that the node says it gives."""
    causal: bool = True
    """Whether an output step may depend only on the input steps up to it."""
    noisy: bool = True
    """Whether it takes the node's declared noise."""

    def __call__(self, node: Node, inputs: Sequence[Tensor] | None = None) -> Outputs:
        return self.advance(node, inputs or self.inputs, None)[0]

    def advance(self, node: Node, inputs: Sequence[Tensor], state: State) -> tuple[Outputs, State]:
        """Call it with the same dropout every time, on inputs in the core's memory layout."""
        inputs = [laid_out_for(node, layers.stack_steps(x.unbind(1))) for x in inputs]
        keys = list(node.noise_signals) if self.noisy else []
        split = len(inputs) - len(keys)
        noise = {"noise": dict(zip(keys, inputs[split:], strict=True))} if keys else {}
        with seeded(0, torch.device("cpu")):
            output, state = self.function(node, inputs[:split], state, **noise)
        output = output._asdict() if isinstance(output, Gaussian) else output
        return (output if isinstance(output, dict) else {"": output}), state


def forecast(
    node: DirectPredictor, inputs: Sequence[Tensor], steps: int, **keywords: Any
) -> Tensor:
    """What a direct predictor makes of a context and its conditions."""
    noise = {name: {key: x[:, 0] for key, x in own.items()} for name, own in keywords.items()}
    conditions = [x[:, : STEPS + steps] for x in inputs[1:]]
    return node.forecast(node.encode_context(inputs[0], *conditions), steps, *conditions, **noise)


def recurrent_inputs(
    inputs: Sequence[Tensor], latent: Signal | None
) -> tuple[Tensor, Tensor | None, list[Tensor]]:
    """Split a recurrent predictor's inputs into `x`, the latent's sample `z`, and conditions."""
    x, *rest = inputs
    if latent is None:
        return x, None, rest
    z, *conditions = rest
    return x, z, conditions


def methods_of(
    node: Node,
    options: Any,
    inputs: Sequence[Signal],
    conditions: Sequence[Signal],
    latent: Signal | None,
) -> list[Method]:
    """The node's methods that a forecast calls. The first gives the node's output."""
    clips = [random_clips(signal) for signal in inputs]
    noise = [torch.randn_like(random_clips(signal)) for signal in node.noise_signals.values()]
    if isinstance(node, RecurrentPredictor):

        def advance(
            node: RecurrentPredictor, values: list[Tensor], state: State, **noise: Any
        ) -> tuple[Tensor, State]:
            x, z, rest = recurrent_inputs(values, latent)
            return node.advance(x, z, state, *rest, **noise)

        other_signals = [latent, *conditions] if latent else conditions
        others = [random_clips(signal) for signal in other_signals]
        prepared = {"": node.prepared(options, inputs[0])}
        return [
            Method("advance", advance, clips + others + noise, {"": node.output}),
            Method("prepare", lambda n, x, s: n.prepare(x[0], s), clips, prepared, noisy=False),
        ]
    if isinstance(node, DirectPredictor):

        def direct(
            node: DirectPredictor, x: list[Tensor], state: State, **noise: Any
        ) -> tuple[Tensor, None]:
            return forecast(node, x, min(STEPS, node.block or STEPS), **noise), None

        clips += [random_clips(s, STEPS if s.role == "observed" else 2 * STEPS) for s in conditions]
        return [Method("forecast", direct, clips + noise, {"": node.output}, causal=False)]
    if isinstance(node, Latent):
        declared = dict.fromkeys(Gaussian._fields, node.output)
        sees_whole_clip = node.lookahead == "clip"
        future = [random_clips(inputs[0], STEPS + 1 if sees_whole_clip else STEPS)]
        return [
            Method("prior", lambda n, x, s: n.prior(x[0], [], s), clips, declared, noisy=False),
            Method(
                "posterior",
                lambda n, x, s: n.posterior(x[0], [], s),
                future,
                declared,
                causal=not sees_whole_clip,
                noisy=False,
            ),
        ]
    declared = getattr(node, "ports", None) or {"": node.output}
    return [
        Method("forward", lambda n, x, s, **noise: (n(*x, **noise), None), clips + noise, declared)
    ]
