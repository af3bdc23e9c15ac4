"""How stored pixels are turned and mirrored to be upright."""

from typing import NamedTuple

import numpy as np


class Orientation(NamedTuple):
    """Rows and columns are swapped first, and then reversed."""

    transposed: bool = False
    flip_y: bool = False
    flip_x: bool = False

    @classmethod
    def of_exif(cls, tag: int) -> "Orientation":
        """From EXIF's orientation, 1 to 8."""
        return cls(tag in (5, 6, 7, 8), tag in (3, 4, 7, 8), tag in (2, 3, 6, 7))

    @classmethod
    def of_matrix(cls, matrix: np.ndarray) -> "Orientation":
        """From a video's display matrix, which takes (x, y) to (ax + cy, bx + dy)."""
        a, b, _, c, d = matrix[:5].tolist()
        return cls(True, b < 0, c < 0) if abs(b) > abs(a) else cls(False, d < 0, a < 0)

    def size(self, size: tuple[int, int]) -> tuple[int, int]:
        """The upright height and width of a stored size, or the other way round."""
        return (size[1], size[0]) if self.transposed else size

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        """`[height, width, ...]` as it is shown."""
        pixels = pixels.swapaxes(0, 1) if self.transposed else pixels
        return pixels[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1]

    def upright_points(self, points: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Stored x and y in the upright frame, which has this size."""
        points = points[..., ::-1] if self.transposed else points
        return np.where([self.flip_x, self.flip_y], np.subtract(size[::-1], 1) - points, points)
