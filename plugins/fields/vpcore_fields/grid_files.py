"""The variables of NetCDF files and Zarr stores, with their axes, times and grids."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import cattrs
import numpy as np

from vpcore import UserError
from vpcore.errors import at
from vpcore.progress import progress
from vpcore.recordings import cache
from vpcore.recordings.reader import name_in
from vpcore_fields import cf, stores
from vpcore_fields.stacks import Stored
from vpcore_fields.timeline import Timeline

if TYPE_CHECKING:
    import xarray

MADE_BY = "vpcore"
"""The `source` attribute of our forecasts."""


@attrs.frozen
class Grid:
    """Where a variable's cells lie."""

    size: tuple[int, int]
    digest: str
    """A hash of the coordinates, the same in whichever direction they run."""
    northward: bool | None
    """Whether y rises from row to row, if that is known."""
    westward: bool
    latitudes: tuple[float, ...]

    def flips(self, origin: str) -> tuple[int, ...]:
        """The axes to reverse, so that the first row is at `origin` and x rises."""
        upside_down = self.northward is not None and self.northward != (origin == "lower")
        return tuple(axis for axis, flip in ((-2, upside_down), (-1, self.westward)) if flip)


@attrs.frozen(eq=False, kw_only=True)
class Field:
    """One variable of one file, without its values."""

    name: str
    key: str
    """Its name in the file, which `name` can qualify."""
    group: str
    shape: tuple[int, ...]
    dtype: str
    chunks: tuple[int, ...] | None
    axes: tuple[int | None, ...]
    """As in `Stored`."""
    grid: Grid | None
    suffixes: tuple[str, ...]
    """What follows its name in each channel's name, such as `_500`."""
    units: str
    standard_name: str
    times: list[float] | None
    calendar: str | None
    in_seconds: bool
    reference_time: float | None
    is_coordinate: bool
    is_forecast: bool
    """Whether vpcore wrote the file."""
    file: str = ""
    """What its file is called in splits and messages."""
    source: Any = None
    """A path, or an xarray object."""

    @property
    def channels(self) -> list[str]:
        """The names of its channels."""
        return [self.name + suffix for suffix in self.suffixes]

    @property
    def timeline(self) -> Timeline:
        """Its times; one, if it is static."""
        return Timeline(np.array(self.times or [0.0], float), self.calendar, self.in_seconds)

    def stored(self, picks: tuple[int, ...] | None = None) -> Stored:
        """Its values, or some channels of them, which are read on demand."""
        shape, levels = list(self.shape), None
        # The axes are the member, time, the levels, and then y and x if there is a grid.
        between = self.axes[2:-2] if self.grid else self.axes[2:]
        level_axes = [axis for axis in between if axis is not None]
        if picks and len(level_axes) == 1:
            # Pick in the file, so that the other levels are neither read nor cached.
            shape[level_axes[0]] = len(picks)
            levels = level_axes[0], picks
            picks = None
        return Stored(
            values=_Values(
                self.source, self.group, self.key, tuple(shape), self.dtype, self.chunks, levels
            ),
            part=levels or (),
            axes=self.axes,
            space=2 if self.grid else 0,
            source=self.source if isinstance(self.source, Path) else None,
            name=f"{self.group}/{self.key}".strip("/"),
            picks=picks,
        )


@attrs.frozen(eq=False)
class _Values:
    """A variable whose file is open only during a read."""

    source: Any
    group: str
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype = attrs.field(converter=np.dtype)
    chunks: tuple[int, ...] | None
    levels: tuple[int, tuple[int, ...]] | None
    """An axis, and the only places along it that count."""

    def __getitem__(self, box: tuple[slice, ...]) -> np.ndarray:
        index: list[slice | list[int]] = list(box)
        if self.levels:
            axis, places = self.levels
            index[axis] = list(places[box[axis]])
        with stores.opened(self.source, self.group) as data:
            variable = data.variables[self.key]
            values = variable[tuple(index)].values.astype(self.dtype, copy=False)
        if valid := stores.valid_range(variable):
            return np.where((values < valid[0]) | (values > valid[1]), np.nan, values)
        return values


def _float_type(variable: "xarray.Variable") -> str:
    """float32, unless it would lose what the file holds."""
    encoding = variable.encoding
    stored = np.dtype(encoding.get("dtype", variable.dtype))
    if stored.itemsize > 2:
        return "float32" if variable.dtype == np.float32 else "float64"
    # Packed values far from zero need more digits than float32 has to tell their steps apart.
    steps = abs(encoding.get("add_offset", 0) / (encoding.get("scale_factor") or 1))
    return "float32" if steps < 2**20 else "float64"


