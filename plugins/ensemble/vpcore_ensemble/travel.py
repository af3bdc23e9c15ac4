"""Where a layer goes as a whole."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vpcore.layers import full_precision
from vpcore_ensemble.motion import CELL
from vpcore_ensemble.resampling import count_to, local_means, reduced, shrink
from vpcore_ensemble.tracking import HISTORY, Tracks

BLOCK = 16
"""Travel is forecast for blocks of this many pixels a side."""
BODY_SIGMA = 4.0
"""Cells, over which a body moves as one."""
PIXELS_A_UNIT = 3.0
"""Speeds are given to the network in this unit, so that they are near 1."""
EDGE_RANGE = 64.0
"""Pixels, beyond which an edge of the frame is simply far."""


class Course(NamedTuple):
    """How each layer has moved so far. Each is `[batch, layers, rows, columns, ...]` of blocks."""

    features: Tensor
    pace: Tensor
    """From 0 for a calm place to 1 for a lively one."""
    moves: Tensor
    """`[..., 2, HISTORY]`: across and down, along the layer's track."""
    velocities: Tensor
    """`[..., 2, 3]`, from Lucas-Kanade."""
    margins: Tensor
    """`[..., 2, 2]`: pixels from the layer's centre to the left and right, top and bottom."""


def describe_course(
    tracks: Tracks, mass: Tensor, weight: Tensor, features: Tensor, velocities: Tensor
) -> Course:
    """Take means over each layer around each block. `mass` is by pixel, and the rest by cell."""
    blocks = reduced(mass.shape[-2:], BLOCK)

    def pooled(maps: Tensor) -> Tensor:
        return local_means(maps, weight, BODY_SIGMA, blocks).movedim(2, -1)

    def everywhere(values: Tensor) -> Tensor:
        return values[:, :, None, None].expand(-1, -1, *blocks, -1, -1)

    masses = tracks.masks * mass[:, None]
    rigidity = pooled(shrink(masses * tracks.matches, CELL) / (shrink(masses, CELL) + 1e-5))
    limb_speed = pooled(velocities[:, None, 2:].square().mean(2, keepdim=True))
    pace = (1.5 * (limb_speed.detach() + 1e-4).sqrt()).tanh()
    seen = pooled(full_precision(features)[:, None])
    return Course(
        features=torch.cat([seen, pace.log() / 2, 4 * rigidity - 3], dim=-1),
        pace=pace,
        moves=everywhere(tracks.moves.transpose(2, 3)),
        velocities=pooled(velocities[:, None]).unflatten(-1, (-1, 2)).transpose(-1, -2),
        margins=everywhere(_margins(masses[:, :, 0])),
    )


def _margins(mass: Tensor) -> Tensor:
    margins = []
    for profile in (mass.sum(-2) + 1e-6, mass.sum(-1) + 1e-6):
        side = profile.shape[-1]
        centre = (profile * (count_to(side, mass) - 0.5)).sum(-1) / profile.sum(-1)
        margins.append(torch.stack([centre, side - centre], dim=-1))
    return torch.stack(margins, dim=-2)


class Travel(nn.Module):
    """An MLP from a layer's course and noise to its velocity at each step.

    It runs once for each axis with the same weights, so what holds for both is learnt once.
    """

    def __init__(self, features: int, noise: int, width: int, horizon: int) -> None:
        super().__init__()
        self.from_features = nn.Linear(features + 2 + noise, 2 * width)
        self.from_axes = nn.Linear(2 * (2 * (HISTORY + 3) + 2), width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(3)
        )
        self.out_proj = nn.Linear(width, 3 * horizon)
        with torch.no_grad():
            for parameter in self.out_proj.parameters():
                parameter.mul_(0.02)

    def forward(self, course: Course, layer_noise: Tensor, block_noise: Tensor) -> Tensor:
        """`[batch, layers, horizon, 2, rows, columns]`, in pixels a frame."""
        grid = course.features.shape[:-1]
        noise = [layer_noise[:, :, None, None], block_noise.movedim(1, -1)[:, None] / 2]
        features = torch.cat([course.features, *(z.expand(*grid, -1) for z in noise)], dim=-1)
        speeds = torch.cat([course.moves, course.velocities], dim=-1) / PIXELS_A_UNIT
        margins = 6 * course.margins.clamp(max=EDGE_RANGE) / EDGE_RANGE - 3
        # Relative speeds tell a steady drift from a tremble, however slow it is.
        relative = speeds / (speeds.detach().square().mean((-2, -1), keepdim=True) + 1e-4).sqrt()
        axes = torch.cat([speeds, relative / 2, margins], dim=-1)
        x = self.from_axes(torch.cat([axes, axes.flip(-2)], dim=-1))
        x = x + self.from_features(features).unflatten(-1, (2, -1)) / 2
        for block in self.blocks:
            x = x + block(x)
        # Gains on the speeds seen, and the pace, keep calm footage calm after lively training.
        tracked, estimated, new = full_precision(self.out_proj(x)).chunk(3, dim=-1)
        velocity = (0.5 + tracked) * course.moves[..., :1] + course.pace[..., None] * new
        velocity = velocity + (0.5 + estimated) * course.velocities[..., :1]
        return velocity.permute(0, 1, 5, 4, 2, 3)
