"""Where a training crop lies, and how its view of a grid is varied."""

from collections.abc import Sequence

import attrs
import numpy as np

MAX_DRIFT = 2.0
"""Cells a frame."""
ZOOM_CHANCE, DRIFT_CHANCE, SKIP_CHANCE = 0.5, 0.5, 0.3


@attrs.frozen(kw_only=True)
class Crop:
    """A window on a grid."""

    size: tuple[int, int]
    corner: tuple[int, int] = (0, 0)
    """Top and left, in the grid's cells."""
    zoom: int = 1
    """Cells of the grid to a side of one of the crop's."""
    skip: int = 1
    """Frames of the recording to one of the clip."""
    offsets: tuple[tuple[int, int], ...] = ((0, 0),)
    """For each frame, or one for all: how far the window has drifted, in its own cells."""

    @classmethod
    def jittered(
        cls, size: tuple[int, int], grid: Sequence[int], length: int, frames: int, seed: int
    ) -> "Crop":
        """Coarser, quicker or drifting, at random, as far as the grid and the `frames` left allow.

        As augmentation, this varies the size, the lifetime and the heading of what a clip shows.
        """
        random = np.random.default_rng([seed, 1])
        zooms, drifts, skips = random.random(3) < (ZOOM_CHANCE, DRIFT_CHANCE, SKIP_CHANCE)
        velocity = random.normal(size=2).clip(-MAX_DRIFT, MAX_DRIFT)
        path = (np.arange(length)[:, None] * velocity).round().astype(int)
        crop = cls(size=size, skip=2 if skips and frames >= 2 * length - 1 else 1)
        offsets = tuple((down, across) for down, across in (path - path.min(0)).tolist())
        coarser = attrs.evolve(crop, zoom=2)
        if zooms and coarser.fits(grid):
            crop = coarser
        drifting = attrs.evolve(crop, offsets=offsets)
        if drifts and drifting.fits(grid):
            crop = drifting
        return crop

    @property
    def extent(self) -> np.ndarray:
        """The height and width of all of the grid that it passes over."""
        extent: np.ndarray = self.zoom * (np.max(self.offsets, axis=0) + self.size)
        return extent

    def fits(self, grid: Sequence[int]) -> bool:
        """Whether a grid of this size has room for it."""
        return bool((self.extent <= grid).all())

    @property
    def region(self) -> tuple[slice, ...]:
        """The rows and columns to read."""
        sides = zip(self.corner, self.extent.tolist(), strict=True)
        return tuple(slice(start, start + side) for start, side in sides)

    def view(self, frames: np.ndarray) -> np.ndarray:
        """The clip, from frames of its `region`."""
        if self.zoom > 1:
            frames = block_sums(frames, self.zoom) / self.zoom**2
        if len(self.offsets) == 1:
            return frames
        height, width = self.size
        steps = zip(frames, self.offsets, strict=False)
        return np.stack(
            [x[..., top : top + height, left : left + width] for x, (top, left) in steps]
        )


def block_sums(x: np.ndarray, side: int) -> np.ndarray:
    """Over blocks of the last two axes. Adding slices is far quicker than a sum over axes."""
    rows = sum((x[..., row::side, :] for row in range(1, side)), x[..., ::side, :])
    return sum((rows[..., column::side] for column in range(1, side)), rows[..., ::side])
