"""Convolution with a fraction of the multiplications (Lavin and Gray, 2016).

A map is cut into tiles, and tiles and kernels are read as polynomials. Their values at a few points
are multiplied, one matrix product for each point, and the result is interpolated from those. A
stride is folded into the channels, and a transposed convolution is the same road taken backwards.
"""

from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

TILE = 4
POINTS = (0, 1, -1, 0.5, -2, 2, -0.5)
"""With infinity, enough for kernels of 5. These keep the error under 1e-5 of the result's size."""
TILES_AT_ONCE = 256
"""More would leave the cache."""
FEWEST_CHANNELS = 64
"""With fewer, cutting and joining the tiles costs what the products save."""
FEWEST_TILES_FOR_ONE_CALL = 128
GEOMETRIES = {(3, 1, 1), (5, 1, 2), (4, 2, 1)}
"""Kernel, stride and padding."""


def suits(conv: Any, dtype: torch.dtype) -> bool:
    """Whether a layer gains. On a CPU with wider vectors, the direct way is hard to beat."""
    return (
        dtype == conv.weight.dtype == torch.float32
        and torch.backends.cpu.get_cpu_capability() == "AVX2"
        and (conv.groups, conv.dilation, conv.output_padding) == (1, (1, 1), (0, 0))
        and conv.padding_mode == "zeros"
        and any(
            (conv.kernel_size, conv.stride, conv.padding) == tuple((n, n) for n in geometry)
            for geometry in GEOMETRIES
        )
        and min(len(conv.weight), conv.weight.shape[1] * conv.stride[0]) >= FEWEST_CHANNELS
    )


def count_tiles(conv: Any, x: Tensor) -> int:
    """How many whole tiles a layer's input is, or 0 if it cannot be cut into them."""
    step = TILE if conv.transposed else TILE * conv.stride[0]
    if x.ndim != 4 or x.dtype != torch.float32 or x.shape[2] % step or x.shape[3] % step:
        return 0
    return x[:, 0].numel() // step**2


class Tiling(NamedTuple):
    """Between a map and its tiles' values, `[points, tiles, stride * stride * channels]`."""

    matrix: Tensor
    margin: int = 0
    stride: int = 1

    def values(self, x: Tensor) -> Tensor:
        """Of `[batch, height, width, channels]`."""
        step, s = TILE * self.stride, self.stride
        x = functional.pad(x, [0, 0] + 4 * [self.margin]) if self.margin else x
        for axis in (2, 1):
            x = x.unfold(axis, step + 2 * self.margin, step).unflatten(-1, (-1, s))
        tiles = x.permute(6, 4, 0, 1, 2, 7, 5, 3).reshape(self.matrix.shape[1], -1)
        return (self.matrix @ tiles).view(len(self.matrix), -1, s * s * x.shape[3])

    def draw(self, values: Tensor, into: Tensor) -> None:
        """The transpose of `values`, so tiles that overlap are added up."""
        step, s, edge = TILE * self.stride, self.stride, self.margin
        batch, height, width, channels = into.shape
        rows, columns, span = height // step, width // step, TILE + 2 * edge // s
        tiles = (self.matrix.T @ values.flatten(1)).view(span, span, batch, rows, columns, s, -1)
        tiles = tiles.permute(2, 3, 0, 5, 4, 1, 6)
        if not edge:
            into.view(tiles.shape).copy_(tiles)
            return
        whole = tiles.new_zeros(batch, rows + 1, TILE, s, columns + 1, TILE, s * channels)
        for down, band in enumerate(tiles.split(TILE, 2)):
            for right, part in enumerate(band.split(TILE, 5)):
                there = whole.narrow(1, down, rows).narrow(4, right, columns)
                there[:, :, : part.shape[2], :, :, : part.shape[5]].add_(part)
        whole = whole.view(batch, height + step, width + step, channels)
        into.copy_(whole[:, edge : edge + height, edge : edge + width])