def _grid(layout: cf.Layout, dims: tuple[str, ...]) -> Grid:
    digest = hashlib.sha256()
    rising: list[bool | None] = []
    for axis in (0, 1):
        values = layout.positions(dims, axis)
        if values is None or len(values) < 2:
            rising.append(None)
        else:
            rising.append(bool(np.median(np.diff(values.astype(float))) > 0))
            # Adding 0 turns -0.0 into 0.0, which has other bytes.
            digest.update(np.sort(values.astype(np.float32) + 0).tobytes())
    height, width = (layout.data.sizes[dim] for dim in dims)
    latitudes = layout.latitudes(dims)
    y_rises, x_rises = rising
    return Grid(
        size=(height, width),
        digest=digest.hexdigest()[:16],
        northward=y_rises,
        westward=x_rises is False,
        latitudes=latitudes,
    )


def _fields(data: "xarray.Dataset", group: str) -> Iterator[Field]:
    layout = cf.Layout(data)
    axes_by_name = {
        name: layout.axes(name)
        for name, variable in layout.variables.items()
        if name not in layout.helpers and name not in data.dims
        if variable.dtype.kind in "biuf" and variable.size and not cf.is_date(variable)
    }
    has_time_axis = any(axes.time and axes.grid for axes in axes_by_name.values())
    # A variable without a time axis gets the file's single time, unless some map has such an axis.
    timelines = {
        dim: None if dim is None and has_time_axis else layout.times(dim)
        for dim in {axes.time for axes in axes_by_name.values()}
    }
    grids = {
        dims: _grid(layout, dims) for dims in {axes.grid for axes in axes_by_name.values()} if dims
    }
    reference_time = layout.reference_time()
    for name, axes in axes_by_name.items():
        variable, timeline = layout.variables[name], timelines[axes.time]
        dims = [axes.member, axes.time, *(axes.levels or [None]), *axes.grid]
        is_position = cf.is_latitude(name, variable) or cf.is_longitude(name, variable)
        yield Field(
            name=name,
            key=name,
            group=group,
            shape=variable.shape,
            dtype=_float_type(variable),
            chunks=stores.chunks_of(variable),
            axes=tuple(None if dim is None else variable.dims.index(dim) for dim in dims),
            grid=grids.get(axes.grid),
            suffixes=tuple(layout.channel_suffixes(axes)),
            units=cf.text(variable, "units"),
            standard_name=cf.text(variable, "standard_name").removeprefix("unknown"),
            times=timeline.values.tolist() if timeline else None,
            calendar=timeline.calendar if timeline else None,
            in_seconds=bool(timeline and timeline.in_seconds),
            reference_time=reference_time,
            is_coordinate=name in data.coords or is_position,
            is_forecast=data.attrs.get("source") == MADE_BY,
        )


def _list_store(path: Path) -> list[Field]:
    """A file's variables; if its root has none on a grid, those of its groups."""
    import xarray

    with stores.opened(path) as data, at(path):
        stored = sum(
            v.size * np.dtype(v.encoding["dtype"]).itemsize
            for v in data.variables.values()
            if v.dtype.kind in "iuf"
        )
        if stores.starts_with(path, (b"CDF",)) and path.stat().st_size < stored:
            # The library would read zeros for what is not there.
            raise UserError("the file is cut short. Copy or download it again.")
        found = list(_fields(data, ""))
    if any(field.grid for field in found):
        return found
    with stores.reading(path):
        groups = xarray.open_groups(path, **stores.open_options(path))
        for name, data in groups.items():
            with data, at(path):
                if name != "/":
                    found += _fields(data, name.strip("/"))
    return found


def list_fields(source: Any) -> list[Field]:
    """The variables of an xarray object, a file, a store, or a folder of them."""
    if not isinstance(source, Path):
        with stores.opened(source) as data:
            return [attrs.evolve(f, file="the data", source=data) for f in _fields(data, "")]
    paths, found = stores.find_stores(source), []
    if not paths:
        remedy = stores.CONVERT if stores.is_foreign(source) else "Check the path."
        raise UserError(f"{source} has no NetCDF file or Zarr store. {remedy}")
    with progress("Listing") as update:
        for done, path in enumerate(paths, 1):
            fields = _cached_list(path) if path.is_file() and path != source else _list_store(path)
            name = name_in(source, path)
            found += [
                attrs.evolve(field, file=f"{name}/{field.group}".rstrip("/"), source=path)
                for field in fields
            ]
            update(done / len(paths))
    return found


def _cached_list(path: Path) -> list[Field]:
    """Opening thousands of files is slow, so their lists are cached."""
    entry = cache.entry([path], "fields")
    listed = cache.remembered(entry, lambda: [attrs.asdict(f) for f in _list_store(path)])
    return cattrs.structure(listed, list[Field])
