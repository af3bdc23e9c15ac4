"""Blurring, resizing and moving maps, in full precision.

Blurs and resizes are two matrix products. On a CPU that is quicker than `interpolate`, above all
in the backward pass, and it takes any size.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from vpcore.layers import (
    bilinear_neighbours,
    finite_flow,
    full_precision,
    sampling_grid,
    without_autocast,
)

SMOOTH = 0.55
"""The narrowest Gaussian, in cells, that enlarges a map without showing its grid."""


def _gaussian(old: int, new: int, sigma: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    centres = (torch.arange(new, dtype=dtype, device=device) + 0.5) * (old / new) - 0.5
    distances = centres[:, None] - torch.arange(old, dtype=dtype, device=device)
    weights = (distances.square() * (-0.5 / sigma**2)).softmax(1)
    return weights * (weights > 1e-7)  # products with denormal numbers are slow


_cached_gaussian = lru_cache(maxsize=256)(_gaussian)


def gaussian_matrix(old: int, new: int, sigma: float, like: Tensor) -> Tensor:
    """`[new, old]`, with rows that sum to 1. `sigma` is in old cells."""
    if torch.compiler.is_compiling():
        return _gaussian(old, new, sigma, like.dtype, like.device)
    with torch.inference_mode(False):  # training may use the same matrix later
        return _cached_gaussian(old, new, sigma, like.dtype, like.device)


def resize(x: Tensor, size: Sequence[int], sigma: float = SMOOTH) -> Tensor:
    """The last two axes at another size, blurred by `sigma` of their present cells."""
    x = full_precision(x)
    rows = gaussian_matrix(x.shape[-2], size[0], sigma, x)
    columns = gaussian_matrix(x.shape[-1], size[1], sigma, x)
    # Each autocast region becomes a subgraph of an export, and there are a hundred of them.
    with nullcontext() if torch.compiler.is_exporting() else without_autocast(x):
        return (rows @ x) @ columns.T


def blur(x: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur of the last two axes, which keeps a constant map constant at its edges."""
    return resize(x, x.shape[-2:], sigma)


def reduced(size: Sequence[int], factor: int) -> tuple[int, int]:
    """A size divided by a factor, rounded up."""
    return -(-size[0] // factor), -(-size[1] // factor)


def shrink(x: Tensor, factor: int) -> Tensor:
    """Local means over about `factor` cells a side."""
    return resize(x, reduced(x.shape[-2:], factor), factor / 2)


def area_means(x: Tensor, size: Sequence[int]) -> Tensor:
    """Frames `[batch, time, channels, ...]` at a size that is the same or smaller."""
    if tuple(x.shape[-2:]) == tuple(size):
        return x
    return functional.interpolate(x.flatten(0, 1), size, mode="area").unflatten(0, x.shape[:2])


def enlarged(x: Tensor, size: Sequence[int]) -> Tensor:
    """`resize`, but a map that has this size already stays sharp."""
    return x if tuple(x.shape[-2:]) == tuple(size) else resize(x, size)


def local_means(x: Tensor, weight: Tensor, sigma: float, size: Sequence[int]) -> Tensor:
    """As `resize`, with a positive weight for each cell."""
    return resize(x * weight, size, sigma) / resize(weight, size, sigma)


def count_to(last: int, like: Tensor) -> Tensor:
    """1, 2, ... `last`, in the type and on the device of a tensor."""
    return torch.arange(1, last + 1, dtype=like.dtype, device=like.device)


def per_side(flow: Tensor, size: Sequence[int]) -> Tensor:
    """A flow `[..., 2, height, width]` in pixels of a frame of this size, as shares of its sides.

    In that unit, the same flow moves maps of any resolution.
    """
    across, down = flow.unbind(-3)
    return torch.stack([across / size[1], down / size[0]], dim=-3)


def source_grid(flow: Tensor, size: Sequence[int]) -> Tensor:
    """`[..., height, width, 2]`: where each cell comes from, for a flow `per_side`."""
    shift = -2 * finite_flow(flow).clamp(-8, 8)
    return sampling_grid(*enlarged(shift, size).unbind(-3))


def warp(x: Tensor, flows: Tensor, padding: str = "border") -> Tensor:
    """One map `[batch, channels, ...]`, moved by each of `flows`, `[batch, time, 2, ...]`."""
    grid = source_grid(flows, x.shape[-2:])
    moved = functional.grid_sample(
        full_precision(x), grid.flatten(1, 2), padding_mode=padding, align_corners=False
    )
    return moved.unflatten(2, grid.shape[1:3]).transpose(1, 2)


def warp_each(x: Tensor, flows: Tensor, padding: str = "border") -> Tensor:
    """Maps `[batch, time, channels, ...]`, each moved by its own flow."""
    moved = warp(x.flatten(0, 1), flows.flatten(0, 1)[:, None], padding)
    return moved[:, 0].unflatten(0, x.shape[:2])


def splat(values: Tensor, flow: Tensor) -> Tensor:
    """Add each cell's values to the four cells around where its flow, in cells, takes it.

    Both are `[batch, channels, height, width]`. The result has a margin of one cell, which gathers
    all that leaves the map.
    """
    batch, channels, height, width = values.shape
    across, down = flow.nan_to_num(0.0).unbind(1)
    columns, column_weights = bilinear_neighbours(
        across + torch.arange(width, device=flow.device), width
    )
    rows, row_weights = bilinear_neighbours(
        down + torch.arange(height, device=flow.device)[:, None], height
    )
    index = (rows[:, :, None] * (width + 2) + columns[:, None]).flatten(1)
    weights = (row_weights[:, :, None] * column_weights[:, None]).flatten(1, 2)
    shares = (values[:, :, None] * weights[:, None]).flatten(2)
    sums = shares.new_zeros(batch, channels, (height + 2) * (width + 2))
    sums = sums.scatter_add(2, index[:, None].expand_as(shares), shares)
    return sums.unflatten(2, (height + 2, width + 2))
