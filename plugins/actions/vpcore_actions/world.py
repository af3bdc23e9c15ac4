"""A round pusher that shoves a puck over a table. A place is x and y, in pixels."""

import numpy as np

SIDE = 32
PUSHER_RADIUS, PUCK_RADIUS = 3.0, 4.0
MAX_MOVE = 3.0
"""Pixels a frame, on each axis."""
PUSHER_COLOUR, PUCK_COLOUR = np.array([[64, 160, 255], [255, 128, 32]], np.float32)


def step(pusher: np.ndarray, puck: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both places after the pusher has made one move. Neither can leave the table."""
    pusher = _on_table(pusher + action.clip(-MAX_MOVE, MAX_MOVE), PUSHER_RADIUS)
    apart = puck - pusher
    distance = np.linalg.norm(apart, axis=-1, keepdims=True).clip(min=1e-6)
    overlap = (PUSHER_RADIUS + PUCK_RADIUS - distance).clip(min=0)
    return pusher, _on_table(puck + apart / distance * overlap, PUCK_RADIUS)


def render(pusher: np.ndarray, puck: np.ndarray) -> np.ndarray:
    """uint8 frames `[..., height, width, 3]`, with the pusher on top."""
    top, below = _disc(pusher, PUSHER_RADIUS), _disc(puck, PUCK_RADIUS)
    return (top * PUSHER_COLOUR + (1 - top) * below * PUCK_COLOUR).round().astype(np.uint8)


def _on_table(place: np.ndarray, radius: float) -> np.ndarray:
    return place.clip(radius, SIDE - 1 - radius)


def _disc(centre: np.ndarray, radius: float) -> np.ndarray:
    """How much of each pixel a disc covers, `[..., height, width, 1]`."""
    x, y = np.moveaxis((np.arange(SIDE) - centre[..., None]).astype(np.float32) ** 2, -2, 0)
    distance = np.sqrt(x[..., None, :] + y[..., :, None])
    return (radius + 0.5 - distance).clip(0, 1)[..., None]
