"""A model for objects that keep their appearance as they move over a still background."""

import math
from typing import ClassVar

import attrs
import torch
from torch import Tensor, nn

from vpcore import UserError, layers
from vpcore.bounds import Count, Depth
from vpcore.components import DirectPredictor, Site
from vpcore.signals import features
from vpcore_sprites.tracking import Scene, take_apart

PIXELS_PER_UNIT = 4.0
"""Moves are given and taken in units of this many pixels, so that they are near 1."""
OCTAVES = 6
"""A position is also encoded as sines and cosines, down to a wavelength of 4 pixels."""


class Sprites(DirectPredictor):
    """Takes the context apart into rigid layers, learns where layers go, and draws them there.

    For each step and axis it gives the odds of every shift, so what is uncertain comes out blurred.
    """

    channels_last = True
    renamed: ClassVar = {"enter": "in_proj", "leave": "out_proj"}

    @attrs.frozen(kw_only=True)
    class Options:
        count: Depth = 3
        """The most things that move, each in its own way."""
        rounds: Depth = 2
        """How often each layer is fitted."""
        width: Count = 256
        """Units of the network that learns the motion."""
        depth: Depth = 3
        """Its residual blocks."""

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        if site.context < 3:
            raise UserError("needs three frames of context. Raise data.context.")
        self.output = features(*site.maps())
        self.options, self.block = options, site.horizon
        width = options.width
        # For each axis: 3 of position and extent, the sinusoids and context - 1 moves. Then a
        # sign that tells the axes apart. See `_motion_features`.
        self.in_proj = nn.Linear(2 * (site.context + 2 + 2 * OCTAVES) + 1, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width)
            )
            for _ in range(options.depth)
        )
        self.out_proj = nn.Linear(width, 2 * site.horizon)
        nn.init.zeros_(self.out_proj.bias)
        self.out_proj.weight.data *= 0.02

    def forecast(self, context: Tensor, steps: int) -> Tensor:
        with layers.without_autocast(context):
            scene = take_apart(
                context.detach().contiguous(), self.options.count, self.options.rounds
            )
            x = self.in_proj(_motion_features(scene))
            for block in self.blocks:
                x = x + block(x)
            # Each [batch, layers, axes, steps]. The correction is to constant velocity.
            correction, blur = self.out_proj(x).unflatten(3, (2, -1))[..., :steps].unbind(3)
            ahead = torch.arange(1, steps + 1, device=x.device)
            shift = ahead * scene.moves[:, :, -1, :, None] + PIXELS_PER_UNIT * correction
            spread = 0.1 + (blur + 1).exp()
            rows, columns = (
                _shift_matrix(shift[:, :, axis], spread[:, :, axis], side)
                for axis, side in enumerate(context.shape[3:])
            )
            moved = torch.einsum("bltyi,blcij,bltxj->btcyx", rows, scene.sprites, columns)
        return (scene.background[:, None] + moved).clamp(max=1)


def _motion_features(scene: Scene) -> Tensor:
    """`[batch, layers, axes, features]`: position, extent and moves, on each axis and the other."""
    mass = scene.sprites.abs().sum(2) + 1e-9
    axes = []
    for profile, moves in zip((mass.sum(3), mass.sum(2)), scene.moves.unbind(3), strict=True):
        side = profile.shape[2]
        share, places = profile / profile.sum(2, True), torch.arange(side, device=mass.device)
        centre = (share * places).sum(2, True)
        extent = (share * (places - centre).abs()).sum(2, True)
        pixel = centre.round()
        waves = pixel * (math.pi / 2 ** torch.arange(1, OCTAVES + 1, device=mass.device))
        parts = [4 * pixel / side - 2, centre - pixel, extent / PIXELS_PER_UNIT]
        axes.append(torch.cat([*parts, waves.sin(), waves.cos(), moves / PIXELS_PER_UNIT], dim=2))
    down, right = axes
    one = torch.ones_like(down[..., :1])
    return torch.stack([torch.cat([down, right, one], 2), torch.cat([right, down, -one], 2)], 2)


def _shift_matrix(shift: Tensor, spread: Tensor, side: int) -> Tensor:
    """`[..., to, from]`: the probability of each move of a pixel, by a logistic distribution."""
    edges = torch.arange(0.5 - side, side, device=shift.device)
    probs = ((edges - shift[..., None]) / spread[..., None]).clamp(-15, 15).sigmoid().diff()
    # `probs` covers the shifts from 1 - side to side - 1. Entry [to, from] is that of to - from.
    return probs.unfold(-1, side, 1).flip(-1)
