"""The stages that mirror those of the DCGAN and VGG encoders."""

import attrs
from torch import Tensor, nn

from vpcore import UserError, layers
from vpcore.bounds import Count, Depth
from vpcore.components import Site, Stage
from vpcore.signals import features


class DcganStage(Stage):
    """Puts its inputs side by side, and doubles the map with a 4x4 transposed convolution."""

    channels_last = True

    @attrs.frozen(kw_only=True)
    class Options:
        width: Count | None = None
        """Channels of the output; by default half of the last input's."""
        norm: layers.Norm = "batch"
        """The normalisation."""

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        channels, rows, columns = site.maps()
        width = options.width or max(1, site.inputs[-1].channels // 2)
        self.layers = layers.Framewise(*layers.up_block(channels, width, options.norm))
        self.output = features(width, 2 * rows, 2 * columns)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.layers(*inputs)


class VggStage(Stage):
    """Doubles its first input, puts the others beside it, and applies 3x3 convolutions."""

    channels_last = True

    @attrs.frozen(kw_only=True)
    class Options:
        depth: Depth = 2
        """How many convolutions. All but the last are as wide as the last input."""
        width: Count | None = None
        """Channels of the output; by default half of the last input's."""
        upsample: bool = True
        """Whether the first input is doubled, by nearest neighbour."""
        bare: bool = False
        """Use one convolution, without norm or activation."""
        norm: layers.Norm = "batch"
        """The normalisation."""

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        first, *others = site.inputs
        if options.upsample and first.is_map:
            first = features(first.channels, *(2 * side for side in first.shape[1:]))
        channels, rows, columns = attrs.evolve(site, inputs=(first, *others)).maps()
        inner = site.inputs[-1].channels
        width = options.width or max(1, inner // 2)
        self.grow = layers.Framewise(
            nn.Upsample(scale_factor=2) if options.upsample else nn.Identity()
        )
        if options.bare:
            convs = layers.conv_block(channels, width, "none", "none")
        else:
            widths = [channels, *[inner] * (options.depth - 1), width]
            convs = layers.conv_stack(widths, options.norm)
        self.layers = layers.Framewise(*convs)
        self.output = features(width, rows, columns)

    def forward(self, first: Tensor, *others: Tensor) -> Tensor:
        return self.layers(self.grow(first), *others)


class VectorStage(Stage):
    """The first stage of a decoder that starts from a vector: it spreads the vector over a map."""

    channels_last = True

    @attrs.frozen(kw_only=True)
    class Options:
        width: Count = 512
        """Channels of the map."""
        scale: Count = 16
        """How many times smaller than the frame the map is."""
        norm: layers.Norm = "batch"
        """The normalisation."""

    @classmethod
    def multiple(cls, options: Options) -> int:
        return options.scale

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        if len(site.input.shape) != 1 or site.size is None:
            raise UserError("takes a vector, in a graph of frames")
        rows, columns = (side // options.scale for side in site.size)
        self.layers = layers.Framewise(
            nn.Unflatten(1, (site.input.channels, 1, 1)),
            layers.UpConv(site.input.channels, options.width, (rows, columns)),
            *layers.norm(options.norm, options.width),
            *layers.activation("leaky_relu"),
        )
        self.output = features(options.width, rows, columns)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)
