"""A model that moves pixels rather than repainting them."""

import attrs
import torch
from torch import Tensor, nn
from torch.nn import functional

from vpcore import UserError, layers
from vpcore.bounds import Count, Depth
from vpcore.components import DirectPredictor, Site
from vpcore.signals import features
from vpcore_small.body import Body, Residual, conv, faint
from vpcore_small.matching import CELL, correlation, moves, splat

PIXELS_A_UNIT = 4.0
HINTS = 4
"""Channels that the body passes to each of the small networks at a finer size."""


def _smooth(x: Tensor, side: int) -> Tensor:
    return functional.avg_pool2d(x, side, 1, side // 2)


def _enlarge(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=CELL, mode="bilinear")


class Splat(DirectPredictor):
    """Splits the last frame into layers, and carries each layer's pixels along a predicted path.

    A U-Net reads how successive frames match, and gives each cell of each layer a velocity and, for
    every step, a departure from it. A small network then touches up what lands.
    """

    moves: Tensor

    @attrs.frozen(kw_only=True)
    class Options:
        widths: tuple[Count, ...] = (64, 96, 128)
        """Channels at a quarter of the frames' size, at an eighth, and so on."""
        layers: Depth = 2
        """How many things can move differently in one place."""
        reach: Depth = 5
        """The fastest motion that is matched, in pixels a frame."""
        pairs: Depth = 3
        """How many of the last pairs of frames are matched, if the context has them."""
        finish: Count = 16
        """Channels of the network that touches up."""

    @classmethod
    def multiple(cls, options: Options) -> int:
        return CELL * 2 ** len(options.widths[1:8])

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        if site.context < 2 or not 1 <= len(options.widths) <= 8:
            raise UserError("needs two frames of context, and 1 to 8 widths")
        self.output = features(*site.maps())
        self.options, self.block, self.steps = options, site.horizon, site.horizon
        self.pairs = pairs = min(options.pairs, site.context - 1)
        self.register_buffer("moves", moves(options.reach), persistent=False)
        channels, width, count = self.output.channels, options.widths[0], options.layers
        seen = pairs * (len(self.moves) + 2) + (pairs + 1) * CELL**2 + 2
        self.sharpness = nn.Parameter(torch.ones(1))
        self.body = nn.Sequential(nn.Conv2d(seen, width, 1), Residual(width), Body(options.widths))
        self.choose = faint(width, count * len(self.moves))
        self.depart = faint(width, site.horizon * count * 2)
        self.hint_layers = nn.Conv2d(width, HINTS * 4, 1)
        self.hint_finish = nn.Conv2d(width, site.horizon * HINTS * 4, 1)
        cues = 4 * (1 + count * pairs) + HINTS
        self.separate = nn.Sequential(
            conv(cues, options.finish), nn.Conv2d(options.finish, 4 * count, 3, 1, 1)
        )
        self.look = nn.Conv2d(channels, options.finish, 4, 2, 1)
        self.hinted = nn.Conv2d(HINTS, options.finish, 1)
        last = faint(options.finish, 4 * channels, 3)
        self.finish = nn.Sequential(nn.LeakyReLU(0.2), last, nn.PixelShuffle(2))

    def forecast(self, context: Tensor, steps: int) -> Tensor:
        count = self.options.layers
        grey = context[:, -self.pairs - 1 :].mean(2)
        matches = self._matches(grey) * (4 * self.sharpness.exp())  # [batch, pairs, moves, ...]
        odds = matches.softmax(2)
        cells = functional.pixel_unshuffle(grey, CELL)
        seen = [
            4 * odds.flatten(1, 2),
            self._mean_move(odds).flatten(1, 2) / PIXELS_A_UNIT,
            cells,
            _places(cells),
        ]
        x = self.body(torch.cat(seen, dim=1).contiguous(memory_format=torch.channels_last))

        choice = matches[:, -1:] + 8 * self.choose(x).unflatten(1, (count, -1))
        velocity = self._mean_move(choice.softmax(2))  # [batch, layers, 2, ...]
        ahead = torch.arange(1, steps + 1, device=x.device).reshape(-1, 1, 1, 1)
        departures = layers.full_precision(self.depart(x)).unflatten(1, (self.steps, -1))[:, :steps]
        paths = ahead * velocity.flatten(1, 2)[:, None] + PIXELS_A_UNIT * ahead.sqrt() * departures
        shifts = _enlarge(paths.flatten(1, 2)).unflatten(1, (steps, count, 2))

        moved = splat(self._opacity(x, grey, velocity)[:, :, None] * context[:, -1:], shifts).clamp(
            max=1
        )
        hints = layers.channels_to_time(
            functional.pixel_shuffle(self.hint_finish(x), 2), self.steps
        )
        frames = layers.fold(moved).contiguous(memory_format=torch.channels_last)
        hidden = self.look(frames) + self.hinted(layers.fold(hints[:, :steps]))
        return moved + layers.unfold(self.finish(hidden), steps)

    def _matches(self, grey: Tensor) -> Tensor:
        """For each pair of frames, move and cell: about 1 for a perfect match."""
        detail = grey - _smooth(grey, 5)
        now, before = detail[:, 1:].flatten(0, 1), detail[:, :-1].flatten(0, 1)
        found = correlation(now, before, self.options.reach).contiguous(
            memory_format=torch.channels_last
        )
        energy = functional.avg_pool2d((now * now)[:, None], CELL)
        return (_smooth(found, 3) / (_smooth(energy, 3) + 1e-3)).unflatten(0, (-1, self.pairs))

    def _mean_move(self, odds: Tensor) -> Tensor:
        with torch.autocast(odds.device.type.replace("meta", "cpu"), enabled=False):
            return (layers.full_precision(odds).movedim(2, -1) @ self.moves).movedim(-1, 2)

    def _opacity(self, x: Tensor, grey: Tensor, velocity: Tensor) -> Tensor:
        """Each layer's share of each pixel, from whether it came along the layer's velocity."""
        back = -_enlarge(velocity.flatten(1, 2))
        traces = [layers.warp(grey[:, [-1 - lag]], lag * back) for lag in range(1, self.pairs + 1)]
        cues = functional.pixel_unshuffle(torch.cat([grey[:, -1:], *traces], dim=1), 2)
        logits = self.separate(
            torch.cat([cues, functional.pixel_shuffle(self.hint_layers(x), 2)], dim=1)
        )
        return layers.full_precision(functional.pixel_shuffle(logits, 2)).sigmoid()


def _places(like: Tensor) -> Tensor:
    """Each cell's y and x, from -1 to 1."""
    axes = (torch.linspace(-1, 1, side, device=like.device) for side in like.shape[2:])
    return torch.stack(torch.meshgrid(*axes, indexing="ij")).expand(like.shape[0], -1, -1, -1)
