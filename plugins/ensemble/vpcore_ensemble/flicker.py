"""A still background is never quite still: it has grain, and its light changes."""

import torch
from torch import Tensor, nn

from vpcore.layers import without_autocast
from vpcore_ensemble.foreground import CHANGE
from vpcore_ensemble.resampling import blur, count_to, enlarged

RECENT = 6
"""The most frames that are blended."""


class Flicker(nn.Module):
    """A random blend of recent frames for each step, so its grain is the footage's own."""

    def __init__(self, context: int, horizon: int) -> None:
        super().__init__()
        self.frames = min(RECENT, context)
        # Vectors, so that they are not decayed or orthogonalised as a layer's matrix is.
        self.preference = nn.Parameter(torch.zeros(horizon * self.frames))
        self.randomness = nn.Parameter(torch.full((horizon,), 0.1))

    def changes(self, pictures: Tensor, frames: Tensor) -> Tensor:
        """How recent `pictures` differ from the last, where that is only noise.

        `frames` is the same context at a size that can be smaller.
        """
        distances = (frames[:, -self.frames :] - frames[:, -1:]).square().mean(2, keepdim=True)
        largest = blur(distances, 1).amax(1, keepdim=True)
        is_still = (-(largest / CHANGE**2).square().clamp(max=30)).exp()
        changes = pictures[:, -self.frames :] - pictures[:, -1:]
        return enlarged(is_still, pictures.shape[-2:]) * changes

    def forward(self, changes: Tensor, noise: Tensor, steps: int) -> Tensor:
        """`[batch, steps, ...]`, from `[batch, frames, ...]` and `[batch, horizon, frames]`."""
        logits = self.preference.view(-1, self.frames) + self.randomness[:, None] * noise
        logits = 10 * logits + count_to(self.frames, noise)
        with without_autocast(changes):
            blend = logits[:, :steps].softmax(2) @ changes.flatten(2)
        return blend.unflatten(2, changes.shape[2:])
