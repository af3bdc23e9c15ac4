"""Moving between `[batch, time, ...]` and what ordinary layers take.

Sequences lie in memory with time first and channels last. These helpers keep that order, in the
backward pass too, so that folding time into the batch or taking one step copies nothing.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn


def fold(x: Tensor) -> Tensor:
    """`[batch, time, ...]` to `[time * batch, ...]`."""
    x = x.transpose(0, 1).flatten(0, 1)
    if x.ndim == 4 and x.shape[1] == 1:
        # One channel is in either order, and convolutions go by its stride.
        return x.squeeze(1).unsqueeze(3).permute(0, 3, 1, 2)
    return x


def unfold(x: Tensor, steps: int) -> Tensor:
    """The inverse of `fold`."""
    return x.unflatten(0, (steps, -1)).transpose(0, 1)


def framewise(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a function of `[batch, ...]` to all steps at once."""
    return unfold(function(fold(x)), x.shape[1])


def steps_of(x: Tensor) -> Sequence[Tensor]:
    """Split a sequence into its steps, each `[batch, ...]`."""
    if x.shape[1] == 1:
        return [x.squeeze(1)]
    if x.ndim != 5:
        return x.transpose(0, 1).unbind()
    return [step.permute(0, 3, 1, 2) for step in x.permute(1, 0, 3, 4, 2).unbind()]


def stack_steps(steps: Sequence[Tensor]) -> Tensor:
    """The inverse of `steps_of`."""
    if len(steps) == 1:
        return steps[0].unsqueeze(1)
    if steps[0].ndim != 4:
        return torch.stack(list(steps)).transpose(0, 1)
    return torch.stack([step.permute(0, 2, 3, 1) for step in steps]).permute(1, 0, 4, 2, 3)


def join(*parts: Tensor | None) -> Tensor:
    """Put sequences side by side on the channel axis, in the first one's type; skip `None`."""
    first, *rest = [part for part in parts if part is not None]
    if not rest:
        return first
    same = [first, *(part.to(first.dtype) for part in rest)]
    if first.ndim != 5:
        return torch.cat(same, dim=2)
    return torch.cat([part.permute(1, 0, 3, 4, 2) for part in same], -1).permute(1, 0, 4, 2, 3)


def time_to_channels(x: Tensor) -> Tensor:
    """`[batch, time, channels, height, width]` to `[batch, time * channels, height, width]`."""
    return x.permute(0, 3, 4, 1, 2).flatten(3).permute(0, 3, 1, 2)


def channels_to_time(x: Tensor, steps: int) -> Tensor:
    """The inverse of `time_to_channels`."""
    return stack_steps(x.unflatten(1, (steps, -1)).unbind(1))


class StepBatchNorm(nn.BatchNorm2d):
    """Batch norm with statistics for each time step, so that no future frame reaches the past."""

    def forward(self, x: Tensor, steps: int = 1) -> Tensor:
        """Normalise `steps` folded time steps."""
        normalise = super().forward
        if not self.training or steps == 1:
            return normalise(x)
        return torch.cat([normalise(step) for step in x.chunk(steps)])