@cache
def _matrices(side: int) -> tuple[Tensor, ...]:
    """`[points, pixels]`, for a kernel, a tile with its margin, and a tile of the result."""
    span = TILE + side - 1
    points = torch.tensor(POINTS[: span - 1], dtype=torch.float64)

    def powers(terms: int) -> Tensor:
        at_infinity = torch.eye(terms, dtype=torch.float64)[-1:]
        return torch.cat([torch.linalg.vander(points, N=terms), at_infinity])

    parts = powers(side), powers(span).inverse().T.contiguous(), powers(TILE)
    return tuple(torch.kron(part, part).float() for part in parts)


class Winograd:
    """A layer's convolution with these weights. It sums their gradient over calls."""

    def __init__(self, conv: Any, weight: Tensor) -> None:
        stride, self.transposed = conv.stride[0], conv.transposed
        self.kernel, fine, coarse = _matrices(weight.shape[2] // stride)
        sides = Tiling(fine, conv.padding[0], stride), Tiling(coarse)
        self.source, self.result = sides[::-1] if self.transposed else sides
        taps = weight.unflatten(3, (-1, stride)).unflatten(2, (-1, stride))
        taps = taps.permute(2, 4, 3, 5, 1, 0)
        self.taps = taps.shape
        values = self.kernel @ taps.reshape(self.kernel.shape[1], -1)
        self.weight = values.view(len(values), -1, len(weight))  # [points, fine, coarse]
        self.of_bias = weight.new_zeros(weight.shape[self.transposed])

    @cached_property
    def of_weight(self) -> Tensor:
        return torch.zeros_like(self.weight)

    def _pieces(self, *maps: Tensor) -> Iterator[tuple[Tensor, ...]]:
        tiles = maps[0][0, 0].numel() // (TILE * self.source.stride) ** 2
        count = max(1, TILES_AT_ONCE // tiles)
        return zip(*(x.movedim(1, -1).split(count) for x in maps), strict=True)

    def __call__(self, x: Tensor, bias: Tensor | None) -> Tensor:
        size = (side * self.result.stride // self.source.stride for side in x.shape[2:])
        shape = len(x), len(self.of_bias), *size
        y = torch.empty(shape, dtype=x.dtype, memory_format=torch.channels_last)
        weight = self.weight.mT if self.transposed else self.weight
        for piece, into in self._pieces(x, y):
            self.result.draw(self.source.values(piece) @ weight, into)
            if bias is not None:
                into.add_(bias)
        return y

    def backward(self, x: Tensor, gradient: Tensor) -> Tensor:
        """Add to the weights' gradient, and return that of `x`."""
        of_x = torch.empty_like(x, memory_format=torch.channels_last)
        weight = self.weight if self.transposed else self.weight.mT
        for piece, of_piece, into in self._pieces(x, gradient, of_x):
            values, of_products = self.source.values(piece), self.result.values(of_piece)
            pair = (of_products.mT, values) if self.transposed else (values.mT, of_products)
            self.of_weight.baddbmm_(*pair)
            self.of_bias += of_piece.sum((0, 1, 2))
            self.source.draw(of_products @ weight, into)
        return of_x

    def gradients(self) -> tuple[Tensor, Tensor]:
        """Of the weights and of a bias, over all calls of `backward`."""
        taps = (self.kernel.T @ self.of_weight.flatten(1)).view(self.taps)
        return taps.permute(5, 4, 0, 2, 1, 3).flatten(4).flatten(2, 3), self.of_bias


def convolve(
    conv: Any, direct: Callable[..., Tensor], x: Tensor, weight: Tensor, *bias: Tensor | None
) -> Tensor:
    """One call, which has to repay the work on the weights by itself."""
    if count_tiles(conv, x) < FEWEST_TILES_FOR_ONE_CALL:
        return direct(x, weight, *bias)
    y: Tensor = _Convolve.apply(conv, x, weight, *(bias or [None]))
    return y


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, conv: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.conv = conv
        ctx.save_for_backward(x, weight)
        return Winograd(conv, weight)(x, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor, Tensor | None]:
        x, weight = ctx.saved_tensors
        tiled = Winograd(ctx.conv, weight)
        of_x = tiled.backward(x, gradient)
        of_weight, of_bias = tiled.gradients()
        return None, of_x, of_weight, of_bias if ctx.needs_input_grad[3] else None
