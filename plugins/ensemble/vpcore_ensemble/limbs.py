"""How the parts of a body stray from its motion as a whole."""

import torch
from torch import Tensor, nn

from vpcore.layers import full_precision, small_init_conv
from vpcore_ensemble.motion import lucas_kanade
from vpcore_ensemble.resampling import count_to, local_means

WIDE, NARROW = ((8.0, 1.0), (24.0, 0.1)), ((3.0, 1.0), (9.0, 0.1))
"""Windows that see the motion of a body, and of a limb."""
LIMB_SIGMA = 1.5
"""Cells, over which a limb moves as one."""


def body_and_limb_velocities(frames: Tensor, valid: Tensor) -> Tensor:
    """`[batch, 6, *cells]`: of the body, of limbs, and of limbs three frames earlier."""
    return torch.cat(
        [
            lucas_kanade(frames[:, -3:], valid[:, -3:], WIDE, (8, 4, 4, 2, 2)),
            lucas_kanade(frames[:, -2:], valid[:, -2:], NARROW, (4, 4, 2, 2)),
            lucas_kanade(frames[:, -5:-3], valid[:, -5:-3], NARROW, (4, 4, 2, 2)),
        ],
        dim=1,
    )


class Limbs(nn.Module):
    """A limb keeps a learnt share of its own velocity, and gets a new one. It is never torn off."""

    def __init__(self, inputs: int, horizon: int, bend: float) -> None:
        super().__init__()
        self.out_proj, self.bend = small_init_conv(inputs, 3 * horizon), bend

    def forward(
        self, x: Tensor, velocities: Tensor, pace: Tensor, weight: Tensor, steps: int
    ) -> Tensor:
        """`[batch, layers, steps, 2, *cells]`, in pixels."""
        outputs = full_precision(self.out_proj(x)).contiguous().unflatten(1, (-1, 3))[:, :steps]
        new, gain = outputs.split([2, 1], dim=2)
        body, limb, _ = velocities[:, None].chunk(3, dim=2)
        fading = 0.6 ** count_to(steps, new)[:, None, None, None]
        strays = ((limb - body) * (fading + gain) + pace * new).cumsum(1)
        strays = self.bend * (strays / self.bend).tanh()
        return local_means(strays[:, None], weight, LIMB_SIGMA, x.shape[-2:])
