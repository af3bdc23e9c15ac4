"""Arrays in files, read piece by piece as `[rows, time, channels, ...]`."""

import hashlib
import math
import os
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import torch
from torch.nn import functional

from vpcore.atomic import replacing
from vpcore.recordings import cache
from vpcore_fields import blocks
from vpcore_fields.blocks import Box
from vpcore_fields.timeline import Timeline

ALL = slice(None)


@attrs.frozen
class Channel:
    """What a file says of one channel."""

    name: str
    units: str = ""
    standard_name: str = ""


@attrs.frozen
class Packing:
    """How stored numbers stand for values: `stored * scale + offset`, and NaN at the markers."""

    scale: float = 1.0
    offset: float = 0.0
    markers: tuple[float, ...] = ()

    def unpack(self, stored: np.ndarray) -> np.ndarray:
        """The values. If nothing is packed, they keep their type."""
        if self == Packing():
            return stored
        values = stored.astype(np.result_type(stored.dtype, np.float32))
        for marker in self.markers:
            # A float32 file holds the nearest float32 to a marker such as -999.9.
            with np.errstate(over="ignore"):
                values[values == values.dtype.type(marker)] = np.nan
        if (self.scale, self.offset) == (1, 0):
            return values
        return values.astype(np.float64) * self.scale + self.offset


@attrs.frozen(eq=False, kw_only=True)
class Stored:
    """One array of one file."""

    values: Any
    """Has `shape` and `dtype`, and takes a tuple of slices."""
    axes: tuple[int | None, ...]
    """The stored axis of the rows, of time, of each axis that makes channels, and of space.
    `None` stands for an axis that is not stored."""
    space: int
    """How many of those are space: 2 for a grid, 1 for a joint's coordinates, 0 for a vector."""
    source: Path | None = None
    name: str = ""
    part: tuple[Any, ...] = ()
    """Which part of the array of that name `values` is, if not all."""
    version: str = ""
    """A digest of a Zarr array's chunk files, which `mapped` sets."""
    packing: Packing = Packing()
    picks: tuple[int, ...] | None = None
    """The channels to read, if not all."""

    @cached_property
    def _lengths(self) -> tuple[int, ...]:
        return tuple(1 if axis is None else self.values.shape[axis] for axis in self.axes)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """`[rows, time, channels, *space]`."""
        lengths, end = self._lengths, len(self.axes) - self.space
        channels = len(self.picks) if self.picks else math.prod(lengths[2:end])
        return (*lengths[:2], channels, *lengths[end:])

    def _box(self, box: Box) -> np.ndarray:
        """Stored numbers, with their axes in the order of `axes`."""
        spans = dict(zip(self.axes, box, strict=False))
        values = self.values[tuple(spans.get(axis, ALL) for axis in range(len(self.values.shape)))]
        ordered = values.transpose([axis for axis in self.axes if axis is not None])
        return np.expand_dims(ordered, [i for i, axis in enumerate(self.axes) if axis is None])

    def read(self, rows: slice, times: slice, area: Box = ()) -> np.ndarray:
        """Some rows over some time. Of a mapped file, only the `area` is touched."""
        values = self._box((rows, times))
        values = values.reshape(*values.shape[:2], -1, *self.shape[3:])
        values = _within(values, area)
        if self.axes[0] is None:
            values = np.broadcast_to(values, (rows.stop - rows.start, *values.shape[1:]))
        return self.packing.unpack(values[:, :, list(self.picks)] if self.picks else values)

    def mapped(self) -> "Stored":
        """The same array in a form in which any window is quick to read.

        That is the file itself where it holds frame after frame, and otherwise a copy in the cache.
        """
        if self.source is None or self._is_quick():
            return self
        lengths, dtype = self._lengths, np.dtype(self.values.dtype)
        version = _folder_version(self.source / self.name) if self.source.is_dir() else ""
        path = cache.entry([self.source], "frames", self.name, self.axes, dtype, self.part, version)
        if not path.exists():
            chunks = getattr(self.values, "chunks", None) or [1] * len(self.values.shape)
            unit = [1 if axis is None else chunks[axis] for axis in self.axes]
            block = blocks.block_shape(lengths, unit, self._fastest_first())
            with replacing(path) as draft, draft.open("w+b") as file:
                blocks.rechunk(self._box, lengths, block, dtype, file)
        present = [index for index, axis in enumerate(self.axes) if axis is not None]
        values = cache.Mapped(path, dtype, tuple(lengths[index] for index in present))
        axes = tuple(present.index(i) if i in present else None for i in range(len(lengths)))
        return attrs.evolve(self, values=values, axes=axes, version=version)

    def _fastest_first(self) -> list[int]:
        """Places in `axes`, from the axis whose neighbours are adjacent in the file."""
        stored = sorted(axis for axis in self.axes if axis is not None)
        fortran = getattr(self.values, "order", "C") == "F"
        return [self.axes.index(axis) for axis in (stored if fortran else reversed(stored))]

    def _is_quick(self) -> bool:
        """Whether it is memory-mapped, and one frame spans at most a block of the file."""
        if not isinstance(self.values, cache.Mapped):
            return False
        order = self._fastest_first()
        # Drop the slowest axes while they are rows (0), time (1) or of length 1. The axes that
        # remain make up the stretch of the file over which one frame is spread.
        while order and (order[-1] < 2 or self._lengths[order[-1]] == 1):
            order.pop()
        extent = math.prod(self._lengths[place] for place in order)
        return extent <= max(blocks.BLOCK_VALUES, math.prod(self._lengths[2:]))


