"""What several heads share."""

import attrs
from torch import Tensor, nn
from torch.nn import functional

from vpcore import UserError, layers
from vpcore.bounds import Count
from vpcore.components import Head, Score, Site, masked_mean
from vpcore.signals import features


def doublings(site: Site) -> int:
    """How often a head's input must be doubled to have the size of the frames."""
    _, rows, columns = site.maps()
    for count in range(9):
        if (rows << count, columns << count) == site.size:
            return count
    raise UserError(f"needs maps whose sides, doubled some times, give the frames' {site.size}")


def squared_error(output: Tensor, truth: Tensor, *, gaps: bool) -> Score:
    """The mean over the elements whose truth is not NaN."""
    if not gaps:
        return masked_mean(functional.mse_loss(output, truth, reduction="none"))
    return masked_mean((output - truth.nan_to_num()).square(), ~truth.isnan())


@attrs.frozen(kw_only=True)
class DenseOptions:
    """The layers that bring a map to the size of the frames."""

    width: Count = 64
    """Channels of each doubling block."""
    norm: layers.Norm = "batch"
    """Their normalisation."""


class DenseHead(Head):
    """Transposed convolutions up to the frames' size, then a 1x1 one."""

    channels_last = True

    def __init__(self, options: DenseOptions, site: Site, channels: int) -> None:
        super().__init__()
        width, rows, columns = site.maps()
        blocks: list[nn.Module] = []
        count = doublings(site)
        for _ in range(count):
            blocks += layers.up_block(width, options.width, options.norm, "relu")
            width = options.width
        self.layers = layers.Framewise(*blocks, nn.Conv2d(width, channels, 1))
        self.output = features(channels, rows << count, columns << count)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.layers(*inputs)
