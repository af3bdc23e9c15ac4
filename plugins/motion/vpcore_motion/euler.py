"""Euler angles that go on from earlier ones, so that an animator's curves do not jump."""

from collections.abc import Sequence

import numpy as np

GIMBAL_LOCK = 1e-5
"""Where the middle angle's cosine is less, the first and the last axis count as one."""


def to_euler(matrices: np.ndarray, axes: Sequence[int], before: np.ndarray) -> np.ndarray:
    """`[time, axes]` in radians, whose rotations multiply in this order to `[time, 3, 3]`.

    Args:
        matrices: With fewer than three axes, they must be rotations that those can make.
        axes: One to three different ones.
        before: The angles of the frame before the first.
    """
    i, j, k = [*axes, *(axis for axis in range(3) if axis not in axes)]
    sign = 1 if (j - i) % 3 == 1 else -1
    angles = [before]
    for matrix in matrices:
        if len(axes) < 3:
            first = np.arctan2(sign * matrix[k, j], matrix[j, j])
            second = np.arctan2(sign * matrix[i, k], matrix[i, i])
            candidates = np.array([[first, second]])[:, : len(axes)]
        else:
            cosine = np.hypot(matrix[j, k], matrix[k, k])
            first = np.arctan2(-sign * matrix[j, k], matrix[k, k])
            first = first if cosine > GIMBAL_LOCK else angles[-1][0]
            second = np.arctan2(sign * matrix[i, k], cosine)
            # With the first rotation undone, row j holds the third alone, even in a gimbal lock.
            row = np.cos(first) * matrix[j] + sign * np.sin(first) * matrix[k]
            third = np.arctan2(sign * row[i], row[j])
            flipped = [first + np.pi, np.pi - second, third + np.pi]
            candidates = np.array([[first, second, third], flipped])
        # Take the equivalent angles that are nearest to the frame before.
        changes = (candidates - angles[-1] + np.pi) % (2 * np.pi) - np.pi
        angles.append(angles[-1] + changes[np.abs(changes).sum(1).argmin()])
    return np.array(angles[1:])
