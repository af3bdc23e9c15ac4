"""Sprites that move in a frame and bounce off its walls."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vpcore.components import Split

Motion = Literal["steady", "speed", "direction"]

SIZES: dict[Split, int] = {"train": 10**9, "val": 10_000, "test": 10_000}
CHANGE_EVERY = 5
"""Frames between changes of speed or direction."""


def generators(split: Split, indices: Sequence[int]) -> list[np.random.Generator]:
    """One for each clip, so that a clip depends on nothing but its split and its index."""
    return [np.random.default_rng([list(SIZES).index(split), index]) for index in indices]


class Course(NamedTuple):
    """How objects move."""

    motion: Motion
    speeds: tuple[float, float]
    """The lowest and the highest, in pixels a frame."""
    room: np.ndarray
    """The largest x and y of a sprite's corner."""

    def corners(self, rngs: Sequence[np.random.Generator], objects: int, length: int) -> np.ndarray:
        """`[clips, time, objects, 2]`, in whole pixels. Longer clips extend shorter ones."""
        # The step into frame 5, 10, 15, ... (counted from 1) is the first of a new leg.
        legs = (np.arange(length) + 1) // CHANGE_EVERY
        # [clips, 1 + legs, objects, 2]: the start, then a speed and an angle for each leg.
        draws = np.stack([rng.random((legs[-1] + 2, objects, 2)) for rng in rngs])
        start, draws = draws[:, :1] * self.room, draws[:, 1:]
        first_leg = np.zeros_like(legs)
        speed_legs = legs if self.motion == "speed" else first_leg
        angle_legs = legs if self.motion == "direction" else first_leg
        speed = np.interp(draws[..., 0][:, speed_legs], (0, 1), self.speeds)
        angle = 2 * np.pi * draws[..., 1][:, angle_legs]
        steps = speed[..., None] * np.stack([np.cos(angle), np.sin(angle)], axis=-1)
        # Bouncing is moving freely in a plane of mirrored copies of the room.
        free = start + steps.cumsum(1)
        return (self.room - np.abs(free % (2 * self.room) - self.room)).round().astype(int)


def placed(sprites: np.ndarray, corners: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Frames `[clips, time, height, width]` of one sprite a clip, at corners `[clips, time, 2]`."""
    # Each frame is a window into the padded sprite, so one indexing gives them all.
    rows, columns = np.subtract(size, sprites.shape[1:])
    padded = np.pad(sprites, ((0, 0), (rows, rows), (columns, columns)))
    views = sliding_window_view(padded, size, axis=(1, 2))
    return views[
        np.arange(len(sprites))[:, None], rows - corners[..., 1], columns - corners[..., 0]
    ]
