"""The contract of encoders, predictors, heads, latent models and losses."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vpcore.components import Batch, DirectPredictor, Head, Loss, Node, RecurrentPredictor, State
from vpcore.errors import UserError
from vpcore.graph import Graph, Noise, Objective, build_graph
from vpcore.graph.summary import outline, summarise
from vpcore.graph.torch_noise import seeded
from vpcore.graph.units import crop
from vpcore.runs.tensors import load_weights, save_tensors
from vpcore.signals import Signal
from vpcore.spec import Spec
from vpcore.testing.harness import NODE, harness
from vpcore.testing.methods import Method, Outputs, forecast, methods_of, recurrent_inputs
from vpcore.testing.rules import (
    BATCH,
    STEPS,
    ContractError,
    options_of,
    random_clips,
    require,
    same,
)


def check_node(
    cls: type[Node],
    *inputs: Signal,
    options: Mapping[str, Any] | None = None,
    stream: Signal | None = None,
    latent: Signal | None = None,
    conditions: Sequence[Signal] = (),
) -> None:
    """Check an encoder, predictor, head, decoder stage, latent model or loss.

    It is built, sized, trained and sampled in a small graph, as the commands would do it. Declared
    shapes are true; gradients reach every weight; nothing leaks from the future; a sequence and its
    steps agree; no state is left between clips or shared among them; weights survive a save.

    Args:
        cls: The component.
        inputs: What it reads.
        options: Its keys, as a spec has them.
        stream: For a head, what it forecasts.
        latent: For a predictor, the sample that drives it.
        conditions: For a predictor, its further wires, each with its `role`.
    """
    settings = options_of(cls, options)
    spec, streams = harness(cls, settings, inputs, conditions, stream, latent)
    with seeded(1, torch.device("cpu")):
        with _in_a_graph("building"):
            graph, twin = (build_graph(spec, streams, seed=seed) for seed in (1, 2))
        node, wires = graph.nodes[NODE], graph.topology.vertices[NODE].wires
        padded = [graph.topology.vertices[wire.source].ports[""] for wire in wires]
        inputs, conditions = tuple(padded[: len(inputs)]), padded[len(inputs) :]
        methods = (
            [] if isinstance(node, Loss) else methods_of(node, settings, inputs, conditions, latent)
        )
        # Numbers that a node draws itself differ between one long call and several short ones.
        repeatable = NODE not in graph.topology.random
        for method in methods:
            _check_shapes(node.train(), method)
        with torch.no_grad():
            for method in methods:
                _check_causality(node.train(), method)
                _check_independence(node.eval(), method)
                if repeatable and method.causal:
                    _check_steps(node, method)
            if isinstance(node, DirectPredictor):
                _check_direct(node, methods[0], conditions, repeatable=repeatable)
            if isinstance(node, RecurrentPredictor) and repeatable:
                _check_skim(node, methods[0], latent)
            if isinstance(node, Head) and stream:
                _check_head(node, methods[0], stream)
            _check_saving(node, twin.nodes[NODE].eval(), methods)
        _check_training(spec, graph, methods)


@contextmanager
def _in_a_graph(doing: str) -> Iterator[None]:
    """Report the core's objections to a node as broken rules."""
    try:
        yield
    except UserError as error:
        rule = "shapes" if "declares" in str(error) else doing
        raise ContractError(f"{rule}: {error}") from error


def _agree(first: Outputs, second: Outputs, part: Any = ...) -> bool:
    return all(same(first[port][part], second[port][part]) for port in first)


def _perturbed(values: Tensor) -> Tensor:
    """Clearly other values, to see which outputs depend on them."""
    return 3 * values + 1


def _check_shapes(node: Node, method: Method) -> None:
    steps = (
        min(STEPS, getattr(node, "block", None) or STEPS) if method.name == "forecast" else STEPS
    )
    found = {port: tuple(x.shape) for port, x in method(node).items()}
    declared = {port: (BATCH, steps, *signal.shape) for port, signal in method.declared.items()}
    require(
        found == declared, f"shapes: {method.name} gives {found}, but the node declares {declared}"
    )


