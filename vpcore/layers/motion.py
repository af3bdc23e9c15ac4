"""Moving a map along flows."""

import torch
from torch import Tensor
from torch.nn import functional

from vpcore.layers.cells import full_precision


def finite_flow(flow: Tensor) -> Tensor:
    """In full precision, since bfloat16 cannot tell the pixels of a wide map apart.

    It has no NaN either: with one in its grid, `grid_sample`'s backward pass ends the process.
    """
    return full_precision(flow).nan_to_num(0.0, 1e6, -1e6)


def sampling_grid(across: Tensor, down: Tensor) -> Tensor:
    """For `grid_sample`: each cell's place plus a shift, in which the map's side is 2.

    The shifts are `[..., height, width]`, and the grid has a last axis of x and y.
    """
    rows, columns = (
        (2 * torch.arange(side, dtype=down.dtype, device=down.device) + 1) / side - 1
        for side in down.shape[-2:]
    )
    return torch.stack([columns + across, rows[:, None] + down], dim=-1)


def bilinear_neighbours(places: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """The two nearest indices along an axis, and their weights: `[batch, 2, ...]`.

    The indices count a margin of one cell at each end, on which all places outside fall.
    """
    places = places.clamp(-1, side)
    low = places.detach().floor()
    indices = torch.stack([low, low + 1], dim=1).clamp(max=side).long() + 1
    return indices, torch.stack([1 - (places - low), places - low], dim=1)


def warp(x: Tensor, flows: Tensor, padding: str = "zeros") -> Tensor:
    """Copies of a map, side by side, each sampled at its pixels' places plus one flow.

    `x` is `[batch, channels, height, width]`, and `flows` `[batch, 2 * copies, height, width]`:
    x and y, in pixels. A flow of zero gives the map itself.
    """
    height, width = x.shape[2:]
    across, down = finite_flow(flows).unflatten(1, (-1, 2)).unbind(2)
    grid = sampling_grid(across * (2 / width), down * (2 / height)).flatten(1, 2)
    copies = functional.grid_sample(
        full_precision(x), grid, padding_mode=padding, align_corners=False
    )
    return copies.unflatten(2, (-1, height)).transpose(1, 2).flatten(1, 2)
