"""The contract of encoders, predictors, heads and latent models."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vpcore.components import (
    DirectPredictor,
    Gaussian,
    Head,
    Latent,
    Node,
    RecurrentPredictor,
    Site,
    State,
)
from vpcore.graph.units import crop
from vpcore.runs.tensors import load_weights, save_tensors
from vpcore.signals import Signal
from vpcore.testing.rules import BATCH, STEPS, options_of, random_clips, require, same

Outputs = dict[str, Tensor]


class _Method(NamedTuple):
    """One way of calling a node, in one form for all kinds."""

    name: str
    call: Callable[[Any, Sequence[Tensor], State], tuple[Outputs, State]]
    inputs: list[Tensor]
    declared: dict[str, Signal]
    causal: bool = True

    def __call__(self, node: Node, inputs: Sequence[Tensor] | None = None) -> Outputs:
        torch.manual_seed(0)  # the same dropout in every call
        return self.call(node, inputs or self.inputs, None)[0]


def check_node(
    cls: type[Node],
    *inputs: Signal,
    options: Mapping[str, Any] | None = None,
    stream: Signal | None = None,
    latent: Signal | None = None,
) -> None:
    """Check an encoder, predictor, head, decoder stage or latent model.

    Declared shapes are true; gradients reach every weight; nothing leaks from the future; a
    sequence and its steps agree; no state is left between clips or shared among them; weights
    survive a save.

    Args:
        cls: The component.
        inputs: What it reads. Sides of frames must be multiples of what the node needs.
        options: Its keys, as a spec has them.
        stream: For a head, what it forecasts.
        latent: For a predictor, the sample that drives it.
    """
    size = (stream and stream.size) or inputs[0].size or (32, 32)
    site = Site(
        inputs=inputs,
        context=STEPS,
        horizon=STEPS,
        size=size,
        stream=stream,
        latent=latent,
        prepared=inputs[0],
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(1)
        node, twin = (cls(options_of(cls, options), site) for _ in range(2))
        methods = _methods(node, site, options_of(cls, options))
        for method in methods:
            _check_shapes(node.train(), method)
        _check_gradients(node, methods)
        with torch.no_grad():
            for method in methods:
                _check_causality(node.train(), method)
                _check_independence(node.eval(), method)
                _check_steps(node, method)
            _check_kind(node, site, methods[0])
            _check_saving(node, twin.eval(), methods)


def _methods(node: Any, site: Site, options: Any) -> list[_Method]:
    inputs = [random_clips(signal) for signal in site.inputs]

    def named(result: tuple[Any, State]) -> tuple[Outputs, State]:
        output, state = result
        output = output._asdict() if isinstance(output, Gaussian) else output
        return (output if isinstance(output, dict) else {"": output}), state

    if isinstance(node, RecurrentPredictor):
        z = [random_clips(site.latent)] if site.latent else []
        return [
            _Method(
                "advance",
                lambda n, x, s: named(n.advance(x[0], x[1] if z else None, s)),
                inputs + z,
                {"": node.output},
            ),
            _Method(
                "prepare",
                lambda n, x, s: named(n.prepare(x[0], s)),
                inputs,
                {"": node.prepared(options, site.input)},
            ),
        ]
    if isinstance(node, DirectPredictor):
        return [
            _Method(
                "forecast",
                lambda n, x, s: named((n.forecast(x[0], STEPS), s)),
                inputs,
                {"": node.output},
                False,
            )
        ]
    if isinstance(node, Latent):
        declared, whole = (
            dict.fromkeys(["mean", "log_variance"], node.output),
            node.lookahead == "clip",
        )
        future = [random_clips(site.input, STEPS + whole)]
        return [
            _Method("prior", lambda n, x, s: named(n.prior(x[0], [], s)), inputs, declared),
            _Method(
                "posterior",
                lambda n, x, s: named(n.posterior(x[0], [], s)),
                future,
                declared,
                not whole,
            ),
        ]
    declared = getattr(node, "ports", None) or {"": node.output}
    return [_Method("forward", lambda n, x, s: named((n(*x), None)), inputs, declared)]


def _agree(first: Outputs, second: Outputs, part: Any = ...) -> bool:
    return all(same(first[port][part], second[port][part]) for port in first)


def _check_shapes(node: Node, method: _Method) -> None:
    found = {port: tuple(x.shape) for port, x in method(node).items()}
    declared = {port: (BATCH, STEPS, *signal.shape) for port, signal in method.declared.items()}
    require(
        found == declared, f"shapes: {method.name} gives {found}, but the node declares {declared}"
    )


def _check_gradients(node: Node, methods: Sequence[_Method]) -> None:
    terms = [(x * torch.rand_like(x)).sum() for method in methods for x in method(node).values()]
    if (total := torch.stack(terms).sum()).requires_grad:
        total.backward()
    for name, parameter in node.named_parameters():
        flows = parameter.grad is not None and parameter.grad.isfinite().all()
        require(
            flows or not parameter.requires_grad,
            f"gradients: {name} gets none, or one that is not finite",
        )


def _check_causality(node: Node, method: _Method) -> None:
    if method.causal:
        changed = [torch.cat([x[:, :-1], 3 * x[:, -1:] + 1], dim=1) for x in method.inputs]
        holds = _agree(method(node), method(node, changed), (slice(None), slice(-1)))
        require(holds, f"future: the last step's input changes earlier outputs of {method.name}")


def _check_independence(node: Node, method: _Method) -> None:
    first = method(node)
    others = method(node, [torch.cat([x[:1], 3 * x[1:] + 1]) for x in method.inputs])
    require(
        _agree(first, method(node)), f"state: {method.name} answers differently the second time"
    )
    require(_agree(first, others, 0), f"batch-mates: they change a clip's result of {method.name}")


def _check_steps(node: Node, method: _Method) -> None:
    if not method.causal:
        return
    whole, state = method(node), None
    for step in range(STEPS):
        single, state = method.call(node, [x[:, step : step + 1] for x in method.inputs], state)
        holds = all(same(single[port][:, 0], whole[port][:, step]) for port in whole)
        require(
            holds, f"steps: {method.name} gives step {step} differently alone and in a sequence"
        )


def _check_kind(node: Node, site: Site, method: _Method) -> None:
    output, (x, *rest) = next(iter(method(node).values())), method.inputs
    if isinstance(node, DirectPredictor):
        require(
            same(node.forecast(x, 2), output[:, :2]),
            "steps: a longer forecast must begin with a shorter one",
        )
    if isinstance(node, RecurrentPredictor):
        kept = node.skim(x, rest[0] if rest else None, None, 2)[0]
        require(same(kept, output[:, -2:]), "steps: skim must give the last outputs of advance")
    if isinstance(node, Head) and site.stream:
        output, truth = crop(output, site.stream), random_clips(site.stream)
        shapes = {tuple(y.shape[2:]) for y in (node.readout(output), node.expected(truth))}
        require(
            shapes == {node.result.shape},
            f"shapes: readout and expected give {shapes}, not {node.result}",
        )
        holds = all(
            y.shape == (BATCH, STEPS) and y.isfinite().all() for y in node.loss(output, truth)
        )
        require(holds, "shapes: loss must give a finite value and weight for each clip and step")


def _check_saving(node: Node, twin: Node, methods: Sequence[_Method]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        save_tensors(path := Path(folder, "weights.safetensors"), node.state_dict(), {})
        load_weights(twin, path)
    holds = all(_agree(method(node), method(twin)) for method in methods)
    require(
        holds, "saving: a copy with the saved weights answers differently. Register every tensor."
    )
