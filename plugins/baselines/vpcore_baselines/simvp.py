"""SimVP with gated spatio-temporal attention (Gao et al., 2022; Tan et al., 2022)."""

from itertools import pairwise
from typing import ClassVar, Literal

import attrs
import torch
from torch import Tensor, nn

from vpcore import layers
from vpcore.bounds import Count, Depth
from vpcore.components import DirectPredictor, Site
from vpcore.signals import features
from vpcore_baselines.cpu_layers import LargeDepthwiseConv, PointwiseConv


class GatedBlock(nn.Module):
    """A large depthwise kernel gates the features; an MLP follows. Both are scaled residuals."""

    def __init__(self, width: int, outputs: int, ratio: int, norm: layers.Norm) -> None:
        super().__init__()
        self.norm = nn.Sequential(*layers.norm(norm, width))
        self.attend = nn.Sequential(
            PointwiseConv(width, width),
            nn.GELU(),
            LargeDepthwiseConv(width, 5),
            LargeDepthwiseConv(width, 7, dilation=3),
            PointwiseConv(width, 2 * width),
            nn.GLU(dim=1),
            PointwiseConv(width, width),
        )
        self.mlp = nn.Sequential(
            *layers.norm(norm, width),
            PointwiseConv(width, ratio * width),
            nn.Conv2d(ratio * width, ratio * width, 3, padding=1, groups=ratio * width),
            nn.GELU(),
            PointwiseConv(ratio * width, width),
        )
        self.scales = nn.Parameter(torch.full((2, width, 1, 1), 0.01))
        self.out_proj = nn.Identity() if outputs == width else PointwiseConv(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        x = torch.addcmul(x, self.attend(normed) + normed, self.scales[0])
        return self.out_proj(torch.addcmul(x, self.mlp(x), self.scales[1]))


def _conv(
    inputs: int, width: int, change: Literal["halve", "double"] | None = None
) -> list[nn.Module]:
    """A 3x3 convolution that keeps, halves or doubles the size, with its norm and activation."""
    resize: list[nn.Module]
    if change == "double":
        resize = [nn.Conv2d(inputs, 4 * width, 3, 1, 1), nn.PixelShuffle(2)]
    else:
        resize = [nn.Conv2d(inputs, width, 3, 2 if change == "halve" else 1, 1)]
    groups = 1 if width % 2 else 2
    return [*resize, nn.GroupNorm(groups, width), nn.SiLU()]


class SimVP(DirectPredictor):
    """SimVP-gSTA. It answers with as many frames as it reads, and is fed back for more."""

    channels_last = True
    renamed: ClassVar = {"leave": "out_proj"}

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
        self.out_proj = layers.Framewise(*_conv(width, width), nn.Conv2d(width, channels, 1))

    def forecast(self, context: Tensor, steps: int) -> Tensor:
        skip = self.stem(context)
        hidden = self.translate(layers.time_to_channels(self.encode(skip)))
        hidden = layers.channels_to_time(hidden, context.shape[1])
        if steps < context.shape[1]:
            hidden, skip = (layers.stack_steps(layers.steps_of(x)[:steps]) for x in (hidden, skip))
        return self.out_proj(self.decode(hidden) + skip)
