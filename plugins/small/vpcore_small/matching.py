"""Finding how frames move, and moving them on."""

from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

CELL = 4
"""Motion is matched and predicted for cells of this many pixels a side."""


def correlation(now: Tensor, before: Tensor, reach: int) -> Tensor:
    """How well each cell of `now` matches `before`, for every move of up to `reach` pixels.

    `[batch, height, width]` twice to `[batch, moves, height / CELL, width / CELL]`.
    """
    side = 2 * reach + 1
    # Cells lie along the last axis, so each product below runs over whole rows of memory.
    cells = functional.unfold(now[:, None], CELL, stride=CELL)[:, :, None, None] / CELL**2
    around = functional.unfold(before[:, None], CELL + 2 * reach, padding=reach, stride=CELL)
    around = around.unflatten(1, (CELL + 2 * reach, -1))
    total = torch.zeros_like(around[:, :side, :side])
    for index, (y, x) in enumerate(product(range(CELL), repeat=2)):
        total = torch.addcmul(total, cells[:, index], around[:, y : y + side, x : x + side])
    return total.flatten(1, 2).unflatten(2, (now.shape[1] // CELL, -1))


def moves(reach: int) -> Tensor:
    """`[moves, 2]`: the x and y of each channel of `correlation`."""
    steps = reach - torch.arange(2.0 * reach + 1)
    return torch.cartesian_prod(steps, steps).flip(1)


def splat(values: Tensor, shifts: Tensor) -> Tensor:
    """Carry every pixel of every layer forward, and add up what lands on each pixel.

    `values` is `[batch, layers, channels, height, width]`, and `shifts`
    `[batch, steps, layers, 2, height, width]`.
    The result is `[batch, steps, channels, height, width]`.
    """
    channels, height, width = values.shape[2:]
    steps, device = shifts.shape[1], values.device
    # The canvas has a margin that takes whatever leaves the frame.
    x = (shifts[:, :, :, 0] + torch.arange(1, width + 1, device=device)).clamp(0, width + 1)
    y = (shifts[:, :, :, 1] + torch.arange(1, height + 1, device=device)[:, None]).clamp(
        0, height + 1
    )
    left, top = x.detach().floor(), y.detach().floor()
    right, down = x - left, y - top
    both = right * down
    shares = torch.stack([1 - right - down + both, right - both, down - both, both], dim=2)
    # All four shares go to the top left pixel, on canvases of their own, which are then shifted.
    amounts = (
        (shares[:, :, :, None] * values.transpose(1, 2)[:, None, None]).flatten(4).flatten(2, 3)
    )
    places = (top * (width + 2) + left).long().flatten(2)[:, :, None].expand_as(amounts)
    canvas = amounts.new_zeros(*amounts.shape[:3], (height + 2) * (width + 2))
    canvas = canvas.scatter_add(3, places, amounts).reshape(
        -1, steps, 4, channels, height + 2, width + 2
    )
    own, from_left, from_above, diagonal = canvas.unbind(2)
    upper = own[..., 1:-1] + from_left[..., :-2]
    lower = from_above[..., 1:-1] + diagonal[..., :-2]
    return upper[..., 1:-1, :] + lower[..., :-2, :]
