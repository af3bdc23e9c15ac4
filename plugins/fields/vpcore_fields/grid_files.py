"""Finding and opening NetCDF files and Zarr stores, and listing their variables."""

import hashlib
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import cattrs
import numpy as np

from vpcore import UserError
from vpcore.errors import at
from vpcore.media import files
from vpcore.progress import progress
from vpcore.recordings import cache
from vpcore.recordings.reader import name_in
from vpcore_fields import cf
from vpcore_fields.stacks import Stored
from vpcore_fields.timeline import Timeline

if TYPE_CHECKING:
    import xarray

NETCDF = frozenset({".nc", ".nc3", ".nc4", ".cdf", ".netcdf"})
FOREIGN = frozenset(
    {".grib", ".grib1", ".grib2", ".grb", ".grb2", ".bufr", ".hdf", ".ar2v", ".vol"}
)
FOREIGN_MAGIC = (b"GRIB", b"BUFR", b"AR2V", b"ARCHIVE2", b"<volume")
NETCDF_MAGIC = (b"CDF", b"\x89HDF")
CONVERT = (
    "vpcore reads neither GRIB nor radar makers' formats. Convert it to NetCDF on a grid: GRIB "
    "with cfgrib or `cdo -f nc4 copy`, radar with pysteps, Py-ART or wradlib."
)
MADE_BY = "vpcore"
"""The `source` attribute of our forecasts."""


def is_zarr(path: Path) -> bool:
    """Whether a folder is a Zarr store, of format 2 or 3."""
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def starts_with(path: Path, magic: tuple[bytes, ...]) -> bool:
    """Whether a path is a file that begins with one of these."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(8).startswith(magic)


def is_foreign(path: Path) -> bool:
    """Whether it is, or holds, GRIB or a radar maker's format."""
    return starts_with(path, FOREIGN_MAGIC) or bool(files.find(path, FOREIGN, strict=False))


def holds_grids(path: Path) -> bool:
    """Whether a path is for this plugin to read, or to refuse with advice on converting it."""
    if path.is_dir():
        return bool(find_stores(path, strict=False)) or is_foreign(path)
    suffix = path.suffix.lower()
    has_magic = suffix not in files.ARRAYS and starts_with(path, NETCDF_MAGIC)
    return suffix in NETCDF or has_magic or is_foreign(path)


def find_stores(root: Path, *, strict: bool = True) -> list[Path]:
    """The NetCDF files and Zarr stores at or below `root`."""
    if root.is_file() or is_zarr(root):
        return [root]
    stores = []
    for folder, folders, _ in os.walk(root):
        found = [name for name in folders if is_zarr(Path(folder, name))]
        stores += [Path(folder, name) for name in found if not name.startswith(".")]
        folders[:] = [name for name in folders if name not in found and not name.startswith(".")]
    return sorted([*stores, *files.find(root, NETCDF, strict=strict)], key=files.natural)


@contextmanager
def opened(source: Any, group: str = "") -> Iterator["xarray.Dataset"]:
    """A file, a store or an xarray object: lazy and unpacked, with times as they are stored."""
    import xarray

    if not isinstance(source, Path):
        if isinstance(source, xarray.DataArray):
            source = source.to_dataset(name="value" if source.name is None else source.name)
        yield xarray.decode_cf(source, decode_times=False, decode_timedelta=False)
        return
    with _reading(source), xarray.open_dataset(source, group=group or None, **_how(source)) as data:
        yield data


def _how(path: Path) -> dict[str, Any]:
    engine = {"engine": "zarr", "consolidated": False} if path.is_dir() else {"engine": "netcdf4"}
    lazy = {"cache": False, "create_default_indexes": False}
    return engine | lazy | {"decode_times": False, "decode_timedelta": False}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    import xarray

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", xarray.SerializationWarning)
            yield
    # netCDF4 and Zarr's codecs raise all of these for a damaged file.
    except (OSError, RuntimeError, ValueError, KeyError, EOFError) as error:
        remedy = "Restore it, or save it again with xarray."
        if starts_with(path, FOREIGN_MAGIC) or path.suffix.lower() in FOREIGN:
            remedy = CONVERT
        elif "filter" in str(error).lower():
            remedy = (
                "Point HDF5_PLUGIN_PATH at the filter that compressed it, or save it with zlib."
            )
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"{path} cannot be read as NetCDF or Zarr ({reason}). {remedy}") from None


