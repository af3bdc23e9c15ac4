"""The head for frames."""

from typing import Literal

import attrs
import torch
from torch import Tensor, nn

from vpcore import UserError, layers
from vpcore.bounds import Natural
from vpcore.components import Head, Score, Site
from vpcore.signals import features
from vpcore_heads.common import doublings, squared_error


class FrameHead(Head):
    """Frames, learnt by their mean squared error.

    Its one layer is a 3x3 convolution, or a 4x4 transposed one for an input of half the size.
    """

    channels_last = True

    @attrs.frozen(kw_only=True)
    class Options:
        project: bool = True
        """False if the input is a frame already, and needs no layer."""
        activation: Literal["sigmoid", "none"] = "sigmoid"
        """What squashes the output."""
        channels: tuple[Natural, ...] = ()
        """Forecast only these channels of the stream, counted from 0; by default all."""

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        stream = site.target("image")
        width, rows, columns = site.maps()
        growth = doublings(site)
        if max(options.channels, default=0) >= stream.channels:
            raise UserError(f"can pick only the channels 0 to {stream.channels - 1}")
        if options.project and growth > 1:
            raise UserError("takes maps of the frames' size, or half of it")
        if not options.project and (growth > 0 or width != stream.channels):
            raise UserError(f"takes frames, {stream}")
        self.options, self.gaps = options, stream.missing
        channels = len(options.channels) or stream.channels
        block = layers.up_block if growth else layers.conv_block
        self.layer = layers.Framewise(
            *block(width, channels, "none", "none") if options.project else ()
        )
        self.squash = nn.Sequential(*layers.activation(options.activation))
        self.output = features(channels, rows << growth, columns << growth)
        self.result = stream.select(options.channels or range(stream.channels))

    def forward(self, *inputs: Tensor) -> Tensor:
        x = self.layer(*inputs) if self.options.project else self.expected(layers.join(*inputs))
        # bfloat16 has too few values between 0.5 and 1 for an 8-bit picture.
        return self.squash(layers.full_precision(x))

    def expected(self, truth: Tensor) -> Tensor:
        if not self.options.channels:
            return truth
        return torch.stack([truth[:, :, channel] for channel in self.options.channels], dim=2)

    def loss(self, output: Tensor, truth: Tensor) -> Score:
        return squared_error(output, self.expected(truth), gaps=self.gaps)
