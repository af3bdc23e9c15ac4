"""DCGAN's strided convolutions (Radford et al., 2016), as MSPred and SVG use them."""

import attrs

from vpcore import UserError, layers
from vpcore.bounds import Count
from vpcore.components import Site
from vpcore.signals import features
from vpcore_encoders.pyramid import Pyramid


class DcganEncoder(Pyramid):
    """Each stage is one 4x4 convolution that halves the map. The last output ends in tanh.

    Its outputs are `stage1`, `stage2` and so on, and `vector` if that option is set.
    """

    @attrs.frozen(kw_only=True)
    class Options:
        widths: tuple[Count, ...] = (64, 128, 256, 512)
        """Channels of each stage."""
        vector: Count | None = None
        """End in a vector of this width."""
        norm: layers.Norm = "batch"
        """The normalisation. Batch norm takes its statistics for each time step."""

    @classmethod
    def multiple(cls, options: Options) -> int:
        return 2 ** min(len(options.widths), 8)

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        if not 1 <= len(options.widths) <= 8:
            raise UserError("needs 1 to 8 widths")
        channels, rows, columns = site.maps()
        for number, width in enumerate(options.widths, 1):
            last = number == len(options.widths) and not options.vector
            block = layers.conv_block(
                channels, width, options.norm, "tanh" if last else "leaky_relu", halve=True
            )
            channels, rows, columns = width, rows // 2, columns // 2
            self.add_stage(block, features(channels, rows, columns))
        if options.vector:
            self.add_vector([], (channels, rows, columns), options.vector, options.norm)
