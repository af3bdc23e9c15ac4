"""Poses and keypoints as stick figures."""

import numpy as np
from PIL import Image, ImageDraw

from vpcore.media.colours import class_colour
from vpcore.signals import Signal

POSE_SIDE = 192


def render_pose(joints: np.ndarray, signal: Signal) -> Image.Image:
    """One pose, `[joints, 2 or 3]`, on a black square."""
    if joints.shape[1] == 3:
        # Y is up. Seen from a little to the side and above, so that depth shows.
        x, y, z = joints.T
        depth = 0.77 * z - 0.64 * x
        joints = np.stack([0.77 * x + 0.64 * z, 0.2 * depth - y], axis=1)
    spots = POSE_SIDE * (0.5 + 0.45 * joints / (signal.peak / 2))
    canvas = Image.new("RGB", (POSE_SIDE, POSE_SIDE))
    return add_skeleton(canvas, spots, np.isfinite(spots).all(1), signal)


def add_skeleton(
    image: Image.Image, spots: np.ndarray, visible: np.ndarray, signal: Signal
) -> Image.Image:
    """Paint the visible spots, `[points, 2]` in pixels, and the bones between them."""
    pen, spots = ImageDraw.Draw(image), spots.clip(-1e4, 1e4)
    for start, end in signal.bones:
        if visible[start] and visible[end]:
            pen.line([*spots[start], *spots[end]], fill=(225, 225, 225), width=2)
    for index in np.flatnonzero(visible):
        pen.circle(spots[index].tolist(), 2.5, fill=class_colour(int(index)))
    return image
