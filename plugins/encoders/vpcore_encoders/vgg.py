"""VGG's stacks of 3x3 convolutions (Simonyan and Zisserman, 2015), as MSPred and SVG use them."""

import attrs
from torch import nn

from vpcore import UserError, layers
from vpcore.bounds import Count, Depth
from vpcore.components import Site
from vpcore.signals import features
from vpcore_encoders.pyramid import Pyramid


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
        # Each stage but the first pools, and so does the vector. `__init__` refuses over 8 stages.
        pooled = options.widths[:8] if options.vector else options.widths[1:8]
        return 2 ** len(pooled)

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        if len(options.widths) != len(options.depths) or not 1 <= len(options.widths) <= 8:
            raise UserError("needs 1 to 8 widths, and as many depths")
        channels, rows, columns = site.maps()
        for index, (width, depth) in enumerate(zip(options.widths, options.depths, strict=True)):
            stack = layers.conv_stack([channels, *[width] * depth], options.norm)
            if index == len(options.widths) - 1 and not options.vector:
                # Drop the last norm and activation.
                while not isinstance(stack[-1], nn.Conv2d):
                    stack.pop()
            if index:
                stack = [nn.MaxPool2d(2), *stack]
                rows, columns = rows // 2, columns // 2
            channels = width
            self.add_stage(stack, features(channels, rows, columns))
        if options.vector:
            shape = (channels, rows // 2, columns // 2)
            self.add_vector([nn.MaxPool2d(2)], shape, options.vector, options.norm)
