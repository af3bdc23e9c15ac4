"""Poses, skeletons and keypoints as stick figures."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from vpcore.media.bodies import ACROSS
from vpcore.media.colours import class_colour
from vpcore.signals import Signal

POSE_KINDS = ("pose", "skeleton")
POSE_SIDE = 224
OVERSAMPLING = 2
AZIMUTH, ELEVATION = math.radians(20), math.radians(17)
"""The camera stands a little ahead and above, so that the legs and the floor show."""
TRAIL_STEPS = 60
BACKGROUND, TILES = (250, 250, 252), ((232, 234, 238), (210, 214, 222))
TRAIL_COLOUR = (230, 120, 20)
LEFT_COLOUR, MIDDLE_COLOUR, RIGHT_COLOUR = (40, 110, 200), (50, 54, 62), (200, 60, 60)
"""Of bones whose joint is named left, neither, or right."""


def staged(
    signal: Signal, context: np.ndarray | None, futures: Sequence[np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Sequences `[time, ...]` made ready for `render_pose`.

    All are turned so that the context's stride runs across the picture. Each step of a skeleton
    gets further rows, with the root's latest positions.
    """
    past = (futures[0][:0] if context is None else context)[..., :3]
    if signal.shape[1] == 2:
        return past, list(futures)
    seen = np.nan_to_num(past if len(past) > 1 else futures[0][..., :3])
    turn, shift = _stride_axes(seen, signal).T @ _axes(signal), np.zeros(3)
    if signal.kind == "skeleton":
        above = (seen @ signal.up).min() - (signal.floor or 0)
        # A clip with a floor of its own is put on the usual one.
        if abs(above) > 0.25 * _size(seen[0], signal):
            shift = -above * np.array(signal.up)
    sequences = [np.concatenate([past, future[..., :3]]) @ turn + shift for future in futures]
    if signal.kind == "skeleton":
        sequences = [_with_trail(steps) for steps in sequences]
    return sequences[0][: len(past)], [steps[len(past) :] for steps in sequences]


def render_pose(joints: np.ndarray, signal: Signal) -> Image.Image:
    """One pose, or one skeleton on its floor with the camera following its root."""
    side = OVERSAMPLING * POSE_SIDE
    image = Image.new("RGB", (side, side), BACKGROUND)
    pen, points = ImageDraw.Draw(image), joints[:, :3].astype(float)
    if signal.kind == "skeleton":
        points = points @ _axes(signal).T - [0, signal.floor or 0, 0]
        points /= _size(points, signal)
        spots = _paint_floor(pen, points, signal, side)
    else:
        flat = _projected(points @ _axes(signal).T) if points.shape[1] == 3 else points
        spots = side * (0.5 + 0.45 * flat / (signal.peak / 2))
    visible, spots = np.isfinite(spots).all(1), spots.clip(-1e4, 1e4)
    for joint, other in signal.bones:
        if visible[joint] and visible[other]:
            pen.line([*spots[joint], *spots[other]], _colour(signal, joint), 3 * OVERSAMPLING)
    for joint in np.flatnonzero(visible).tolist():
        pen.circle(spots[joint].tolist(), 2 * OVERSAMPLING, _colour(signal, joint))
    return image.reduce(OVERSAMPLING)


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


def _paint_floor(
    pen: ImageDraw.ImageDraw, points: np.ndarray, signal: Signal, side: int
) -> np.ndarray:
    """Tiles, trail and shadow, for points in body sizes with Y up. Gives the joints' spots."""
    centre = np.nan_to_num(points[0], posinf=0, neginf=0) * [1, 0, 1]

    def spots(world: np.ndarray) -> np.ndarray:
        return (side * ([0.5, 0.82] + _projected(world - centre) / 2.35)).clip(-1e4, 1e4)

    # Tiles are half a body size wide and fixed in the world, so they pass by as the body travels.
    corners = np.array([[0, 0, 0], [1, 0, 0], [1, 0, 1], [0, 0, 1]])
    for x, z in np.mgrid[-6:7, -5:8].reshape(2, -1).T + np.floor(2 * centre[::2]):
        tile = spots((corners + np.array([x, 0, z])) / 2)
        pen.polygon(tile.ravel().tolist(), TILES[int(x + z) % 2])
    shadow = spots(np.nan_to_num(points) * [1, 0, 1])
    for joint, other in signal.bones:
        pen.line([*shadow[joint], *shadow[other]], (175, 180, 190), 2 * OVERSAMPLING)
    if len(points) > signal.channels:
        pen.line(shadow[signal.channels :].ravel().tolist(), TRAIL_COLOUR, 2 * OVERSAMPLING)
    return spots(points[: signal.channels])


def _axes(signal: Signal) -> np.ndarray:
    """Rows that point to the picture's right, up, and towards the camera."""
    up = np.array(signal.up)
    right = np.eye(3)[1 if up[0] else 0]
    return np.stack([right, up, np.cross(right, up)])


def _stride_axes(poses: np.ndarray, signal: Signal) -> np.ndarray:
    """As `_axes`, with right along the main horizontal motion, or else where the body faces."""
    right, up, _ = _axes(signal)
    moves = np.diff(poses, axis=0).reshape(-1, 3)
    if ACROSS in signal.groups:
        first, second = poses[-1, list(signal.groups[ACROSS])]
        right = np.cross(up, first - second)
    else:
        right = right * np.ptp(poses)
    moves = np.vstack([moves - np.outer(moves @ up, up), 0.1 * right])
    right = np.linalg.eigh(moves.T @ moves).eigenvectors[:, -1] if moves.any() else _axes(signal)[0]
    right = right if moves.sum(0) @ right >= 0 else -right
    return np.stack([right, up, np.cross(right, up)])


def _projected(points: np.ndarray) -> np.ndarray:
    """From right, up and near to a picture's right and down."""
    x, y, z = points.T
    near = math.cos(AZIMUTH) * z + math.sin(AZIMUTH) * x
    right = math.cos(AZIMUTH) * x - math.sin(AZIMUTH) * z
    return np.stack([right, math.sin(ELEVATION) * near - math.cos(ELEVATION) * y], axis=1)


def _size(points: np.ndarray, signal: Signal) -> float:
    """The longest chain of a skeleton's bones from its root, which no pose changes."""
    chains = np.zeros(signal.channels)
    for child, parent in signal.bones:
        chains[child] = chains[parent] + np.linalg.norm(points[child] - points[parent])
    return float(np.nan_to_num(chains).max()) or 1.0


def _with_trail(steps: np.ndarray) -> np.ndarray:
    earlier = (np.arange(len(steps))[:, None] - np.arange(TRAIL_STEPS)).clip(min=0)
    return np.concatenate([steps, steps[earlier, 0]], axis=1)


def _colour(signal: Signal, joint: int) -> tuple[int, int, int]:
    name = signal.names[joint].lower() if signal.names else ""
    if "left" in name:
        return LEFT_COLOUR
    return RIGHT_COLOUR if "right" in name else MIDDLE_COLOUR
