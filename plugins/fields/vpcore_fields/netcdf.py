"""Forecasts as CF NetCDF files, and as xarray objects."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from vpcore import UserError
from vpcore.bounds import Fraction
from vpcore.errors import suggest
from vpcore.forecasting import Forecast, Writer
from vpcore.signals import Variable
from vpcore_fields.context import Origin
from vpcore_fields.grid_files import MADE_BY
from vpcore_fields.options import stream_name
from vpcore_fields.template import Output, Template
from vpcore_fields.timeline import EPOCH, Timeline

if TYPE_CHECKING:
    import xarray

OTHER_DIMS = {"labels": ("y", "x"), "pose": ("joint", "axis"), "points": ("point", "coordinate")}


class NetCdf(Writer):
    """CF NetCDF: each variable as `(realization, time, y, x)`, on the grid of the clip."""

    suffixes = (".nc",)

    @attrs.frozen(kw_only=True)
    class Options:
        members: bool = True
        """Whether to write each sample."""
        mean: bool = False
        """Also write `NAME_mean`, the mean of the samples."""
        quantiles: tuple[Fraction, ...] = ()
        """Also write `NAME_quantile`: these quantiles of the samples, from 0 to 1."""
        thresholds: tuple[float, ...] = ()
        """Also write `NAME_probability`: the share of samples at or above each of these."""
        variable: str | None = None
        """The variable that the thresholds are for. By default, each."""

        def __attrs_post_init__(self) -> None:
            if not (self.members or self.mean or self.quantiles or self.thresholds):
                raise UserError("without members there is nothing to write. Ask for the mean.")

    options: Options

    def write(self, forecast: Forecast, path: Path) -> None:
        data = self.to_xarray(forecast)
        for variable in data.data_vars.values():
            if variable.ndim > 2:
                chunks = (*[1] * (variable.ndim - 2), *variable.shape[-2:])
                variable.encoding |= {"zlib": True, "complevel": 1, "chunksizes": chunks}
        try:
            data.to_netcdf(path, engine="netcdf4")
        except RuntimeError as error:  # how netCDF4 reports a full disk
            raise OSError(str(error)) from None

    def to_xarray(self, forecast: Forecast) -> "xarray.Dataset":
        import xarray

        origin = forecast.clip.origin if forecast.clip else None
        origin = origin if isinstance(origin, Origin) else Origin(None)
        data = origin.template.coordinates.copy() if origin.template else xarray.Dataset()
        # Heads with the same steps share a time axis. Each further axis is named after its head.
        suffixes: dict[tuple[int, ...], str] = {}
        names = []
        for head in forecast:
            steps = tuple(forecast.times[head])
            suffix = suffixes.setdefault(steps, f"_{head}" if suffixes else "")
            data = data.assign_coords(_times(steps, suffix, origin.timeline, forecast.fps))
            for name, variable in _variables(forecast, head, origin.template, f"time{suffix}"):
                name = f"{name}_{head}" if name in names or name in data.coords else name
                names.append(name)
                data = data.assign(self._products(name, variable))
        if self.options.variable is not None and self.options.variable not in names:
            remedy = suggest(self.options.variable, names)
            raise UserError(f"the forecast has no variable {self.options.variable!r}. {remedy}")
        samples = np.arange(len(next(iter(forecast.values()))), dtype=np.int32)
        extra: dict[str, Any] = {
            "realization": ("realization", samples, {"standard_name": "realization"}),
            "quantile": ("quantile", sorted(set(self.options.quantiles))),
            "threshold": ("threshold", sorted(set(self.options.thresholds))),
        }
        data = data.assign_coords({dim: extra[dim] for dim in extra if dim in data.dims})
        for coordinate in data.coords.values():
            coordinate.encoding["_FillValue"] = None
        return data.assign_attrs(Conventions="CF-1.8", source=MADE_BY)

    def _products(self, name: str, members: "xarray.Variable") -> dict[str, Any]:
        """The members and the statistics that the options ask for, by their names in the file."""
        options, values, dims = self.options, members.values, members.dims[1:]
        products: dict[str, Any] = {name: members} if options.members else {}
        if values.dtype.kind != "f":
            return {name: members}
        label = members.attrs.get("long_name", name)
        if options.mean:
            mean = values.mean(0, np.float64).astype(values.dtype)
            methods = f"{members.attrs.get('cell_methods', '')} realization: mean".strip()
            products[f"{name}_mean"] = dims, mean, members.attrs | {"cell_methods": methods}
        if options.quantiles:
            quantiles = np.quantile(values, sorted(set(options.quantiles)), axis=0)
            attributes = members.attrs | {"long_name": f"quantile of {label}"}
            products[f"{name}_quantile"] = (
                ("quantile", *dims),
                quantiles.astype(values.dtype),
                attributes,
            )
        if options.thresholds and options.variable in (None, name):
            shares = [(values >= x).mean(0) for x in sorted(set(options.thresholds))]
            chances = np.where(np.isnan(values).any(0), np.nan, shares).astype(np.float32)
            units = f" in {members.attrs['units']}" if "units" in members.attrs else ""
            attributes = {k: v for k, v in members.attrs.items() if k == "grid_mapping"} | {
                "long_name": f"probability of {label} at or above the threshold{units}",
                "units": "1",
            }
            products[f"{name}_probability"] = ("threshold", *dims), chances, attributes
        return products


def _times(
    steps: tuple[int, ...], suffix: str, timeline: Timeline | None, fps: float | None
) -> dict[str, Any]:
    """Valid times, the reference time and the periods. Without times, they count from now."""
    import xarray

    dim = f"time{suffix}"
    if timeline is None:
        timeline = Timeline(np.array([-1 / (fps or 1), 0.0]), None, bool(fps))
    valid, now = timeline.ahead(steps), timeline[-1:]
    periods = valid.values - now.values
    units: dict[str, str]
    if timeline.calendar:
        times, reference = valid.dates(), now.dates()
        periods = np.rint(periods * 1e6).astype("int64").astype("timedelta64[us]")
        units = {}  # xarray writes the units of dates and durations itself
        time_attributes = {"axis": "T", "standard_name": "time"}
        encoding = {"units": EPOCH, "calendar": timeline.calendar, "dtype": "float64"}
    else:
        times, reference = valid.values, now.values
        units = {"units": "s"} if timeline.in_seconds else {}
        time_attributes = {"axis": "T"} | units
        encoding = {}
    return {
        dim: xarray.Variable(dim, times, time_attributes, dict(encoding)),
        "forecast_reference_time": xarray.Variable(
            (),
            reference.reshape(()),
            units | {"standard_name": "forecast_reference_time"},
            dict(encoding),
        ),
        f"forecast_period{suffix}": xarray.Variable(
            dim, periods, units | {"standard_name": "forecast_period"}
        ),
    }


def _variables(
    forecast: Forecast, head: str, template: Template | None, time: str
) -> Iterator[tuple[str, "xarray.Variable"]]:
    """One head's forecast: a variable for each quantity, or else one under the head's name."""
    import xarray

    signal, values = forecast.signals[head], forecast[head]
    leading = ("realization", time)
    dims: tuple[str, ...]
    if not signal.is_map or not signal.variables:
        dims = ("y", "x", "channel") if signal.is_map else OTHER_DIMS.get(signal.kind, ())
        if len(dims) != values.ndim - 2:
            dims = tuple(f"axis_{index}" for index in range(values.ndim - 2))
        prefix = "" if head == next(iter(forecast)) else f"{head}_"
        attributes = {"units": signal.units} if signal.units else {}
        yield head, xarray.Variable((*leading, *(prefix + dim for dim in dims)), values, attributes)
        return
    values = np.moveaxis(forecast.covered(head), -1, 2)
    values = np.flip(values, template.flips) if template else values
    places = {variable.name: index for index, variable in enumerate(signal.variables)}
    outputs = template.outputs if template else list(map(_plain_output, signal.variables))
    grid = template.dims if template else ("y", "x")
    for output in outputs:
        if template and output.levels and set(output.channels) <= places.keys():
            selected = values[:, :, [places[channel] for channel in output.channels]]
            sizes = [template.coordinates.sizes[dim] for dim in output.levels]
            selected = selected.reshape(*selected.shape[:2], *sizes, *selected.shape[-2:])
            dims = (*leading, *output.levels, *grid)
            yield output.name, xarray.Variable(dims, selected, output.attributes)
            continue
        for channel in output.channels:
            if channel not in places:
                continue
            name = channel if output.levels else output.name
            selected = values[:, :, places[channel]]
            name = name if template else stream_name(name)
            yield name, xarray.Variable((*leading, *grid), selected, output.attributes)


def _plain_output(variable: Variable) -> Output:
    """A variable of a forecast whose source was not NetCDF or Zarr."""
    attributes = {"units": variable.units, "standard_name": variable.standard_name}
    given = {key: text for key, text in attributes.items() if text}
    return Output(variable.name, (variable.name,), given)
