"""SimVP with gated spatio-temporal attention (Gao et al., 2022; Tan et al., 2022)."""

from itertools import pairwise
from typing import Literal

import attrs
import torch
from torch import Tensor, nn

from vpcore import layers
from vpcore.bounds import Count, Depth
from vpcore.components import DirectPredictor, Site
from vpcore.signals import features


def _depthwise(width: int, kernel: int, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(width, width, kernel, 1, dilation * (kernel // 2), dilation, groups=width)


class GatedBlock(nn.Module):
    """A large depthwise kernel gates the features; an MLP follows. Both are scaled residuals."""

    def __init__(self, width: int, outputs: int, ratio: int, norm: layers.Norm) -> None:
        super().__init__()
        self.norm = nn.Sequential(*layers.norm(norm, width))
        self.attend = nn.Sequential(
            nn.Conv2d(width, width, 1),
            nn.GELU(),
            _depthwise(width, 5),
            _depthwise(width, 7, dilation=3),
            nn.Conv2d(width, 2 * width, 1),
            nn.GLU(dim=1),
            nn.Conv2d(width, width, 1),
        )
        self.mlp = nn.Sequential(
            *layers.norm(norm, width),
            nn.Conv2d(width, ratio * width, 1),
            _depthwise(ratio * width, 3),
            nn.GELU(),
            nn.Conv2d(ratio * width, width, 1),
        )
        self.scales = nn.Parameter(torch.full((2, width, 1, 1), 0.01))
        self.leave = nn.Identity() if outputs == width else nn.Conv2d(width, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        x = torch.addcmul(x, self.attend(normed) + normed, self.scales[0])
        return self.leave(torch.addcmul(x, self.mlp(x), self.scales[1]))


def _conv(
    inputs: int, width: int, change: Literal["halve", "double"] | None = None
) -> list[nn.Module]:
    conv = nn.Conv2d(
        inputs, width * (4 if change == "double" else 1), 3, 2 if change == "halve" else 1, 1
    )
    shuffle = [nn.PixelShuffle(2)] * (change == "double")
    return [conv, *shuffle, nn.GroupNorm(2 - width % 2, width), nn.SiLU()]


class SimVP(DirectPredictor):
    """SimVP-gSTA. It answers with as many frames as it reads, and is fed back for more."""

    channels_last = True

    @attrs.frozen(kw_only=True)
    class Options:
        width: Count = 64
        """Channels of each frame's features."""
        hidden: Count = 512
        """Channels of the blocks, in which time is stacked into channels."""
        blocks: Depth = 8
        """How many gated blocks."""
        mlp_ratio: Depth = 8
        """How many times wider than a block its MLP is."""
        norm: layers.Norm = "batch"
        """The normalisation in the blocks."""

    @classmethod
    def multiple(cls, options: Options) -> int:
        return 4

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        self.output = features(*site.maps())
        self.block = site.context
        channels, width = self.output.channels, options.width
        self.stem = layers.Framewise(*_conv(channels, width))
        self.encode = layers.Framewise(
            *_conv(width, width, "halve"), *_conv(width, width), *_conv(width, width, "halve")
        )
        widths = [
            site.context * width,
            *[options.hidden] * (options.blocks - 1),
            site.context * width,
        ]
        self.translate = nn.Sequential(
            *(GatedBlock(*pair, options.mlp_ratio, options.norm) for pair in pairwise(widths))
        )
        self.decode = layers.Framewise(
            *_conv(width, width, "double"), *_conv(width, width), *_conv(width, width, "double")
        )
        self.leave = layers.Framewise(*_conv(width, width), nn.Conv2d(width, channels, 1))

    def forecast(self, context: Tensor, steps: int) -> Tensor:
        skip = self.stem(context)
        hidden = self.translate(layers.time_to_channels(self.encode(skip)))
        hidden = layers.channels_to_time(hidden, context.shape[1])
        if steps < context.shape[1]:
            hidden, skip = (layers.stack_steps(layers.steps_of(x)[:steps]) for x in (hidden, skip))
        return self.leave(self.decode(hidden) + skip)
