"""Forecast from whole clips."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
import psutil
import torch
from torch import Tensor

from vpcore import media
from vpcore.components import Clip
from vpcore.data.source import strided
from vpcore.devices import Hardware
from vpcore.errors import UserError, at, some
from vpcore.forecasting.forecast import Forecast
from vpcore.forecasting.inputs import Inputs, detailed_size, read_inputs
from vpcore.graph import Graph, Noise, units
from vpcore.graph.plan import Plan
from vpcore.graph.rollout import Rollout
from vpcore.graph.sizes import resized_streams, zoom_graph
from vpcore.runs import Run
from vpcore.runs.folder import differences
from vpcore.signals import Signal
from vpcore.spec import Spec

if TYPE_CHECKING:
    from vpcore.forecasting.stream import Stream

MAX_SAMPLES = 10_000
VALUES_AT_ONCE = 2**22
"""The values in all futures that are computed at once, unless `eval.batch_size` is set."""

_APPLIED = (
    *("encoder.", "predictor.", "latent.", "head.", "train.device"),
    *(f"eval.{key}" for key in ("weights", "precision", "batch_size", "longest_side")),
    *(f"data.{key}" for key in ("context", "horizon", "stride")),
)
"""The overrides that a forecast follows, beside those that its data set reads a clip by."""


class Forecaster:
    """A trained model. It needs the run folder, and not the data."""

    def __init__(self, run: Run, spec: Spec) -> None:
        _check_overrides(run.spec, spec)
        self.spec, data = spec, spec.data.options
        self.hardware = Hardware.choose(spec.train.device, spec.eval.precision)
        self._trained = self.model = run.trained_graph(spec)[0].to(self.hardware.device)
        """The graph, an ordinary `nn.Module`."""
        if data.size and data.size != run.spec.data.options.size:
            with at("data.size"):
                self.model = zoom_graph(self.model, spec, resized_streams(run.streams, data.size))
        self.streams = {name: self.model.data_streams[name] for name in self.model.topology.inputs}
        """What the model reads: the observed streams, then actions, known and static inputs."""
        if data.fps and data.fps != run.spec.data.options.fps:
            self.streams = {name: attrs.evolve(x, fps=data.fps) for name, x in self.streams.items()}
        self.input, self.signal = next(iter(self.streams.items()))
        self.span = (data.context - 1) * data.stride + 1
        """How many frames of a clip are needed."""
        self._resized = self.model  # `graph_for` keeps the graph of the latest other size here

    @torch.no_grad()
    def predict(
        self,
        clip: Any,
        horizon: int | None = None,
        samples: int = 1,
        seed: int = 0,
        heads: Sequence[str] | None = None,
        inputs: Inputs | None = None,
    ) -> Forecast:
        """Forecast from the end of a clip.

        Args:
            clip: A file or folder as the run's data has them, an xarray object, or an array in the
                run's layout without `N`. Its grid can have any size that the weights allow.
            horizon: Ticks to predict; by default as in training.
            samples: How many futures.
            seed: Decides the futures of a stochastic model.
            heads: The heads to run; by default all.
            inputs: Actions, known and static inputs that the clip does not hold, as arrays or
                files. Rows start at the clip's first frame, and reach as far as the forecast needs.
        """
        read = self._read(clip, inputs or {}, self.frames_ahead(horizon))
        graph = self.graph_for(read)
        plan = graph.plan(graph.request(horizon, heads))
        with self.running():
            shared = self.rollout(graph, plan, [read], seed).run(plan.calls[: plan.fork])
            return self.forecast(graph, plan, shared, read, samples)

    @torch.no_grad()
    def predict_batch(
        self,
        clips: Iterable[Any],
        horizon: int | None = None,
        samples: int = 1,
        seed: int = 0,
        heads: Sequence[str] | None = None,
        inputs: Inputs | None = None,
    ) -> dict[str, np.ndarray]:
        """For each head, what `predict` gives for each clip: `[clips, samples, steps, ...]`.

        The inputs have a first axis of clips too. All clips get the same noise, so that candidate
        actions are compared on the same futures.
        """
        clips, inputs, ahead = list(clips), inputs or {}, self.frames_ahead(horizon)
        if wrong := {name: len(x) for name, x in inputs.items() if len(x) != len(clips)}:
            raise UserError(
                f"there are {len(clips)} clips, but inputs for {wrong}. Give one for each."
            )
        read = []
        for index, clip in enumerate(clips):
            with at(f"clip {index}"):
                own = {name: values[index] for name, values in inputs.items()}
                read.append(self._read(clip, own, ahead))
        kinds = {(clip.streams[self.input].shape, clip.streams[self.input].dtype) for clip in read}
        if len(kinds) != 1:
            raise UserError(f"give clips of one size and type, not {some(kinds) or 'none'}")
        graph = self.graph_for(read[0])
        plan = graph.plan(graph.request(horizon, heads))
        arrays = _allocate(graph, plan, len(read), samples)
        size = self._max_batch(graph, plan)
        for start in range(0, len(read), size):
            with self.running():
                shared = self.rollout(graph, plan, read[start : start + size], seed)
                own = {head: x[start : start + size] for head, x in arrays.items()}
                self._fill(own, graph, plan, shared.run(plan.calls[: plan.fork]))
        return arrays

    def stream(self) -> "Stream":
        """A forecaster for frames that arrive one at a time."""
        from vpcore.forecasting.stream import Stream

        return Stream(self)

    def _read(self, clip: Any, inputs: Inputs, ahead: int) -> Clip:
        """Footage keeps its detail, up to `eval.longest_side`, if the model can use that."""
        streams, is_as_trained = self.streams, self.model is self._trained
        if is_as_trained and self.signal.is_picture and self.model.zooms:
            size = detailed_size(clip, self.signal, self.spec.eval.longest_side)
            streams = streams | {self.input: self.signal.resized(size)}
        return read_inputs(clip, inputs, streams, self.spec, ahead)

    def frames_ahead(self, horizon: int | None) -> int:
        """How many of the data's frames the slowest head looks ahead."""
        window = self.model.window(self.model.request(horizon).horizon)
        return (window.length - window.context) * self.spec.data.options.stride

    def graph_for(self, clip: Clip) -> Graph:
        """The model, at the size of this clip's grid."""
        size = clip.streams[self.input].shape[-2:]
        if not self.signal.is_map or size == self.signal.size:
            return self.model
        graph = self._resized
        if graph.streams[self.input].size != size:
            streams = resized_streams(self._trained.data_streams, (size[0], size[1]))
            graph = self._resized = zoom_graph(self._trained, self.spec, streams)
        return graph

    @contextmanager
    def running(self) -> Iterator[None]:
        """The context for running the model."""
        with self.hardware.selected(tune=False), self.hardware.autocast():
            yield

    def rollout(self, graph: Graph, plan: Plan, clips: Sequence[Clip], seed: int) -> Rollout:
        """A rollout over these clips that has not run anything yet."""
        if not 0 <= seed < 2**62:
            raise UserError(f"the seed must be 0 to 2**62, not {seed}")
        stride, tensors = self.spec.data.options.stride, {}
        for name, steps in graph.rows_needed(plan).items():
            signal = graph.data_streams[name]
            rows = steps * stride if signal.role == "action" else (steps - 1) * stride + 1
            values = np.stack([_checked(clip, name, signal, rows) for clip in clips])
            tensors[name] = strided(torch.from_numpy(values), signal, stride).to(graph.device)
        return graph.rollout(tensors, Noise.of(seed, 0, [0] * len(clips)).to(graph.device))

    def forecast(
        self, graph: Graph, plan: Plan, shared: Rollout, clip: Clip, samples: int
    ) -> Forecast:
        """Finish the rollout of one clip, which has run up to its plan's fork."""
        arrays, topology = _allocate(graph, plan, 1, samples), graph.topology
        white = self._fill(arrays, graph, plan, shared)
        stride = self.spec.data.options.stride
        times, context, results = {}, {}, graph.results
        for head, series in plan.outputs.items():
            times[head] = [time * stride for time in topology.times(head, len(series))]
            if (values := shared.clip.get(topology.heads[head])) is not None:
                past = range(topology.first_tick(head), 1, topology.vertices[head].period)
                steps = graph.expected(head, values, past)
                context[head] = _as_saved(steps, results[head], white)[0].cpu().numpy()
        arrays = {head: values[0] for head, values in arrays.items()}
        fps, plugins = clip.fps or self.signal.fps, self.spec.plugins
        return Forecast(arrays, times, results, fps, white, clip, context, plugins)

    def _fill(
        self, arrays: Mapping[str, np.ndarray], graph: Graph, plan: Plan, shared: Rollout
    ) -> float:
        """Write each sample into `[clips, samples, ...]`. Returns what white is in a picture."""
        assert isinstance(shared.noise, Noise)
        samples, results = next(iter(arrays.values())).shape[1], graph.results
        observed = next(iter(shared.clip))
        white = units.full_scale(shared.clip[observed], graph.streams[observed])
        futures = graph.branches(shared, plan, shared.noise, samples, self._max_batch(graph, plan))
        for index, future in enumerate(futures):
            for head, values in future.items():
                place = torch.from_numpy(arrays[head][:, index])
                place.copy_(_as_saved(values, results[head], white))
        return white

    def _max_batch(self, graph: Graph, plan: Plan) -> int:
        values = sum(len(plan.outputs[h]) * math.prod(graph.results[h].shape) for h in plan.outputs)
        budget = VALUES_AT_ONCE * (16 if graph.device.type == "cuda" else 1)
        return self.spec.eval.batch_size or max(1, min(256, budget // values))


def _check_overrides(trained: Spec, spec: Spec) -> None:
    read_by = tuple(f"data.{key}" for key in spec.data.cls.forecast_options)
    ignored = [key for key in differences(trained, spec) if not key.startswith(_APPLIED + read_by)]
    if ignored:
        raise UserError(
            f"--set {ignored[0]} has no effect on a forecast. Remove it; the horizon, the number "
            "of samples and the seed are arguments of their own."
        )


def _checked(clip: Clip, name: str, signal: Signal, rows: int) -> np.ndarray:
    values = clip.streams[name]
    if values.shape[1:] != signal.shape:
        raise UserError(f"{name!r} has steps of {values.shape[1:]}, but must have {signal.shape}")
    if len(values) < rows:
        raise UserError(
            f"this forecast needs {clip.skipped + rows} rows of {name!r}, counted from the clip's "
            f"first frame, and there are {clip.skipped + len(values)}. Give more, or look less far."
        )
    return media.check_clip(values[:rows], signal)


def _as_saved(values: Tensor, signal: Signal, white: float) -> Tensor:
    """Steps `[batch, time, ...]` with channels last, and pictures on the scale of the clip."""
    values = values * white if signal.is_picture else values
    return values.movedim(2, -1) if signal.is_map else values


def _allocate(graph: Graph, plan: Plan, clips: int, samples: int) -> dict[str, np.ndarray]:
    """Room for all results, or a message before any work is done."""
    if not 1 <= samples <= MAX_SAMPLES:
        raise UserError(f"the number of samples must be 1 to {MAX_SAMPLES:,}, not {samples}")
    layouts = {}
    for head, series in plan.outputs.items():
        signal = graph.results[head]
        step = (*signal.shape[1:], signal.channels) if signal.is_map else signal.shape
        dtype = np.dtype(np.float64 if signal.needs_float64 else np.float32)
        layouts[head] = (clips, samples, len(series), *step), dtype
    size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in layouts.values())
    with suppress(MemoryError):
        if size < 2**26 or size < psutil.virtual_memory().available:
            return {head: np.empty(*layout) for head, layout in layouts.items()}
    raise UserError(
        f"this forecast would take {size / 2**30:,.1f} GiB, which is more than is free. "
        "Ask for fewer samples, or a shorter horizon."
    )
