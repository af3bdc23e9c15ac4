"""One linear map of a whole pose."""

import math

import attrs
from torch import Tensor, nn

from vpcore.bounds import Count
from vpcore.components import Encoder, Site
from vpcore.signals import features


class LinearEncoder(Encoder):
    """Maps all of a step's values at once: to a token for each joint, or to one vector."""

    channels_last = True

    @attrs.frozen(kw_only=True)
    class Options:
        width: Count = 128
        """Of each token, or of the vector."""
        tokens: bool = True
        """Whether there is a token for each entry of the input's first axis."""

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        self.output = (
            features(site.input.channels, options.width)
            if options.tokens
            else features(options.width)
        )
        self.linear = nn.Linear(math.prod(site.input.shape), math.prod(self.output.shape))

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x.flatten(2)).unflatten(2, self.output.shape)
