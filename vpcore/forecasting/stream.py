"""Forecast from frames that arrive one at a time."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from vpcore import media
from vpcore.components import Clip
from vpcore.errors import UserError
from vpcore.forecasting.forecast import Forecast
from vpcore.forecasting.forecaster import Forecaster
from vpcore.forecasting.inputs import Inputs, with_inputs
from vpcore.graph.demand import Task
from vpcore.graph.noise import FreshNoise
from vpcore.graph.plan import encoding_calls
from vpcore.graph.rollout import Outputs


class _Frame(NamedTuple):
    streams: dict[str, np.ndarray]
    """Each `[1, *shape]`."""
    encodings: dict[Task, Outputs]


class Stream:
    """Encodes each frame once, as it comes, and forecasts from the latest ones on request."""

    def __init__(self, forecaster: Forecaster) -> None:
        self._forecaster = forecaster
        self._calls = encoding_calls(forecaster.model.topology)
        if all(call.task.job == "read" for call in self._calls):
            self._calls = []  # without an encoder, frames are read faster all at once
        self._frames: deque[_Frame] = deque(maxlen=forecaster.span)
        self._count = 0

    @property
    def ready(self) -> bool:
        """Whether there are enough frames for a forecast."""
        return len(self._frames) == self._forecaster.span

    @torch.no_grad()
    def push(self, frame: Any) -> None:
        """Add the next frame or pose: one step of an array that `predict` would take.

        A model with several observed streams takes a dict, with a step of each.
        """
        forecaster = self._forecaster
        layout = forecaster.spec.data.options.layout
        observed = {name: x for name, x in forecaster.streams.items() if x.role == "observed"}
        steps = frame if isinstance(frame, dict) else {forecaster.input: frame}
        if steps.keys() != observed.keys():
            raise UserError(f"this model needs a dict with a step of each of {list(observed)}")
        time_first = layout and "T" + layout.replace("T", "")
        arrays = {}
        for name, signal in observed.items():
            step = media.arrange_clip(np.asanyarray(steps[name])[None], signal, time_first)
            arrays[name] = media.check_clip(step, signal)
            new = arrays[name]
            old = self._frames[-1].streams[name] if self._frames else new
            if (new.shape, new.dtype) != (old.shape, old.dtype):
                raise UserError(
                    f"this frame is {new.dtype} {new.shape[1:]}, and the one before was "
                    f"{old.dtype} {old.shape[1:]}. Start a new stream."
                )
        self._frames.append(_Frame(arrays, self._encode(arrays)))
        self._count += 1

    def _encode(self, arrays: dict[str, np.ndarray]) -> dict[Task, Outputs]:
        if not self._calls:
            return {}
        graph = self._forecaster.graph_for(Clip(arrays))
        # The frame is repeated, without a copy, to fill a context. Only time 0 is encoded.
        clip = {
            name: torch.from_numpy(x)
            .to(graph.device)
            .expand(1, graph.topology.context, *x.shape[1:])
            for name, x in arrays.items()
        }
        with self._forecaster.running():
            rollout = graph.rollout(clip, FreshNoise()).run(self._calls)
        return {call.task: rollout.outputs(call.task, 0) for call in self._calls}

    @torch.no_grad()
    def forecast(
        self,
        horizon: int | None = None,
        samples: int = 1,
        seed: int = 0,
        heads: Sequence[str] | None = None,
        inputs: Inputs | None = None,
    ) -> Forecast:
        """What `Forecaster.predict` gives for the frames pushed so far.

        The rows of `inputs` start at the first frame that was pushed.
        """
        forecaster, frames = self._forecaster, list(self._frames)
        data = forecaster.spec.data.options
        if not self.ready:
            raise UserError(
                f"a forecast needs {forecaster.span} frames, and there are {len(frames)}. "
                "Give more."
            )
        arrays = {
            name: np.concatenate([f.streams[name] for f in frames]) for name in frames[0].streams
        }
        clip, ahead = Clip(arrays, self._count - forecaster.span), forecaster.frames_ahead(horizon)
        clip = with_inputs(clip, inputs or {}, forecaster.streams, forecaster.spec, ahead)
        graph = forecaster.graph_for(clip)
        plan = graph.plan(graph.request(horizon, heads))
        with forecaster.running():
            rollout = forecaster.rollout(graph, plan, [clip], seed)
            for time, frame in enumerate(frames[:: data.stride], 1 - data.context):
                for task, outputs in frame.encodings.items():
                    rollout.store(task, [time], outputs)
            encoded = frames[0].encodings
            rollout.run(call for call in plan.calls[: plan.fork] if call.task not in encoded)
            return forecaster.forecast(graph, plan, rollout, clip, samples)
