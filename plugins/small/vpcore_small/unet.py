"""A small U-Net over stacked frames, which moves the last frame and repaints what is left."""

import attrs
import torch
from torch import Tensor, nn
from torch.nn import functional

from vpcore import UserError, layers
from vpcore.bounds import Count
from vpcore.components import DirectPredictor, Site
from vpcore.signals import features
from vpcore_small.body import Body, faint

PIXELS_A_UNIT = 4.0
"""Flows are this many times the network's output, so that they learn as fast as intensities."""
CHANGE_GAIN = 4.0
"""Differences between frames are far smaller than the frames."""


class UNet(DirectPredictor):
    """Predicts every step at once: a flow that moves the last frame, and a change to add to it.

    It starts as copy-last, so what it learns is a gain over that.
    """

    @attrs.frozen(kw_only=True)
    class Options:
        widths: tuple[Count, ...] = (48, 64, 96, 128, 160)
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
        self.enter = nn.Conv2d(site.context * channels, widths[0], 4, 2, 1)
        self.body = Body(widths)
        self.paint = faint(widths[0], 4 * site.horizon * channels)
        self.move = faint(widths[0], 2 * site.horizon) if options.warp else None

    def forecast(self, context: Tensor, steps: int) -> Tensor:
        last = context[:, -1:]
        stacked = torch.cat([CHANGE_GAIN * (context[:, :-1] - last), 2 * last - 1], dim=1)
        x = self.body(self.enter(layers.time_to_channels(stacked)))
        change = functional.pixel_shuffle(self.paint(x), 2).unflatten(1, (self.steps, -1))[
            :, :steps
        ]
        if self.move is None:
            return last + change
        flows = functional.interpolate(
            PIXELS_A_UNIT * self.move(x)[:, : 2 * steps], scale_factor=2, mode="bilinear"
        )
        return layers.warp(last[:, 0], flows, "border").unflatten(1, (steps, -1)) + change
