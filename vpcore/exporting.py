"""`vpcore export`: a model as ONNX, for a fixed context, horizon and size, and any batch."""

import copy
import logging
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from vpcore.errors import UserError
from vpcore.forecasting import Forecaster
from vpcore.graph import Graph
from vpcore.runs.outputs import check_output, output

TRACED_BATCH = 7
"""Any size above 1 will do, as torch takes a 1 to be fixed."""


class _NoiseInputs:
    """Records which noise a forecast asks for, and then serves it from given tensors."""

    def __init__(self) -> None:
        self.ticks: dict[str, list[int]] = defaultdict(list)
        self.shapes: dict[str, torch.Size] = {}
        self.values: Mapping[str, Tensor] = {}

    def normal(self, node: str, ticks: Sequence[int], like: Tensor) -> Tensor:
        if not self.values:
            self.ticks[node] = sorted({*self.ticks[node], *ticks})
            self.shapes[node] = like.shape[2:]
            return torch.zeros_like(like)
        steps = [self.values[node][:, self.ticks[node].index(tick)] for tick in ticks]
        return torch.stack(steps, dim=1)


class _Exported(nn.Module):
    """The graph, with maps channels-last and the noise as inputs."""

    def __init__(self, graph: Graph, horizon: int | None) -> None:
        super().__init__()
        self.model, self.horizon, self.noise = graph, horizon, _NoiseInputs()
        self.streams = graph.topology.inputs

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        streams, noise = inputs[: len(self.streams)], inputs[len(self.streams) :]
        clip = {
            name: x.movedim(-1, 2) if x.ndim == 5 else x
            for name, x in zip(self.streams, streams, strict=True)
        }
        source = copy.copy(self.noise)
        source.values = dict(zip(self.noise.ticks, noise, strict=False))
        outputs = self.model(clip, self.horizon, noise=source)
        moved = (x.movedim(2, -1) if x.ndim == 5 else x for x in outputs.values())
        return tuple(x if x.dtype == torch.float64 else x.float() for x in moved)

    def example_inputs(self) -> dict[str, Tensor]:
        """Zeros for each input of the file, by its name."""
        graph, inputs = self.model, {}
        rows = graph.rows_needed(graph.plan(graph.request(self.horizon)))
        for name in self.streams:
            signal = graph.streams[name]
            step = (*signal.shape[1:], signal.channels) if signal.is_map else signal.shape
            dtype = torch.float64 if signal.needs_float64 else torch.float32
            key = "context" if name == self.streams[0] else name
            inputs[key] = torch.zeros(TRACED_BATCH, rows[name], *step, dtype=dtype)
        self(*inputs.values())
        for node, ticks in self.noise.ticks.items():
            inputs[f"noise_{node}"] = torch.zeros(
                TRACED_BATCH, len(ticks), *self.noise.shapes[node]
            )
        return inputs


def export_onnx(
    forecaster: Forecaster, path: Path, horizon: int | None
) -> dict[str, dict[str, list[int | str]]]:
    """Write the file, and return the shapes of its inputs and outputs."""
    if path.suffix.lower() != ".onnx":
        raise UserError(f"-o {path}: the name must end in .onnx")
    if not find_spec("onnxscript"):
        raise UserError("export needs two more packages: pip install onnx onnxscript")
    check_output(path, "model")
    graph = forecaster.model.cpu()
    model = _Exported(graph, horizon).eval()
    with torch.no_grad():
        inputs = model.example_inputs()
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
    with output(path, "model") as draft:
        program.save(draft, external_data=False)
    sides = {"inputs": inputs, "outputs": outputs}
    return {
        side: {name: ["batch", *x.shape[1:]] for name, x in found.items()}
        for side, found in sides.items()
    }
