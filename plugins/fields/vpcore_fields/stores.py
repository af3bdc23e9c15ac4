"""Finding and opening NetCDF files and Zarr stores."""

import os
import sys
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vpcore import UserError
from vpcore.media import files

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


def _is_readable_file(path: Path) -> bool:
    # `is_file` alone raises in a folder without permission.
    return os.access(path, os.R_OK) and path.is_file()


def is_zarr(path: Path) -> bool:
    """Whether a folder is a Zarr store, of format 2 or 3."""
    return any(_is_readable_file(path / name) for name in ("zarr.json", ".zgroup", ".zarray"))


def starts_with(path: Path, magic: tuple[bytes, ...]) -> bool:
    """Whether a path is a file that begins with one of these."""
    if not _is_readable_file(path):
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


def is_xarray(data: Any) -> bool:
    """Whether it is a `Dataset` or a `DataArray`. If so, xarray is imported already."""
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(data, xarray.Dataset | xarray.DataArray)


def is_gridded(source: Any) -> bool:
    """Whether a user's path or object is for this module to read, rather than a plain array."""
    if isinstance(source, Path):
        return source.suffix.lower() not in files.ARRAYS
    return is_xarray(source)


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
    with (
        reading(source),
        xarray.open_dataset(source, group=group or None, **open_options(source)) as data,
    ):
        yield data


def open_options(path: Path) -> dict[str, Any]:
    """For xarray: read nothing but the header, and leave times as they are stored."""
    engine = {"engine": "zarr", "consolidated": False} if path.is_dir() else {"engine": "netcdf4"}
    lazy = {"cache": False, "create_default_indexes": False}
    return engine | lazy | {"decode_times": False, "decode_timedelta": False}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read into a message."""
    import xarray

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", xarray.SerializationWarning)
            yield
    # netCDF4 and Zarr's codecs raise all of these for a damaged file.
    except (OSError, RuntimeError, ValueError, KeyError, EOFError, zlib.error) as error:
        remedy = "Restore it, or save it again with xarray."
        if starts_with(path, FOREIGN_MAGIC) or path.suffix.lower() in FOREIGN:
            remedy = CONVERT
        elif "filter" in str(error).lower():
            remedy = (
                "Point HDF5_PLUGIN_PATH at the filter that compressed it, or save it with zlib."
            )
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"{path} cannot be read as NetCDF or Zarr ({reason}). {remedy}") from None


def valid_range(variable: "xarray.Variable") -> tuple[float, float] | None:
    """The valid range, unpacked. Values outside it are missing, but xarray does not mask them."""
    attributes, encoding = variable.attrs, variable.encoding
    limits = np.ravel(attributes.get("valid_range", ())).tolist()
    limits = limits or [attributes.get("valid_min", -np.inf), attributes.get("valid_max", np.inf)]
    given = [
        attributes[key] for key in ("valid_range", "valid_min", "valid_max") if key in attributes
    ]
    if not given or len(limits) != 2 or np.asarray(given[0]).dtype.kind not in "iuf":
        return None
    low, high = np.ravel(limits).astype(float)
    stored = np.dtype(encoding.get("dtype", variable.dtype))
    if stored.kind in "iu" and np.asarray(given[0]).dtype.kind in "iu":
        # Integer limits are in packed units. Unpack them as xarray does the values, each half a
        # step wider so that rounding cannot exclude the limit itself.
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
