"""Other views of a training clip: turned about the up axis, and mirrored."""

import re
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vpcore.signals import Signal
from vpcore_motion import quaternions
from vpcore_motion.skeletons import TURNS_ABOUT, limited_axes

_SIDE = re.compile(r"(?i:left|right)|(?<![A-Za-z])[LRlr](?![a-z])")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def turned(clip: np.ndarray, up: Sequence[float], angle: float) -> np.ndarray:
    """Poses or states `[time, joints, 3 or 7]`, turned about the up axis."""
    turn = quaternions.about(torch.tensor(up), torch.tensor(angle))
    positions = clip[..., :3] @ quaternions.to_matrix(turn).numpy().T
    if clip.shape[-1] == 3:
        return positions
    return np.concatenate([positions, clip[..., 3:] @ _product_matrix(turn, left=True)], -1)


class Mirror:
    """Swaps left and right, on a skeleton whose two sides need not have mirrored axes.

    Each joint takes the reflected motion of its twin, with the fixed rotation that makes its mean
    orientation its own again.
    """

    def __init__(self, twins: list[int], up: Sequence[float], states: Tensor) -> None:
        self.twins = twins
        normal = torch.tensor(up).roll(1)
        self.signs = (1 - 2 * normal.abs()).numpy()
        positions, turns = states.split([3, 4], -1)
        to_root = quaternions.inverse(turns[:, :1])
        usual = quaternions.mean(quaternions.multiply(to_root, turns))
        pose = quaternions.rotate(to_root, positions - positions[:, :1]).mean(0)
        sideways = torch.linalg.svd(pose - pose[twins]).Vh[0]
        # Two reflections make a rotation: in the world by `normal`, and in the root by `sideways`.
        world, root = (torch.cat([torch.zeros(1), x]) for x in (normal, sideways))
        fix = quaternions.multiply(
            quaternions.multiply(quaternions.inverse(usual[twins]), root), usual
        )
        self.matrices = _product_matrix(world, left=True) @ _product_matrix(fix, left=False)

    @classmethod
    def of(cls, signal: Signal, takes: Sequence[np.ndarray]) -> "Mirror | None":
        """None, unless the joints' names tell two like sides, and no joint is a hinge."""
        index = {name.lower(): joint for joint, name in enumerate(signal.names)}
        others = (_SIDE.sub(lambda x: _OTHER_SIDE[x[0].lower()], name) for name in signal.names)
        twins = [index.get(name.lower(), joint) for joint, name in enumerate(others)]
        limited = limited_axes(signal, TURNS_ABOUT)
        symmetric = {(twins[a], twins[b]) for a, b in signal.bones} == set(signal.bones)
        has_sides = twins != sorted(twins)
        if not has_sides or not symmetric or 0 in limited or any(limited.values()):
            return None
        return cls(twins, signal.up, torch.from_numpy(np.concatenate([x[::8] for x in takes])))

    def __call__(self, clip: np.ndarray) -> np.ndarray:
        """Poses or states `[time, joints, 3 or 7]`, mirrored."""
        mirrored = clip[:, self.twins]
        mirrored[..., :3] *= self.signs
        if clip.shape[-1] > 3:
            mirrored[..., 3:] = (mirrored[..., 3:].swapaxes(0, 1) @ self.matrices).swapaxes(0, 1)
        return mirrored


def _product_matrix(factor: Tensor, *, left: bool) -> np.ndarray:
    """`[..., 4, 4]`: `q @ matrix` is the product `factor * q` if `left`, else `q * factor`."""
    factor, basis = factor[..., None, :], torch.eye(4)
    rows = quaternions.multiply(factor, basis) if left else quaternions.multiply(basis, factor)
    return rows.contiguous().numpy()
