"""From patch tokens back to a map."""

import attrs
from torch import Tensor, nn

from vpcore import UserError
from vpcore.bounds import Count
from vpcore.components import Site, Stage
from vpcore.signals import features


class TokenStage(Stage):
    """The first stage of a decoder that starts from a token for each patch, row by row."""

    channels_last = True

    @attrs.frozen(kw_only=True)
    class Options:
        width: Count = 128
        """Channels of the map."""
        patch: Count = 16
        """The side of a patch, in pixels."""

    @classmethod
    def multiple(cls, options: Options) -> int:
        return options.patch

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        rows, columns = (side // options.patch for side in site.size or (0, 0))
        if len(site.input.shape) != 2 or site.input.channels != rows * columns:
            raise UserError(f"takes a token for each of {rows} by {columns} patches")
        self.project = nn.Sequential(nn.Linear(site.input.shape[1], options.width), nn.SiLU())
        self.output = features(options.width, rows, columns)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.project(tokens).unflatten(2, self.output.shape[1:]).movedim(-1, 2)
