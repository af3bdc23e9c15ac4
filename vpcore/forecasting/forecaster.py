"""Forecast from a whole clip, or from frames that arrive one at a time."""

from collections import deque
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from vpcore import media
from vpcore.devices import Hardware
from vpcore.errors import UserError
from vpcore.forecasting.forecast import Forecast
from vpcore.graph import Noise, units
from vpcore.graph.demand import Task
from vpcore.graph.plan import Plan, encoding_calls
from vpcore.graph.rollout import Outputs, Rollout
from vpcore.runs import Run
from vpcore.spec import Spec

MOST_SAMPLES = 10_000


class Forecaster:
    """A trained model. It needs the run folder, and not the data."""

    def __init__(self, run: Run, spec: Spec) -> None:
        self.spec = spec
        self.hardware = Hardware.choose(spec.train.device, spec.eval.precision)
        self.model = run.trained_graph(spec)[0].to(self.hardware.device)
        """The graph, an ordinary `nn.Module`."""
        if len(self.model.topology.inputs) != 1:
            raise UserError(
                "this model reads several streams. Call its `.model` with a dict of them."
            )
        (self.input,) = self.model.topology.inputs
        self.signal = self.model.streams[self.input]
        self.span = (spec.data.options.context - 1) * spec.data.options.stride + 1
        """How many frames of a clip are needed."""

    @torch.no_grad()
    def predict(
        self,
        clip: ArrayLike | str | PathLike[str],
        horizon: int | None = None,
        samples: int = 1,
        seed: int = 0,
        heads: Sequence[str] | None = None,
    ) -> Forecast:
        """Forecast from the end of a clip.

        Args:
            clip: A video, image folder, BVH or array file, or an array in the run's layout
                without `N`.
            horizon: Ticks to predict; by default as in training.
            samples: How many futures.
            seed: Decides the futures of a stochastic model.
            heads: The heads to run; by default all.
        """
        data = self.spec.data
        if isinstance(clip, str | PathLike):
            values = data.cls.read_clip(Path(clip), self.signal, data.options, self.span)
        else:
            values = media.arrange_clip(np.asarray(clip), self.signal, data.options.layout)
        self._need(len(values))
        context = self._tensor(values[-self.span :: data.options.stride])
        plan = self.model.plan(self.model.request(horizon, heads))
        with self.hardware.autocast():
            rollout = self.model.rollout({self.input: context}, self._noise(seed))
            return self._finish(rollout.run(plan.calls[: plan.fork]), plan, samples, seed)

    def stream(self) -> "Stream":
        """A forecaster for frames that arrive one at a time."""
        return Stream(self)

    def _need(self, frames: int) -> None:
        if frames < self.span:
            raise UserError(
                f"a forecast needs {self.span} frames, and there are {frames}. Give more."
            )

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(media.check_clip(values, self.signal))[None].to(
            self.hardware.device
        )

    def _noise(self, seed: int) -> Noise:
        if not 0 <= seed < 2**62:
            raise UserError(f"the seed must be 0 to 2**62, not {seed}")
        return Noise.of(seed, 0, [0]).to(self.hardware.device)

    def _finish(self, shared: Rollout, plan: Plan, samples: int, seed: int) -> Forecast:
        if not 1 <= samples <= MOST_SAMPLES:
            raise UserError(f"the number of samples must be 1 to {MOST_SAMPLES:,}, not {samples}")
        most, results = self.spec.eval.batch_size, self.model.results
        futures = list(self.model.branches(shared, plan, self._noise(seed), samples, most))
        white = units.full_scale(shared.clip[self.input], self.signal)
        arrays, times = {}, {}
        for head, series in plan.outputs.items():
            values = torch.cat([future[head] for future in futures]).float()
            values = values * white if results[head].is_picture else values
            values = values.movedim(2, -1) if results[head].is_map else values
            arrays[head] = values.contiguous().cpu().numpy()
            times[head] = list(self.model.topology.times(head, len(series)))
        fps = self.signal.fps and self.signal.fps / self.spec.data.options.stride
        return Forecast(arrays, times, results, fps, white)


class Stream:
    """Encodes each frame once, as it comes, and forecasts from the latest ones on request."""

    def __init__(self, forecaster: Forecaster) -> None:
        self._forecaster = forecaster
        self._calls = encoding_calls(forecaster.model.topology)
        self._encodings: deque[dict[Task, Outputs]] = deque(maxlen=forecaster.span)
        self._latest: dict[str, torch.Tensor] = {}

    @property
    def ready(self) -> bool:
        """Whether there are enough frames for a forecast."""
        return len(self._encodings) == self._forecaster.span

    @torch.no_grad()
    def push(self, frame: ArrayLike) -> None:
        """Add the next frame or pose: one step of an array that `predict` would take."""
        owner = self._forecaster
        layout = owner.spec.data.options.layout
        time_first = layout and "T" + layout.replace("T", "")
        step = owner._tensor(media.arrange_clip(np.asarray(frame)[None], owner.signal, time_first))
        self._latest = {owner.input: step.expand(1, owner.model.topology.context, *step.shape[2:])}
        with owner.hardware.autocast():
            rollout = owner.model.rollout(self._latest, owner._noise(0)).run(self._calls)
        self._encodings.append({call.task: rollout.outputs(call.task, 0) for call in self._calls})

    @torch.no_grad()
    def forecast(
        self,
        horizon: int | None = None,
        samples: int = 1,
        seed: int = 0,
        heads: Sequence[str] | None = None,
    ) -> Forecast:
        """What `Forecaster.predict` gives for the frames pushed so far."""
        owner = self._forecaster
        owner._need(len(self._encodings))
        plan = owner.model.plan(owner.model.request(horizon, heads))
        rollout = owner.model.rollout(self._latest, owner._noise(seed))
        context = list(self._encodings)[:: owner.spec.data.options.stride]
        for time, encodings in enumerate(context, 1 - len(context)):
            for task, outputs in encodings.items():
                rollout.store(task, [time], outputs)
        with owner.hardware.autocast():
            rollout.run(call for call in plan.calls[: plan.fork] if call.task not in context[0])
            return owner._finish(rollout, plan, samples, seed)
