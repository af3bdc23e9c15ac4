"""VGG's stacks of 3x3 convolutions (Simonyan and Zisserman, 2015), as MSPred and SVG use them."""

from itertools import pairwise

import attrs
from torch import Tensor, nn

from vpcore import UserError, layers
from vpcore.bounds import Count, Depth
from vpcore.components import Site, Stage
from vpcore.signals import features
from vpcore_encoders.pyramid import Pyramid


def _stack(widths: list[int], norm: layers.Norm) -> list[nn.Module]:
    return [layer for pair in pairwise(widths) for layer in layers.conv_block(*pair, norm)]


class VggEncoder(Pyramid):
    """Stacks of 3x3 convolutions, with 2x2 max pooling between them.

    Its outputs are `stage1` (at the frame's size), `stage2` and so on, and `vector` if that option
    is set. Without a vector, the last convolution has no norm and no activation.
    """

    @attrs.frozen(kw_only=True)
    class Options:
        widths: tuple[Count, ...] = (64, 128, 256, 512)
        """Channels of each stage."""
        depths: tuple[Depth, ...] = (2, 2, 3, 1)
        """Convolutions in each stage."""
        vector: Count | None = None
        """Pool once more, and end in a vector of this width."""
        norm: layers.Norm = "batch"
        """The normalisation. Batch norm takes its statistics for each time step."""

    @classmethod
    def multiple(cls, options: Options) -> int:
        return 2 ** len(options.widths[0 if options.vector else 1 : 8])

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        if len(options.widths) != len(options.depths) or not 1 <= len(options.widths) <= 8:
            raise UserError("needs 1 to 8 widths, and as many depths")
        channels, rows, columns = site.maps()
        for index, (width, depth) in enumerate(zip(options.widths, options.depths, strict=True)):
            stack = _stack([channels, *[width] * depth], options.norm)
            if index == len(options.widths) - 1 and not options.vector:
                while not isinstance(stack[-1], nn.Conv2d):
                    stack.pop()
            if index:
                stack, rows, columns = [nn.MaxPool2d(2), *stack], rows // 2, columns // 2
            self.add_stage(stack, features(channels := width, rows, columns))
        if options.vector:
            shape = (channels, rows // 2, columns // 2)
            self.add_vector([nn.MaxPool2d(2)], shape, options.vector, options.norm)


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
        self.grow = layers.Framewise(*[nn.Upsample(scale_factor=2)] * options.upsample)
        self.layers = layers.Framewise(
            *layers.conv_block(channels, width, "none", "none")
            if options.bare
            else _stack([channels, *[inner] * (options.depth - 1), width], options.norm)
        )
        self.output = features(width, rows, columns)

    def forward(self, first: Tensor, *others: Tensor) -> Tensor:
        return self.layers(self.grow(first), *others)
