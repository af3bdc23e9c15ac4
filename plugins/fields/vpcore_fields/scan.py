"""One pass over all values: extremes, missing values, and numbers that only mark missing ones."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import attrs
import numpy as np

from vpcore.recordings import cache
from vpcore_fields import blocks
from vpcore_fields.scales import is_rain
from vpcore_fields.stacks import Stack

MAX_UNCACHED_VALUES = 2**16
MARKERS = (
    *(-99, -99.9, -99.99, -999, -999.9, -999.99, -9999, -9999.9, -99999, -999999),
    *(-32767, -32768, 9999, 9999.9, 99999, 999999),
)
FILL_VALUES = (1e20, 1e30, 1e32, 1e35, 1e36, 9.96921e36, 1e38, 3.4028235e38, 9.99e8, 9.99e33)
"""Customary with either sign. 9.96921e36 is what NetCDF gives for a value never written."""
SUSPECTS = (-1, 32767, 65535)
"""Often markers, but as often values."""

_SCANS: WeakKeyDictionary[Stack, dict[bool, np.ndarray]] = WeakKeyDictionary()


class Summary(NamedTuple):
    """Statistics of frames, each `[frames, channels]`. The first three are NaN for empty frames."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    missing: np.ndarray
    """The share of values that are not finite."""

    @classmethod
    def of(cls, scans: Iterable[np.ndarray]) -> "Summary":
        """From results of `scan`, or parts of them."""
        frames = np.concatenate([part.reshape(-1, *part.shape[2:]) for part in scans])
        return cls(*np.moveaxis(frames, -1, 0))

    def extremes(self) -> np.ndarray:
        """`[channels, 2]`."""
        return np.stack([np.fmin.reduce(self.low), np.fmax.reduce(self.high)], axis=1)


MISSING = Summary._fields.index("missing")
"""Where the share of missing values is on the last axis of a scan."""


def scan(stack: Stack, *, centred: bool = False) -> np.ndarray:
    """`[rows, time, channels, 4]`: the fields of `Summary`, before resizing and padding.

    With `centred`, of poses relative to their first joint.
    """
    scans = _SCANS.setdefault(stack, {})
    if centred not in scans:
        scans[centred] = _scan(attrs.evolve(stack.as_stored(), markers=stack.markers), centred)
    return scans[centred]


def _scan(stack: Stack, centred: bool) -> np.ndarray:
    def summaries() -> Iterator[np.ndarray]:
        for rows, times, *_ in blocks.tiles(stack.shape, blocks.slab_shape(stack.shape)):
            block = stack.read(rows, times)
            yield _summarise(block.astype(np.float64) - block[:, :, :1] if centred else block)

    shape = (*stack.shape[:3], len(Summary._fields))
    # Scanning a small array again costs less than a file in the cache.
    if math.prod(stack.shape) <= MAX_UNCACHED_VALUES or not stack.sources:
        return np.concatenate([part.ravel() for part in summaries()]).reshape(shape)
    entry = cache.entry(stack.sources, "scan", stack.key, centred)
    cache.stored(entry, summaries, np.float64, ())
    return np.fromfile(entry, np.float64).reshape(shape)


def _summarise(block: np.ndarray) -> np.ndarray:
    values = np.ascontiguousarray(block).reshape(*block.shape[:3], -1)
    finite = np.isfinite(values)
    count, zeroed = finite.sum(-1), values
    if not finite.all():
        values, zeroed = np.where(finite, values, np.nan), np.where(finite, values, 0)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = zeroed.sum(-1, dtype=np.float64) / count
    low, high = np.fmin.reduce(values, axis=-1), np.fmax.reduce(values, axis=-1)
    return np.stack([low, high, mean, 1 - count / values.shape[-1]], axis=-1)


def first_missing(stack: Stack, scanned: np.ndarray) -> tuple[int, ...]:
    """The index of a value that is not finite, in the order of the stored axes."""
    row, time, _ = np.argwhere(scanned[..., MISSING])[0].tolist()
    frame = attrs.evolve(stack.as_stored(), markers=stack.markers)[row, time : time + 1][0]
    index = [stack.rows[row], time, *np.argwhere(~np.isfinite(frame))[0].tolist()]
    if len(stack.first.axes) != len(index):
        return tuple(index)
    pairs = zip(stack.first.axes, index, strict=True)
    stored = [(axis, place) for axis, place in pairs if axis is not None]
    return tuple(place for _, place in sorted(stored))


def is_marker(values: np.ndarray | float) -> np.ndarray:
    """Which of these are numbers that customarily mark missing values."""
    with np.errstate(over="ignore"):
        rounded = np.asarray(values, np.float32)
    fills = np.isin(np.abs(rounded), np.array(FILL_VALUES, np.float32))
    return fills | np.isin(rounded, np.array(MARKERS, np.float32))


def stands_apart(value: float, low: float, high: float) -> bool:
    """Whether a value is clearly outside what a quantity's other values span."""
    return high > low and max(low - value, value - high) > 0.1 * (high - low)


def find_markers(
    stacks: Sequence[Stack], known: tuple[float, ...], ranges: Sequence[tuple[float, float]]
) -> tuple[tuple[float, ...], list[float]]:
    """The `known` markers plus those detected in the values, and the uncertain candidates.

    A number within one of the declared `ranges` is a value. Only a channel's extremes are tested,
    so the search is repeated: masking one marker can uncover the next.
    """
    while True:
        marked = [attrs.evolve(stack, markers=known) for stack in stacks] if known else stacks
        isolated = {
            value: is_certain
            for value, is_certain in _isolated_extremes(marked).items()
            if not any(low <= value <= high for low, high in ranges)
        }
        if not any(isolated.values()):
            return known, list(isolated)
        known += tuple(value for value, is_certain in isolated.items() if is_certain)


def _isolated_extremes(stacks: Sequence[Stack]) -> dict[float, bool]:
    """The extremes that lie apart from the rest of their channel, and if each must be a marker."""
    extremes = Summary.of(map(scan, stacks)).extremes()
    # `[channels, 2]`, as the extremes are. A negative integer as rain's minimum is a marker.
    rain = np.array([[is_rain(channel), False] for channel in stacks[0].channels])
    negative_rain = rain & (extremes <= -1) & (extremes == extremes.round())
    candidates = is_marker(extremes) | np.isin(extremes, SUSPECTS) | negative_rain
    if not candidates.any():
        return {}
    values = tuple(np.unique(extremes[candidates]).tolist())
    without = [attrs.evolve(stack, markers=stack.markers + values) for stack in stacks]
    rest = Summary.of(map(scan, without)).extremes()
    found = {}
    for channel, side in np.argwhere(candidates):
        value, (low, high) = float(extremes[channel, side]), rest[channel]
        if stands_apart(value, low, high) or value < 0 <= low < high:
            found[value] = bool(is_marker(value) or negative_rain[channel, side])
    return found