@attrs.frozen
class Grid:
    """Where a variable's cells lie."""

    size: tuple[int, int]
    digest: str
    """Of the coordinates, in whichever direction they run."""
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
    """Of its channels' names."""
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
        """Their names."""
        return [self.name + suffix for suffix in self.suffixes]

    @property
    def timeline(self) -> Timeline:
        """Its times; one, if it is static."""
        return Timeline(np.array(self.times or [0.0], float), self.calendar, self.in_seconds)

    def stored(self, picks: tuple[int, ...] | None = None) -> Stored:
        """Its values, which are read on demand."""
        return Stored(
            values=_Values(self.source, self.group, self.key, self.shape, self.dtype, self.chunks),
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

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        with opened(self.source, self.group) as data:
            variable = data.variables[self.key]
            values = variable[index].values.astype(self.dtype, copy=False)
        if valid := _valid_range(variable):
            return np.where((values < valid[0]) | (values > valid[1]), np.nan, values)
        return values


def _valid_range(variable: "xarray.Variable") -> tuple[float, float] | None:
    """By CF, values outside it are missing. xarray leaves that to its user."""
    about, encoding = variable.attrs, variable.encoding
    limits = np.ravel(about.get("valid_range", ())).tolist()
    limits = limits or [about.get("valid_min", -np.inf), about.get("valid_max", np.inf)]
    given = [about[key] for key in ("valid_range", "valid_min", "valid_max") if key in about]
    if not given or len(limits) != 2 or np.asarray(given[0]).dtype.kind not in "iuf":
        return None
    low, high = np.ravel(limits).astype(float)
    stored = np.dtype(encoding.get("dtype", variable.dtype))
    if stored.kind in "iu" and np.asarray(given[0]).dtype.kind in "iu":
        if encoding.get("_Unsigned") == "true" and high < 0:
            high += 2 ** (8 * stored.itemsize)
        ends = np.array([low - 0.5, high + 0.5]) * encoding.get("scale_factor", 1)
        low, high = sorted(ends + encoding.get("add_offset", 0))
    slack = 1e-6 * max((abs(x) for x in (low, high) if np.isfinite(x)), default=0)
    return (low - slack, high + slack) if low < high else None


def chunks_of(variable: "xarray.Variable") -> tuple[int, ...] | None:
    """The shape of the chunks in its file, if it has any."""
    chunks = variable.encoding.get("chunksizes") or variable.encoding.get("chunks")
    return tuple(map(int, chunks)) if chunks and len(chunks) == variable.ndim else None


def _float_type(variable: "xarray.Variable") -> str:
    """float32, unless it would lose what the file holds."""
    encoding = variable.encoding
    stored = np.dtype(encoding.get("dtype", variable.dtype))
    if stored.itemsize > 2:
        return "float32" if variable.dtype == np.float32 else "float64"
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
            digest.update(np.sort(values.astype(np.float32) + 0).tobytes())
    height, width = (layout.data.sizes[dim] for dim in dims)
    latitudes = layout.latitudes(dims)
    return Grid((height, width), digest.hexdigest()[:16], rising[0], rising[1] is False, latitudes)


def _fields(data: "xarray.Dataset", group: str) -> Iterator[Field]:
    layout = cf.Layout(data)
    every = {
        name: layout.axes(name)
        for name, variable in layout.variables.items()
        if name not in layout.helpers and name not in data.dims
        if variable.dtype.kind in "biuf" and variable.size and not cf.is_date(variable)
    }
    has_time_axis = any(axes.time and axes.grid for axes in every.values())
    timelines = {
        dim: None if dim is None and has_time_axis else layout.times(dim)
        for dim in {axes.time for axes in every.values()}
    }
    grids = {dims: _grid(layout, dims) for dims in {axes.grid for axes in every.values()} if dims}
    reference_time = layout.reference_time()
    for name, axes in every.items():
        variable, timeline = layout.variables[name], timelines[axes.time]
        dims = [axes.member, axes.time, *(axes.levels or [None]), *axes.grid]
        is_position = cf.is_latitude(name, variable) or cf.is_longitude(name, variable)
        yield Field(
            name=name,
            key=name,
            group=group,
            shape=variable.shape,
            dtype=_float_type(variable),
            chunks=chunks_of(variable),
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

    with opened(path) as data, at(path):
        stored = sum(
            v.size * np.dtype(v.encoding["dtype"]).itemsize
            for v in data.variables.values()
            if v.dtype.kind in "iuf"
        )
        if starts_with(path, (b"CDF",)) and path.stat().st_size < stored:
            # The library would read zeros for what is not there.
            raise UserError("the file is cut short. Copy or download it again.")
        found = list(_fields(data, ""))
    if any(field.grid for field in found):
        return found
    with _reading(path):
        groups = xarray.open_groups(path, **_how(path))
        for name, data in groups.items():
            with data, at(path):
                found += _fields(data, name.strip("/")) if name != "/" else ()
    return found


def list_fields(source: Any) -> list[Field]:
    """The variables of an xarray object, a file, a store, or a folder of them."""
    if not isinstance(source, Path):
        with opened(source) as data:
            return [attrs.evolve(f, file="the data", source=data) for f in _fields(data, "")]
    stores, found = find_stores(source), []
    if not stores:
        remedy = CONVERT if is_foreign(source) else "Check the path."
        raise UserError(f"{source} has no NetCDF file or Zarr store. {remedy}")
    with progress("Listing") as update:
        for done, path in enumerate(stores, 1):
            fields = _remembered(path) if path.is_file() and path != source else _list_store(path)
            name = name_in(source, path)
            found += [
                attrs.evolve(field, file=f"{name}/{field.group}".rstrip("/"), source=path)
                for field in fields
            ]
            update(done / len(stores))
    return found


def _remembered(path: Path) -> list[Field]:
    """Opening thousands of files is slow, so their lists are cached."""
    entry = cache.entry([path], "fields")
    listed = cache.remembered(entry, lambda: [attrs.asdict(f) for f in _list_store(path)])
    return cattrs.structure(listed, list[Field])


def is_xarray(data: Any) -> bool:
    """Whether it is a `Dataset` or a `DataArray`. If so, xarray is imported already."""
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(data, xarray.Dataset | xarray.DataArray)


def is_gridded(source: Any) -> bool:
    """Whether a user's path or object is for this module to read, rather than a plain array."""
    if isinstance(source, Path):
        return source.suffix.lower() not in files.ARRAYS
    return is_xarray(source)
