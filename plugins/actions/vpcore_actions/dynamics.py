"""A next-frame model whose conditions scale and shift its features (FiLM, Perez et al., 2018)."""

import attrs
import torch
from torch import Tensor, nn

from vpcore import layers
from vpcore.bounds import Count, Depth
from vpcore.components import Site, SkimmingPredictor, State
from vpcore.signals import features

CELL = 4
"""The network works on cells of this many pixels a side."""


class Block(nn.Module):
    """A residual block whose features the conditions scale and shift."""

    def __init__(self, width: int, conditions: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.film = nn.Conv2d(conditions, 2 * width, 1) if conditions else None
        self.second = nn.Sequential(nn.SiLU(), nn.Conv2d(width, width, 1))

    def forward(self, x: Tensor, conditions: Tensor | None) -> Tensor:
        hidden = self.first(x)
        if self.film is not None:
            scale, shift = self.film(conditions).chunk(2, dim=1)
            hidden = torch.addcmul(shift, hidden, 1 + scale)
        return x + self.second(hidden)


class Dynamics(SkimmingPredictor):
    """Adds a change to the last frame, from that frame, the one before, and the conditions."""

    channels_last = True
    takes_conditions = True

    @attrs.frozen(kw_only=True)
    class Options:
        width: Count = 96
        """Channels of each block."""
        blocks: Depth = 4
        """How many residual blocks."""

    @classmethod
    def multiple(cls, options: Options) -> int:
        return CELL

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        self.output = features(*site.maps())
        channels, width = self.output.channels, options.width
        conditions = layers.map_channels(site.conditions)
        self.in_proj = nn.Conv2d(2 * channels, width, 2 * CELL, CELL, CELL // 2)
        self.blocks = nn.ModuleList(Block(width, conditions) for _ in range(options.blocks))
        self.out_proj = nn.Sequential(
            nn.Conv2d(width, channels * CELL**2, 1), nn.PixelShuffle(CELL)
        )

    def skim(
        self, x: Tensor, z: Tensor | None, state: State, keep: int, *conditions: Tensor
    ) -> tuple[Tensor, State]:
        # The state is the frame before, so ticks whose outputs are not read cost nothing.
        before = torch.cat([x[:, :1] if state is None else state, x[:, :-1]], dim=1)[:, -keep:]
        frames = x[:, -keep:]
        hidden = self.in_proj(layers.fold(layers.join(frames, frames - before)))
        maps = [layers.as_map(condition[:, -keep:], hidden.shape[2:]) for condition in conditions]
        joined = layers.fold(layers.join(*maps)) if maps else None
        for block in self.blocks:
            hidden = block(hidden, joined)
        return frames + layers.unfold(self.out_proj(hidden), keep), x[:, -1:]