def _check_training(spec: Spec, graph: Graph, methods: Sequence[Method]) -> None:
    """What `vpcore build`, a training step and a forecast of several samples do."""
    node, length = graph.nodes[NODE], graph.window().length
    clip = {name: random_clips(signal, length) for name, signal in graph.streams.items()}
    noise = Noise.of(0, 0, range(BATCH))
    with _in_a_graph("training"):
        summarise(spec, outline(spec, graph.data_streams))
        loss, _ = Objective(graph.train(), spec)(Batch(clip), noise)
        require(loss.isfinite(), "training: the loss is not finite")
        # The graph leaves some outputs unread, such as an encoder's earlier ones.
        outputs = [x for method in methods for x in method(node).values()]
        torch.stack([loss, *((x * torch.rand_like(x)).sum() for x in outputs)]).sum().backward()
        with torch.no_grad():
            list(graph.eval().futures(clip, graph.request(), noise, 2, 2 * BATCH))
    for name, parameter in node.named_parameters():
        flows = parameter.grad is not None and parameter.grad.isfinite().all()
        require(
            flows or not parameter.requires_grad,
            f"gradients: {name} gets none, or one that is not finite",
        )


def _check_causality(node: Node, method: Method) -> None:
    if method.causal:
        changed = [torch.cat([x[:, :-1], _perturbed(x[:, -1:])], dim=1) for x in method.inputs]
        holds = _agree(method(node), method(node, changed), (slice(None), slice(-1)))
        require(holds, f"future: the last step's input changes earlier outputs of {method.name}")


def _check_independence(node: Node, method: Method) -> None:
    first = method(node)
    others = method(node, [torch.cat([x[:1], _perturbed(x[1:])]) for x in method.inputs])
    require(
        _agree(first, method(node)), f"state: {method.name} answers differently the second time"
    )
    require(_agree(first, others, 0), f"batch-mates: they change a clip's result of {method.name}")


def _check_steps(node: Node, method: Method) -> None:
    whole, state = method(node), None
    for step in range(STEPS):
        single, state = method.advance(node, [x[:, step : step + 1] for x in method.inputs], state)
        holds = all(same(single[port][:, 0], whole[port][:, step]) for port in whole)
        require(
            holds, f"steps: {method.name} gives step {step} differently alone and in a sequence"
        )


def _check_direct(
    node: DirectPredictor, method: Method, conditions: Sequence[Signal], *, repeatable: bool
) -> None:
    whole = method(node)[""]
    if repeatable:
        shorter = method._replace(function=lambda n, x, s, **noise: (forecast(n, x, 1, **noise), s))
        holds = same(shorter(node)[""], whole[:, :1])
        require(holds, "steps: a longer forecast must begin with a shorter one")
    changed = [x.clone() for x in method.inputs]
    for x, signal in zip(changed[1:], conditions, strict=False):
        if signal.role in ("action", "known"):
            x[:, STEPS + 1 :] += 1
    holds = same(method(node, changed)[""][:, 0], whole[:, 0])
    require(holds, "future: a later action or known input changes an earlier frame")


def _check_skim(node: RecurrentPredictor, method: Method, latent: Signal | None) -> None:
    keep = 2

    def skim(
        node: RecurrentPredictor, values: list[Tensor], state: State, **noise: Any
    ) -> tuple[Tensor, State]:
        x, z, conditions = recurrent_inputs(values, latent)
        return node.skim(x, z, state, keep, *conditions, **noise)

    holds = same(method._replace(function=skim)(node)[""], method(node)[""][:, -keep:])
    require(holds, "steps: skim must give the last outputs of advance")


def _check_head(node: Head, method: Method, stream: Signal) -> None:
    output, truth = crop(method(node)[""], stream).contiguous(), random_clips(stream)
    shapes = {tuple(y.shape[2:]) for y in (node.readout(output), node.expected(truth))}
    require(
        shapes == {node.result.shape},
        f"shapes: readout and expected give {shapes}, not {node.result}",
    )
    holds = all(y.shape == (BATCH, STEPS) and y.isfinite().all() for y in node.loss(output, truth))
    require(holds, "shapes: loss must give a finite value and weight for each clip and step")


def _check_saving(node: Node, twin: Node, methods: Sequence[Method]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights.safetensors")
        save_tensors(path, node.state_dict(), {})
        load_weights(twin, path)
    holds = all(_agree(method(node), method(twin)) for method in methods)
    require(
        holds, "saving: a copy with the saved weights answers differently. Register every tensor."
    )
