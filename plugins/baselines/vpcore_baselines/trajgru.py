"""TrajGRU (Shi et al., 2017): a GRU whose recurrent connections follow learned flows."""

import attrs
import torch
from torch import Tensor, nn
from torch.nn import functional

from vpcore import layers
from vpcore.bounds import Count, Depth
from vpcore_baselines.cpu_layers import warp_channels_last
from vpcore_baselines.forecaster import EncoderForecaster, EncoderForecasterOptions


class TrajGRUCell(nn.Module):
    """Warps its state along several flows, and computes the gates from the warped copies."""

    def __init__(self, inputs: int, hidden: int, links: int, flow_width: int) -> None:
        super().__init__()
        self.hidden = hidden
        self.from_input = nn.Conv2d(inputs, 3 * hidden, 3, padding=1)
        self.flows = nn.Sequential(
            nn.Conv2d(inputs + hidden, flow_width, 5, padding=2),
            nn.LeakyReLU(0.2),
            nn.Conv2d(flow_width, 2 * links, 5, padding=2),
        )
        self.from_warped = nn.Conv2d(links * hidden, 3 * hidden, 1)

    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        if state is None:
            state = layers.full_precision(x.new_zeros(x.shape[0], self.hidden, *x.shape[2:]))
        warped = warp_channels_last(state, self.flows(torch.cat([x, state.to(x.dtype)], dim=1)))
        reset, update, recalled = self.from_warped(warped).chunk(3, dim=1)
        reset_in, update_in, new = self.from_input(x).chunk(3, dim=1)
        new = functional.leaky_relu(new + (reset + reset_in).sigmoid() * recalled, 0.2)
        update = (update + update_in).sigmoid()
        state = update * state + (1 - update) * new
        return state.to(x.dtype), state


class TrajGRU(EncoderForecaster):
    """The encoder-forecaster of Shi et al., with TrajGRU cells."""

    @attrs.frozen(kw_only=True)
    class Options(EncoderForecasterOptions):
        links: Depth = 13
        """Flows in each cell."""
        flow_width: Count = 32
        """Channels of the network that gives the flows."""

    def cell(self, options: Options, inputs: int, hidden: int, size: tuple[int, int]) -> nn.Module:
        return TrajGRUCell(inputs, hidden, options.links, options.flow_width)
