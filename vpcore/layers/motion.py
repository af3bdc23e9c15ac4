"""Moving a map along flows."""

import torch
from torch import Tensor
from torch.nn import functional

from vpcore.layers.cells import full_precision


def warp(x: Tensor, flows: Tensor, padding: str = "zeros") -> Tensor:
    """Copies of a map, side by side, each sampled at its pixels' places plus one flow.

    `x` is `[batch, channels, height, width]`, and `flows` `[batch, 2 * copies, height, width]`:
    x and y, in pixels. A flow of zero gives the map itself.
    """
    height, width = x.shape[2:]
    # bfloat16 cannot tell the pixels of a wide map apart.
    across, down = full_precision(flows).unflatten(1, (-1, 2)).unbind(2)
    across = (2 * (across + torch.arange(width, device=x.device)) + 1) / width - 1
    down = (2 * (down + torch.arange(height, device=x.device)[:, None]) + 1) / height - 1
    grid = torch.stack([across, down], dim=-1).flatten(1, 2)
    # torch's backward pass on a CPU ends the process if the grid holds NaN.
    grid = grid.nan_to_num(0.0, 1e6, -1e6)
    copies = functional.grid_sample(
        full_precision(x), grid, padding_mode=padding, align_corners=False
    )
    return copies.unflatten(2, (-1, height)).transpose(1, 2).flatten(1, 2)
