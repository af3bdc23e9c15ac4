"""A smooth optical flow of a few frames, by Lucas and Kanade's method from coarse to fine."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from vpcore.layers import sampling_grid

MAX_SIDE = 128
"""The flow is estimated on frames that are halved until they are no larger."""
MIN_SIDE = 12
ITERATIONS = 3
WINDOW = 1 / 8
"""The window's sigma, as a share of the finest level's longer side. Coarser levels keep it in
cells, so that the coarsest has one motion for the whole frame."""
DAMPING = 0.01
"""Relative to the mean squared gradient. Where there is less texture, the coarser flow stays."""


def sample(
    maps: Tensor, shift: Tensor, padding: str = "border", size: Sequence[int] | None = None
) -> Tensor:
    """Maps `[batch, channels, height, width]`, read at each cell's place plus `shift`.

    `shift` is `[batch, 2, height, width]`: x and y in the pixels of a frame of `size`, by default
    the maps' own.
    """
    height, width = size or maps.shape[-2:]
    grid = sampling_grid(shift[:, 0] * (2 / width), shift[:, 1] * (2 / height))
    return functional.grid_sample(maps, grid, padding_mode=padding, align_corners=False)


def estimate_flow(frames: Tensor, floor: float | None) -> Tensor:
    """The steady flow of `[batch, time, height, width]`, on a coarser grid, in pixels a step."""
    height, width = frames.shape[-2:]
    known = frames.isfinite()
    level = torch.stack([_standardised(frames, known, floor), known.float()], dim=2).flatten(0, 1)
    pyramid = []
    while True:
        if max(level.shape[-2:]) <= MAX_SIDE or min(level.shape[-2:]) < 2 * MIN_SIDE:
            pyramid.append(level.unflatten(0, frames.shape[:2]))
        if min(level.shape[-2:]) < 2 * MIN_SIDE:
            break
        half = [(side + 1) // 2 for side in level.shape[-2:]]
        level = functional.interpolate(level, half, mode="bilinear", antialias=True)
    # Between levels, the flow is in shares of the frame's width and height.
    flow = level.new_zeros(len(frames), 2, 1, 1)
    sigma = max(4.0, WINDOW * max(pyramid[0].shape[-2:]))
    for level in reversed(pyramid):
        rows, columns = level.shape[-2:]
        flow = _scaled(
            functional.interpolate(flow, (rows, columns), mode="bilinear"), columns, rows
        )
        for _ in range(ITERATIONS):
            flow = _refined(level, flow, sigma)
        flow = _scaled(flow, 1 / columns, 1 / rows)
    return _scaled(flow, width, height)


def _scaled(flow: Tensor, x: float, y: float) -> Tensor:
    return torch.stack([flow[:, 0] * x, flow[:, 1] * y], dim=1)


def _standardised(frames: Tensor, known: Tensor, floor: float | None) -> Tensor:
    """Each clip with a mean of 0 and a mean deviation of 1, and 0 where it is missing."""
    axes = (1, 2, 3)
    values = torch.where(known, frames, torch.nan)
    if floor is not None:
        # An amount is skewed: without the logarithm a few heavy cells would decide the flow.
        amount = (values - floor).clamp(min=0)
        values = (amount / amount.nanmean(axes, keepdim=True)).log1p()
    values = values - values.nanmean(axes, keepdim=True)
    values = values / values.abs().nanmean(axes, keepdim=True)
    return values.nan_to_num(0, 0, 0).float()


def _window(length: int, sigma: float, like: Tensor) -> Tensor:
    """`[length, length]`: the matrix of a Gaussian blur along one axis."""
    steps = torch.arange(length, device=like.device, dtype=like.dtype)
    offsets = (steps[:, None] - steps).abs() / sigma
    # Tails that are not cut off reach denormal numbers, which are slow on a CPU.
    return torch.where(offsets <= 3, -0.5 * offsets.square(), -torch.inf).softmax(-1)


def _refined(level: Tensor, flow: Tensor, sigma: float) -> Tensor:
    """One Gauss-Newton step. `level` is `[batch, time, 2, h, w]`: values, and 1 where known."""
    earlier = sample(level[:, :-1].flatten(1, 2), -flow, "zeros").unflatten(1, (-1, 2))
    before, after = earlier[:, :, 0], level[:, 1:, 0]
    # A difference counts only if all the cells that it reads are known.
    known = functional.pad(earlier[:, :, 1] * level[:, 1:, 1] > 0.99, (1, 1, 1, 1))
    valid = known[..., 1:-1, 1:-1] & known[..., :-2, 1:-1] & known[..., 2:, 1:-1]
    valid = valid & known[..., 1:-1, :-2] & known[..., 1:-1, 2:]
    dy, dx = (x * valid for x in torch.gradient((before + after) / 2, dim=(2, 3)))
    # Solve for the whole flow, not for its change, so that it stays smooth.
    moved = before - after + dx * flow[:, :1] + dy * flow[:, 1:]
    products = [dx * dx, dx * dy, dy * dy, dx * moved, dy * moved]
    sums = torch.stack([product.sum(1) for product in products], dim=1)
    rows, columns = _window(flow.shape[-2], sigma, flow), _window(flow.shape[-1], sigma, flow).T
    # The window's means give each cell its normal equations, [[xx, xy], [xy, yy]] flow = [xt, yt].
    xx, xy, yy, xt, yt = (rows @ sums @ columns).unbind(1)
    u, v = (rows @ flow @ columns).unbind(1)
    # Damping pulls the solution towards the blurred flow so far, (u, v).
    damping = DAMPING * (xx + yy).mean((1, 2), keepdim=True) + 1e-6
    xx, yy, xt, yt = xx + damping, yy + damping, xt + damping * u, yt + damping * v
    determinant = xx * yy - xy * xy
    return torch.stack([yy * xt - xy * yt, xx * yt - xy * xt], dim=1) / determinant[:, None]
