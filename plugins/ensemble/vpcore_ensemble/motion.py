"""Flows: a first estimate, which the networks only have to correct, and following them."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from vpcore_ensemble.resampling import SMOOTH, blur, per_side, reduced, resize, splat, warp

CELL = 4
"""Flows and networks work on cells of this many pixels a side."""
FASTEST = 24.0
"""Pixels a frame."""


def lucas_kanade(
    frames: Tensor, valid: Tensor, windows: Sequence[tuple[float, float]], levels: Sequence[int]
) -> Tensor:
    """One velocity for all of `frames`, `[batch, 2, cells, cells]` in pixels a frame.

    Args:
        frames: `[batch, time, channels, height, width]`. A single frame has no motion.
        valid: 1 where `frames` has a value, and 0 elsewhere.
        windows: Gaussian windows, each a sigma in pixels and a weight. Where a narrow one finds no
            texture, the wider ones decide.
        levels: For each iteration, the factor by which the frames are shrunk.
    """
    size = frames.shape[-2:]
    cells = reduced(size, CELL)
    velocity = frames.new_zeros(frames.shape[0], 2, *cells)
    if frames.shape[1] < 2:
        return velocity
    both = torch.stack([frames.detach(), valid])
    pyramid = {level: resize(both, reduced(size, level), 0.7 * level) for level in set(levels)}
    for level in levels:
        values, known = pyramid[level].unbind()
        guess = resize(velocity, values.shape[-2:], SMOOTH * max(1, level / CELL))
        terms = _normal_equations(values, known, guess, level, size)
        sums = [weight * resize(terms, cells, max(sigma / level, 1.5)) for sigma, weight in windows]
        xx, xy, yy, right_x, right_y = torch.stack(sums).sum(0).unbind(1)
        # Along an edge, motion cannot be seen. Damping holds it near the last estimate there.
        damping = 0.003 * (xx + yy) + 1e-5
        xx, yy = xx + damping, yy + damping
        right_x = right_x + 0.9 * damping * velocity[:, 0]
        right_y = right_y + 0.9 * damping * velocity[:, 1]
        solved = torch.stack([yy * right_x - xy * right_y, xx * right_y - xy * right_x], dim=1)
        velocity = (solved / (xx * yy - xy * xy)[:, None]).clamp(-FASTEST, FASTEST)
    return velocity


def _normal_equations(
    values: Tensor, known: Tensor, guess: Tensor, level: int, size: Sequence[int]
) -> Tensor:
    """Each cell's five terms of the least squares for the velocity, linearised about `guess`."""
    flow = per_side(guess, size)[:, None]
    moved, later = warp(values[:, :-1].flatten(1, 2), flow)[:, 0], values[:, 1:].flatten(1, 2)
    moved_known = warp(known[:, :-1].flatten(1, 2), flow, "zeros")[:, 0]
    usable = (moved_known > 0.9) & (known[:, 1:].flatten(1, 2) > 0.9)
    middle = functional.pad((moved + later) / 2, (1, 1, 1, 1), mode="replicate")
    dx = (middle[..., 1:-1, 2:] - middle[..., 1:-1, :-2]) / (2 * level)
    dy = (middle[..., 2:, 1:-1] - middle[..., :-2, 1:-1]) / (2 * level)
    # What grows or fades in place should count for less than what moves.
    errors = (later - moved).square()
    # Clamped, since ONNX's optimiser takes the addition of so small a number to do nothing.
    weights = usable / (errors + 4 * errors.mean((1, 2, 3), keepdim=True)).clamp(min=1e-8)
    right = dx * guess[:, :1] + dy * guess[:, 1:] - (later - moved)
    pairs = ((dx, dx), (dx, dy), (dy, dy), (dx, right), (dy, right))
    return torch.stack([(weights * a * b).mean(1) for a, b in pairs], dim=1)


def trajectories(velocity: Tensor, steps: int) -> Tensor:
    """`[batch, steps, 2, ...]`: how far what is in each cell has come, in a steady flow.

    The velocity and the result are `per_side`.
    """
    flows = [velocity]
    for _ in range(steps - 1):
        flows.append(flows[-1] + warp(velocity, flows[-1][:, None])[:, 0])
    return torch.stack(flows, dim=1)


def inverted(flows: Tensor, weight: Tensor) -> Tensor:
    """From how many pixels each cell goes, to how far what arrives in each cell has come.

    Moving the flow forward, and not the pixels, leaves no cracks where a thing stretches.
    `flows` is `[batch, steps, 2, *cells]`, and `weight` `[batch, 1, *cells]`.
    """
    weight = weight[:, None].expand(-1, flows.shape[1], -1, -1, -1).flatten(0, 1)
    flat = flows.flatten(0, 1)
    sums = splat(torch.cat([weight * flat, weight], dim=1), flat / CELL)
    total, arrived = (blur(sums, 0.6) + 0.03 * blur(sums, 2))[..., 1:-1, 1:-1].split([2, 1], dim=1)
    # Where nothing arrives, a cell keeps its own flow. With none, what has left would still show.
    return ((total + 1e-6 * flat) / (arrived + 1e-6)).unflatten(0, flows.shape[:2])
