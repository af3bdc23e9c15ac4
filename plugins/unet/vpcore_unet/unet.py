"""A small U-Net over stacked frames, which moves the last frame and repaints what is left."""

from collections.abc import Mapping
from typing import ClassVar

import attrs
import torch
from torch import Tensor, nn
from torch.nn import functional

from vpcore import UserError, layers
from vpcore.bounds import Count
from vpcore.components import DirectPredictor, Site
from vpcore.layers import small_init_conv
from vpcore.signals import features
from vpcore_unet.body import Body, Residual

STRIDE = 4
"""The network works on cells of this many pixels a side. All finer detail is the last frame's."""
CHANGE_GAIN = 4.0
"""Differences between frames are far smaller than the frames."""


class UNet(DirectPredictor):
    """Predicts every step at once: a flow that moves the last frame, and where to paint over it.

    It starts near copy-last, and what it need not paint stays sharp.
    """

    renamed: ClassVar[Mapping[str, str]] = {"swerve": "step_velocity"}

    @attrs.frozen(kw_only=True)
    class Options:
        widths: tuple[Count, ...] = (64, 96, 128, 160)
        """Channels at a quarter of the frames' size, at an eighth, and so on."""

    @classmethod
    def multiple(cls, options: Options) -> int:
        # Each width after the first halves the map. `__init__` refuses over 8 widths.
        return STRIDE * 2 ** len(options.widths[1:8])

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        if not 1 <= len(options.widths) <= 8:
            raise UserError("needs 1 to 8 widths")
        self.output = features(*site.maps())
        self.block = steps = site.horizon
        channels, width = self.output.channels, options.widths[0]
        self.network = nn.Sequential(
            nn.Conv2d(site.context * channels, width, 2 * STRIDE, STRIDE, STRIDE // 2),
            Residual(width),
            Body(options.widths),
        )
        self.velocity = small_init_conv(width, 2)  # shared by all steps
        self.step_velocity = small_init_conv(width, 2 * steps)  # each step's addition to it
        self.paint = small_init_conv(width, 4 * steps * channels)  # new content, 2x2 for each cell
        self.cover = small_init_conv(width, steps)  # logits of the mask that blends it in

    def forecast(self, context: Tensor, steps: int) -> Tensor:
        last, channels = context[:, -1:], context.shape[2]
        stacked = torch.cat([CHANGE_GAIN * (context[:, :-1] - last), 2 * last - 1], dim=1)
        x = self.network(layers.time_to_channels(stacked))
        velocity, step_velocity, paint, cover = (
            layers.full_precision(layer(x))
            for layer in (self.velocity, self.step_velocity, self.paint, self.cover)
        )
        # [batch, steps, 2, rows, columns]
        flows = (2 * velocity[:, None] + step_velocity.unflatten(1, (-1, 2))[:, :steps]).cumsum(1)
        moved = layers.warp(last[:, 0], _upsample(flows.flatten(1, 2), STRIDE), "border")
        # What is uncovered is likely to look as that place did before.
        background = _upsample(functional.avg_pool2d(context.mean(1), STRIDE), STRIDE)
        paint = _upsample(functional.pixel_shuffle(paint, 2)[:, : steps * channels], STRIDE // 2)
        # The offset of -3 makes the mask start near 0, so that little is painted at first.
        return torch.lerp(
            moved.unflatten(1, (steps, channels)),
            background[:, None] + paint.unflatten(1, (steps, channels)),
            _upsample((4 * cover[:, :steps] - 3).sigmoid(), STRIDE)[:, :, None],
        )


def _upsample(x: Tensor, factor: int) -> Tensor:
    return functional.interpolate(x, scale_factor=factor, mode="bilinear")
