"""A small U-Net over stacked frames, which moves the last frame and repaints what is left."""

from itertools import pairwise

import attrs
import torch
from torch import Tensor, nn
from torch.nn import functional

from vpcore import UserError, layers
from vpcore.bounds import Count
from vpcore.components import DirectPredictor, Site
from vpcore.signals import features

PIXELS_A_UNIT = 4.0
"""Flows are this many times the network's output, so that they learn as fast as intensities."""
CHANGE_GAIN = 4.0
"""Differences between frames are far smaller than the frames."""


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.LeakyReLU(0.2, inplace=True))


class Residual(nn.Module):
    """Two convolutions, added to their input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        last = nn.Conv2d(width, width, 3, 1, 1)
        self.branch = nn.Sequential(*layers.norm("group", width), _conv(width, width), last)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


class UNet(DirectPredictor):
    """Predicts every step at once: a flow that moves the last frame, and a change to add to it.

    It starts as copy-last, so what it learns is a gain over that.
    """

    @attrs.frozen(kw_only=True)
    class Options:
        widths: tuple[Count, ...] = (32, 48, 64, 96)
        """Channels at half the frames' size, at a quarter, and so on."""
        warp: bool = True
        """Whether the last frame is moved, as well as repainted."""

    @classmethod
    def multiple(cls, options: Options) -> int:
        return 2 ** min(len(options.widths), 8)

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        if not 1 <= len(options.widths) <= 8:
            raise UserError("needs 1 to 8 widths")
        self.output = features(*site.maps())
        self.block = self.steps = site.horizon
        channels, widths = self.output.channels, options.widths
        pairs = list(pairwise(widths))
        self.enter = nn.Conv2d(site.context * channels, widths[0], 4, 2, 1)
        self.down = nn.ModuleList(nn.Sequential(_conv(a, b, 2), Residual(b)) for a, b in pairs)
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairs)
        self.up = nn.ModuleList(Residual(a) for a, _ in pairs)
        self.paint = nn.Conv2d(widths[0], 4 * site.horizon * channels, 1)
        self.move = nn.Conv2d(widths[0], 2 * site.horizon, 1) if options.warp else None
        for conv in filter(None, (self.paint, self.move)):
            for parameter in conv.parameters():
                parameter.data *= 0.02

    def forecast(self, context: Tensor, steps: int) -> Tensor:
        last = context[:, -1:]
        stacked = torch.cat([CHANGE_GAIN * (context[:, :-1] - last), 2 * last - 1], dim=1)
        skips = [self.enter(layers.time_to_channels(stacked))]
        for down in self.down:
            skips.append(down(skips[-1]))
        x = skips.pop()
        for narrow, up in zip(self.narrow[::-1], self.up[::-1], strict=True):
            x = up(skips.pop() + functional.interpolate(narrow(x), scale_factor=2))
        change = functional.pixel_shuffle(self.paint(x), 2).unflatten(1, (self.steps, -1))[
            :, :steps
        ]
        if self.move is None:
            return last + change
        flows = functional.interpolate(
            PIXELS_A_UNIT * self.move(x)[:, : 2 * steps], scale_factor=2, mode="bilinear"
        )
        return layers.warp(last[:, 0], flows, "border").unflatten(1, (steps, -1)) + change
