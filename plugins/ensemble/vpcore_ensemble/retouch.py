"""What moving pixels cannot do: changes of light, and things that appear or vanish."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from vpcore.layers import small_init_conv
from vpcore_ensemble.network import channels_last
from vpcore_ensemble.resampling import resize, warp

CARRIED = 8
"""Features that travel with the foreground."""


class Retouch(nn.Module):
    """Two small convolutions for each step, which see where the foreground has arrived."""

    def __init__(self, inputs: int, width: int, horizon: int) -> None:
        super().__init__()
        self.to_carried = nn.Conv2d(inputs, CARRIED, 1)
        self.from_carried = nn.Conv2d(CARRIED + 1, width, 1)
        self.of_step = nn.Parameter(torch.zeros(horizon * width))
        self.mix = nn.Conv2d(width, width, 3, padding=1)
        self.out_proj = small_init_conv(width, 4, kernel=3)

    def forward(self, features: Tensor, flows: Tensor, size: Sequence[int]) -> Tensor:
        """Brightness to add, `[batch, steps, 1, *size]`. A learnt colour would tint other scenes.

        `features` are of the last frame, and `flows` are `per_side`.
        """
        batch, steps = flows.shape[:2]
        # The channel of ones shows what has come from outside the frame.
        carried = functional.pad(self.to_carried(features), (0, 0, 0, 0, 0, 1), value=1)
        x = self.from_carried(channels_last(warp(carried, flows, "zeros").flatten(0, 1)))
        of_step = self.of_step.view(-1, x.shape[1], 1, 1)[:steps].to(x.dtype)
        x = x.unflatten(0, (batch, steps)) + of_step
        x = channels_last(x.flatten(0, 1))
        x = self.out_proj(x + functional.silu(self.mix(functional.silu(x))))
        x = functional.pixel_shuffle(x, 2).contiguous().unflatten(0, (batch, steps))
        # This blur removes the checkerboard that the shuffle could paint.
        return resize(0.3 * x, size, 0.8)
