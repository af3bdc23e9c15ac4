"""`vpcore export`: a model as ONNX, for a fixed context, horizon and size, and any batch."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

import attrs
import torch
from torch import Tensor, nn

from vpcore.atomic import replacing
from vpcore.errors import UserError
from vpcore.forecasting import Forecaster
from vpcore.graph import Graph

TRACED_BATCH = 7
"""Any size above 1 will do, as torch takes a 1 to be fixed."""


@attrs.frozen
class _GivenNoise:
    values: Mapping[str, Tensor]
    ticks: Mapping[str, list[int]]

    def normal(self, node: str, ticks: Sequence[int], like: Tensor) -> Tensor:
        return torch.stack(
            [self.values[node][:, self.ticks[node].index(tick)] for tick in ticks], dim=1
        )


class _Exported(nn.Module):
    """The graph, with frames channels-last and the noise as inputs."""

    def __init__(self, graph: Graph, horizon: int | None) -> None:
        super().__init__()
        self.model, self.horizon = graph, horizon
        plan = graph.plan(graph.request(horizon))
        draws = {latent: plan.ticks("draw", latent) for latent in graph.topology.latents.values()}
        self.draws = {latent: ticks for latent, ticks in draws.items() if ticks}

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        context, *noise = inputs
        given = _GivenNoise(dict(zip(self.draws, noise, strict=True)), self.draws)
        outputs = self.model(
            context.movedim(-1, 2) if context.ndim == 5 else context, self.horizon, noise=given
        )
        return tuple((x.movedim(2, -1) if x.ndim == 5 else x).float() for x in outputs.values())


def export_onnx(
    forecaster: Forecaster, path: Path, horizon: int | None
) -> dict[str, dict[str, list[int | str]]]:
    """Write the file, and return the shapes of its inputs and outputs."""
    if path.suffix.lower() != ".onnx":
        raise UserError(f"-o {path}: the name must end in .onnx")
    if not find_spec("onnxscript"):
        raise UserError("export needs two more packages: pip install onnx onnxscript")
    graph, signal = forecaster.model.cpu(), forecaster.signal
    model = _Exported(graph, horizon).eval()
    step = (*signal.shape[1:], signal.channels) if signal.is_map else signal.shape
    inputs = {"context": torch.zeros(TRACED_BATCH, graph.topology.context, *step)}
    for latent, ticks in model.draws.items():
        inputs[f"noise_{latent}"] = torch.zeros(
            TRACED_BATCH, len(ticks), *graph.nodes[latent].output.shape
        )
    with torch.no_grad():
        outputs = dict(zip(graph.topology.heads, model(*inputs.values()), strict=True))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            model,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=(tuple({0: "batch"} for _ in inputs),),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    with replacing(path) as draft:
        program.save(draft, external_data=False)
    sides = {"inputs": inputs, "outputs": outputs}
    return {
        side: {name: ["batch", *x.shape[1:]] for name, x in found.items()}
        for side, found in sides.items()
    }
