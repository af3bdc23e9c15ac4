"""Plain extrapolation: the last frame, carried along the motion that the context shows."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from vpcore.components import Task
from vpcore_references.flow import estimate_flow, sample
from vpcore_references.persistence import FromContext

MIN_SIDE = 16
FRAMES = 4
"""The motion is that of up to this many last frames."""


class Advection(FromContext):
    """The last frame, moved along a steady Lucas-Kanade flow by backward trajectories.

    Each variable has its own flow. One with a floor, such as rain, has that value where it is
    missing and where it flows in; any other repeats its border. Colour video is left out.
    """

    order = 30

    @classmethod
    def applies(cls, task: Task) -> bool:
        signal = task.signal
        if signal.kind != "image" or (signal.is_picture and signal.channels > 1):
            return False
        return len(task.context) > 1 and min(signal.shape[1:]) >= MIN_SIDE

    def forecast(
        self, context: Tensor, phases: Tensor | None, learnt: Mapping[str, Tensor]
    ) -> list[Tensor]:
        signal, recent = self.task.signal, context[:, -FRAMES:]
        last = self.filled(context[:, -1:], context, learnt)
        channels = []
        for index in range(signal.channels):
            frames, start = recent[:, :, index], last[:, :, index]
            floor = self._floor(index)
            if floor is not None:
                start = torch.where(frames[:, -1:].isnan(), floor, start)
            channels.append(self._extrapolated(start, estimate_flow(frames, floor), floor))
        return [torch.stack(channels, dim=2)]

    def _floor(self, channel: int) -> float | None:
        """The variable's floor, if its values go down to it."""
        if not self.task.signal.variables:
            return None
        variable = self.task.signal.variables[channel]
        low, high = variable.range
        if variable.floor is None or low - variable.floor > 0.01 * (high - low):
            return None
        return variable.floor

    def _extrapolated(self, start: Tensor, flow: Tensor, floor: float | None) -> Tensor:
        """`[batch, time, height, width]`, from one frame and its flow in pixels a context step."""
        spacing = self.task.context[-1] - self.task.context[-2]
        wanted = [time // spacing for time in self.task.times]
        size = start.shape[-2:]
        origin = torch.zeros_like(flow)  # the offset from each cell to where its parcel started
        steps = []
        for step in range(1, wanted[-1] + 1):
            # The midpoint rule, for where the parcel was one step earlier.
            midpoint = origin - sample(flow, origin, size=size) / 2
            origin = origin - sample(flow, midpoint, size=size)
            if step in wanted:
                shift = functional.interpolate(origin, size, mode="bilinear").to(start.dtype)
                if floor is None:
                    steps.append(sample(start, shift))
                else:
                    steps.append(sample(start - floor, shift, padding="zeros") + floor)
        return torch.cat(steps, dim=1)
