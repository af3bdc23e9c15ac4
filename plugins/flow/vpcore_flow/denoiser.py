"""A U-Net whose blocks are told how noisy its input is."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from vpcore import layers

EMBEDDING = 64


class Block(nn.Module):
    """Two convolutions, scaled and shifted by the noise level, and added to their input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Sequential(
            *layers.norm("group", width), nn.Conv2d(width, width, 3, padding=1)
        )
        self.film = nn.Linear(EMBEDDING, 2 * width)
        self.second = nn.Sequential(nn.SiLU(), nn.Conv2d(width, width, 3, padding=1))

    def forward(self, x: Tensor, level: Tensor) -> Tensor:
        scale, shift = self.film(level)[..., None, None].chunk(2, dim=1)
        return x + self.second(torch.addcmul(shift, self.first(x), 1 + scale))


class Denoiser(nn.Module):
    """Halves a map once for each width after the first, and comes back up along skips."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        pairs = list(pairwise(widths))
        self.embed = nn.Sequential(
            nn.Linear(1, EMBEDDING), nn.SiLU(), nn.Linear(EMBEDDING, EMBEDDING), nn.SiLU()
        )
        self.halve = nn.ModuleList(nn.Conv2d(fine, coarse, 3, 2, 1) for fine, coarse in pairs)
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairs)
        self.down = nn.ModuleList(Block(width) for width in widths)
        self.up = nn.ModuleList(Block(width) for width in widths)

    def forward(self, x: Tensor, level: Tensor) -> Tensor:
        """`level` is `[batch]`, and near -1 to 1."""
        level = self.embed(level[:, None])
        skips = [self.down[0](x, level)]
        for halve, block in zip(self.halve, self.down[1:], strict=True):
            skips.append(block(halve(skips[-1]), level))
        x = self.up[-1](skips.pop(), level)
        for narrow, block in zip(self.narrow[::-1], self.up[-2::-1], strict=True):
            x = block(skips.pop() + functional.interpolate(narrow(x), scale_factor=2), level)
        return x
