"""Users' arrays and gridded data, and forecasts as NetCDF."""

from vpcore import hookimpl


@hookimpl
def vpcore_readers() -> dict[str, str]:
    """By file format."""
    return {
        "arrays": "vpcore_fields.arrays:Arrays",
        "grids": "vpcore_fields.grids:Grids",
    }


@hookimpl
def vpcore_writers() -> dict[str, str]:
    """By file format."""
    return {"netcdf": "vpcore_fields.netcdf:NetCdf"}
