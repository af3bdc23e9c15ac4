"""The layers that both ensembles are made of. None depends on the frames' size or on the batch."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from vpcore import UserError


def channels_last(x: Tensor) -> Tensor:
    """In the memory order in which convolutions are quickest."""
    return x.contiguous(memory_format=torch.channels_last)


def _padded(x: Tensor) -> Tensor:
    """With a margin of zeros, for a strided convolution.

    Left to pad a tiny map itself, it gives garbage for its weights' gradient in bfloat16 on a CPU.
    """
    return channels_last(functional.pad(x, (1, 1, 1, 1)))


class Residual(nn.Module):
    """Two convolutions, added to their input.

    Each cell is normalised by itself, so a crop gives the same result as the whole frame.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        normalised = x * torch.rsqrt((x * x).mean(1, keepdim=True) + 0.1)
        return x + self.second(functional.silu(self.first(normalised)))


class UNet(nn.Module):
    """From maps at half the frames' size to features at a quarter."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        if not 1 <= len(widths) <= 8:
            raise UserError("needs 1 to 8 widths")
        pairs = list(pairwise(widths))
        self.stem = nn.Conv2d(inputs, widths[0], 4, stride=2)
        self.first = Residual(widths[0])
        self.down = nn.ModuleList(
            nn.Sequential(nn.Conv2d(a, b, 3, stride=2), Residual(b)) for a, b in pairs
        )
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairs)
        self.up = nn.ModuleList(Residual(a) for a, _ in pairs)

    def forward(self, maps: Tensor, extras: Sequence[Tensor]) -> Tensor:
        """`extras` are features at a quarter of the size, to add after the first layer."""
        height, width = maps.shape[-2:]
        maps = functional.pad(maps, (0, width % 2, 0, height % 2), mode="replicate")
        x = self.stem(_padded(maps))
        x, skips = self.first(sum((extra.to(x.dtype) for extra in extras), x)), []
        for down in self.down:
            skips.append(x)
            x = down(_padded(x))
        for narrow, up in zip(self.narrow[::-1], self.up[::-1], strict=True):
            skip = skips.pop()
            x = up(skip + functional.interpolate(narrow(x), skip.shape[2:], mode="bilinear"))
        return x