def _within(values: np.ndarray, area: Box) -> np.ndarray:
    return values[..., area[0], area[1]] if area else values


def _folder_version(folder: Path) -> str:
    """A digest that changes with any file below a folder, such as one chunk of a Zarr array."""
    digest = hashlib.sha256()
    for parent, folders, names in os.walk(folder):
        folders.sort()
        for name in sorted(names):
            stat = os.stat(f"{parent}/{name}")  # noqa: PTH116 (a Path for each chunk is slow)
            digest.update(
                repr((parent, name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode()
            )
    return digest.hexdigest()


@attrs.frozen(eq=False)
class Series:
    """One variable over time, from one array or from several."""

    pieces: Sequence[Stored]
    places: np.ndarray
    """`[time, 2]`: for each frame its piece, and its time within that piece."""

    @classmethod
    def of(cls, stored: Stored) -> "Series":
        """All of one array."""
        times = np.arange(stored.shape[1])
        return cls([stored], np.stack([np.zeros_like(times), times], axis=1))

    def read(self, rows: slice, times: slice, area: Box = ()) -> np.ndarray:
        """As `Stored.read`."""
        places = self.places[times]
        # Each run of frames from the same piece takes one read.
        bounds = [0, *(np.flatnonzero(np.diff(places[:, 0])) + 1).tolist(), len(places)]
        parts = []
        for start, stop in pairwise(bounds):
            wanted = places[start:stop, 1]
            span = slice(int(wanted.min()), int(wanted.max()) + 1)
            part = self.pieces[places[start, 0]].read(rows, span, area)
            parts.append(part if (np.diff(wanted) == 1).all() else part[:, wanted - span.start])
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


@attrs.frozen(eq=False, kw_only=True, slots=False)
class Stack:
    """One stream of one sequence: its variables side by side, as a `Recording` holds it."""

    series: Sequence[Series]
    channels: tuple[Channel, ...]
    rows: range = range(1)
    """The rows of the arrays that belong to it."""
    timeline: Timeline | None = None
    flips: tuple[int, ...] = ()
    """Axes of the grid, -2 or -1, that are read backwards."""
    markers: tuple[float, ...] = ()
    """Values that stand for missing ones."""
    size: tuple[int, int] | None = None
    """What grids are resized to."""
    padded: tuple[int, int] | None = None
    """The size that smaller grids are padded to, with missing values."""
    precise: bool = True
    """Whether float64 is resized in that type. Runs of format 1 did it in float32."""

    @property
    def first(self) -> Stored:
        """Its first array."""
        return self.series[0].pieces[0]

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """Its shape before resizing and padding."""
        frames = len(self.series[0].places)
        return (len(self.rows), frames, len(self.channels), *self.first.shape[3:])

    @property
    def shape(self) -> tuple[int, ...]:
        """`[rows, time, channels, *space]`."""
        return (*self.stored_shape[:3], *(self.size or self.padded or self.stored_shape[3:]))

    @cached_property
    def dtype(self) -> np.dtype:
        """The type of its values, before resizing and padding."""
        empties = [
            piece.packing.unpack(np.zeros(0, piece.values.dtype))
            for series in self.series
            for piece in series.pieces
        ]
        return Packing(markers=self.markers).unpack(np.concatenate(empties)).dtype

    @cached_property
    def sources(self) -> list[Path]:
        """The files that it is read from."""
        pieces = [piece for series in self.series for piece in series.pieces]
        return [piece.source for piece in pieces if piece.source]

    @property
    def key(self) -> tuple[Any, ...]:
        """With `sources`, all that its values depend on."""
        arrays = [
            (
                one.places.tobytes(),
                [(p.name, p.axes, p.packing, p.picks, p.part, p.version) for p in one.pieces],
            )
            for one in self.series
        ]
        return arrays, self.rows, self.flips, self.markers, self.size, self.padded, self.precise

    def as_stored(self) -> "Stack":
        """Without what a run's options and its other files decide: markers, size, orientation."""
        return attrs.evolve(self, flips=(), markers=(), size=None, padded=None)

    def mapped(self) -> "Stack":
        """With every array `mapped`."""
        series = [Series([p.mapped() for p in one.pieces], one.places) for one in self.series]
        return attrs.evolve(self, series=series)

    def read(self, rows: slice, times: slice, area: Box = ()) -> np.ndarray:
        """Some rows over some time; with `area`, only those rows and columns of the grid."""
        taken = self.rows[rows]
        rows = slice(taken.start, taken.stop)
        same_size = self.shape == self.stored_shape
        stored_area = self._unflipped(area) if same_size else ()
        parts = [series.read(rows, times, stored_area) for series in self.series]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        values = Packing(markers=self.markers).unpack(np.flip(values, self.flips))
        if same_size:
            return values
        if self.size:
            return _within(resized(values, self.size, self.precise), area)
        padding = [(0, new - old) for new, old in zip(self.shape, self.stored_shape, strict=True)]
        floats = values.astype(np.result_type(values.dtype, np.float32))
        return _within(np.pad(floats, padding, constant_values=np.nan), area)

    def _unflipped(self, area: Box) -> Box:
        """Where an area of the flipped grid lies in the stored one."""
        return tuple(
            slice(length - span.stop, length - span.start) if axis in self.flips else span
            for axis, span, length in zip((-2, -1), area, self.shape[-2:], strict=False)
        )

    def __getitem__(self, index: tuple[Any, ...]) -> np.ndarray:
        """`[row, times]`, or `[row, times, :, ys, xs]`."""
        row, times = index[:2]
        return self.read(slice(row, row + 1), times, index[3:])[0]


def resized(values: np.ndarray, size: tuple[int, ...], precise: bool = True) -> np.ndarray:
    """The last two axes at another size, by the mean over each cell."""
    dtype = np.result_type(values.dtype, np.float32) if precise else np.float32
    planes = torch.from_numpy(values.astype(dtype)).reshape(-1, 1, *values.shape[-2:])
    result = functional.interpolate(planes, size, mode="area").numpy()
    result = result.reshape(*values.shape[:-2], *size)
    return result.round().astype(np.uint8) if values.dtype == np.uint8 else result
