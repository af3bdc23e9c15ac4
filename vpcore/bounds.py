"""Number types for options. A spec's value outside the bounds is refused."""

import math
from typing import Annotated, NamedTuple


class Bounds(NamedTuple):
    """Inclusive limits of a number, for use in `Annotated`."""

    low: float
    high: float = math.inf


LARGEST_SIDE = 4096

Count = Annotated[int, Bounds(1, 1_000_000)]
"""A width, or any other number of things of which there is at least one."""
Depth = Annotated[int, Bounds(1, 128)]
"""A number of layers."""
Side = Annotated[int, Bounds(1, LARGEST_SIDE)]
"""A frame's height or width."""
Natural = Annotated[int, Bounds(0, 10**12)]
Fraction = Annotated[float, Bounds(0, 1)]
Weight = Annotated[float, Bounds(0, 1e12)]
Positive = Annotated[float, Bounds(1e-12, 1e12)]
