"""Standard normal noise as a wire."""

from collections.abc import Mapping

import attrs
from torch import Tensor

from vpcore import UserError
from vpcore.bounds import Count
from vpcore.components import Prior, Site
from vpcore.signals import features


class Normal(Prior):
    """Standard normal vectors or maps. Any node can read them."""

    channels_last = True

    @attrs.frozen(kw_only=True)
    class Options:
        channels: Count = 8
        """Of the vector or the map."""
        scale: Count | None = None
        """Give a map this many times smaller than the frames. By default it is a map of the size of
        the input of the predictor that it drives, if that is a map, and otherwise a vector."""
        per_tick: bool = True
        """False for one draw that holds for the whole future."""

    @classmethod
    def multiple(cls, options: Options) -> int:
        return options.scale or 1

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        size = site.input.shape[1:] if site.inputs and site.input.is_map else ()
        if options.scale:
            if site.size is None:
                raise UserError("has a scale, which needs a graph of frames")
            size = tuple(side // options.scale for side in site.size)
        self.per_tick = options.per_tick
        self.output = features(options.channels, *size)
        self.noise_signals = {"": self.output}

    def forward(self, noise: Mapping[str, Tensor]) -> Tensor:
        return noise[""]
