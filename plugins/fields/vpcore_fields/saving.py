"""Arrays and xarray objects as files, for `vpcore.train(spec, data=...)`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from vpcore import UserError
from vpcore.media.clips import as_array
from vpcore_fields import blocks, cf, stores
from vpcore_fields.timeline import EPOCH, Timeline


def save_arrays(data: Any, folder: Path) -> Path | None:
    """One array as `.npy`; several, or one with a mask, as HDF5."""
    if stores.is_xarray(data) or not (isinstance(data, Mapping) or hasattr(data, "__array__")):
        return None
    if not isinstance(data, Mapping) and not np.ma.is_masked(data):
        np.save(folder / "data.npy", _numbers(data, "the array"), allow_pickle=False)
        return folder / "data.npy"
    import h5py

    with h5py.File(folder / "data.h5", "w") as file:
        for name, given in (data if isinstance(data, Mapping) else {"value": data}).items():
            values = _numbers(given, repr(name), "biufM")
            attributes: dict[str, Any] = {}
            if values.dtype.kind == "M":
                values, attributes = Timeline.of(values).values, {"units": EPOCH}
            if np.ma.is_masked(given):
                attributes["_FillValue"] = np.nan
            file.create_dataset(str(name), data=values, track_times=False).attrs.update(attributes)
    return folder / "data.h5"


def _numbers(data: Any, name: str, kinds: str = "biuf") -> np.ndarray:
    values = as_array(data)
    if values.dtype.kind not in kinds:
        raise UserError(f"{name} holds {values.dtype}. Give real numbers.")
    return values


def save_xarray(data: Any, folder: Path) -> Path | None:
    """As NetCDF. Large variables are copied block by block, as they may not be in memory."""
    if not stores.is_xarray(data):
        return None
    import netCDF4

    path = folder / "data.nc"
    with stores.opened(data) as given:
        large = [
            name
            for name, variable in given.data_vars.items()
            if variable.size > blocks.BLOCK_VALUES and variable.dtype.kind in "iuf"
        ]
        rest = given.drop_vars(large).drop_encoding().drop_attrs(deep=False)
        for name, variable in rest.variables.items():
            variable.attrs = _attributes(given.variables[name])
        rest.to_netcdf(path, engine="netcdf4")
        with netCDF4.Dataset(path, "a") as file:
            for name in large:
                _copy(given.variables[name], str(name), file)
    return path


def _attributes(variable: Any) -> dict[str, Any]:
    """The attributes to save. The valid range is left out, as it may be in packed units."""
    kept = ["standard_name", "axis", "positive", "bounds", "grid_mapping"]
    if variable.dtype.kind not in "MmO":  # for dates, xarray chooses these
        kept += ["units", "calendar"]
    return {key: text for key in kept if (text := cf.text(variable, key))}


def _copy(variable: Any, name: str, file: Any) -> None:
    for dim, length in variable.sizes.items():
        if dim not in file.dimensions:
            file.createDimension(dim, length)
    dask_chunk = [max(sides) for sides in variable.chunks or ()]
    unit = dask_chunk or stores.chunks_of(variable) or [1] * variable.ndim
    block = blocks.block_shape(variable.shape, unit, reversed(range(variable.ndim)))
    dtype = variable.dtype.newbyteorder("=")
    target = file.createVariable(name, dtype, variable.dims, chunksizes=block, fill_value=False)
    target.setncatts(_attributes(variable))
    for box in blocks.tiles(variable.shape, block):
        target[box] = variable[box].values
