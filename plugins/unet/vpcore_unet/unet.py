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
        return STRIDE << len(options.widths[1:8])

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
        self.velocity, self.step_velocity = (
            small_init_conv(width, 2),
            small_init_conv(width, 2 * steps),
        )
        self.paint, self.cover = (
            small_init_conv(width, 4 * steps * channels),
            small_init_conv(width, steps),
        )

    def forecast(self, context: Tensor, steps: int) -> Tensor:
        last, channels = context[:, -1:], context.shape[2]
        stacked = torch.cat([CHANGE_GAIN * (context[:, :-1] - last), 2 * last - 1], dim=1)
        x = self.network(layers.time_to_channels(stacked))
        velocity, step_velocity, paint, cover = (
            layers.full_precision(layer(x))
            for layer in (self.velocity, self.step_velocity, self.paint, self.cover)
        )
        flows = (2 * velocity[:, None] + step_velocity.unflatten(1, (-1, 2))[:, :steps]).cumsum(1)
        moved = layers.warp(last[:, 0], _enlarged(flows.flatten(1, 2), STRIDE), "border")
        # What is uncovered is likely to look as that place did before.
        ground = _enlarged(functional.avg_pool2d(context.mean(1), STRIDE), STRIDE)
        paint = _enlarged(functional.pixel_shuffle(paint, 2)[:, : steps * channels], STRIDE // 2)
        return torch.lerp(
            moved.unflatten(1, (steps, channels)),
            ground[:, None] + paint.unflatten(1, (steps, channels)),
            _enlarged((4 * cover[:, :steps] - 3).sigmoid(), STRIDE)[:, :, None],
        )


def _enlarged(x: Tensor, factor: int) -> Tensor:
    return functional.interpolate(x, scale_factor=factor, mode="bilinear")
