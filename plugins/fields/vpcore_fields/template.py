"""What a forecast takes over from its NetCDF source: coordinates, projection and attributes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from vpcore.signals import Signal
from vpcore_fields import cf, stores
from vpcore_fields.grid_files import Grid
from vpcore_fields.stacks import resized
from vpcore_fields.timeline import Timeline
from vpcore_fields.tracks import Track

if TYPE_CHECKING:
    import xarray

KEPT_ATTRIBUTES = ("units", "standard_name", "long_name", "grid_mapping", "cell_methods")
NOT_KEPT = ("time", "forecast_period", "forecast_reference_time", "realization")


@attrs.frozen(eq=False)
class Output:
    """One variable of a forecast file."""

    name: str
    channels: tuple[str, ...]
    """What the run calls them."""
    attributes: dict[str, Any]
    levels: tuple[str, ...] = ()
    """The dimensions that its channels lie along."""


@attrs.frozen(eq=False)
class Template:
    """A forecast file without its times and values."""

    frame: "xarray.Dataset"
    """Coordinates, their bounds, and the projection."""
    dims: tuple[str, ...]
    outputs: list[Output]
    grid: Grid | None
    """Of the source."""
    flips: tuple[int, ...]
    """The axes that were reversed for the model."""


def template_of(
    tracks: Sequence[Track],
    context: Timeline,
    signal: Signal,
    flips: tuple[int, ...],
    size: tuple[int, int] | None,
) -> Template:
    """From the files that hold the last frame of the context."""
    import xarray

    coordinates: dict[str, xarray.Variable] = {}
    helpers: dict[str, xarray.Variable] = {}
    dims: tuple[str, ...] = ()
    outputs, names = [], iter(variable.name for variable in signal.variables)
    for track in tracks:
        field = track.field_at(context[-1:])
        channels = tuple(next(names) for _ in track.names)
        with stores.opened(field.source, field.group) as data:
            layout = cf.Layout(data)
            axes, variable = layout.axes(field.key), layout.variables[field.key]
            dims = dims or axes.grid
            about = {key: text for key in KEPT_ATTRIBUTES if (text := cf.text(variable, key))}
            if not field.standard_name:
                about.pop("standard_name", None)
            levels = tuple(dim for dim in axes.levels if data.sizes[dim] > 1)
            whole = sorted(track.names) == sorted(field.channels)
            own = _coordinates(layout, {*dims, *(levels if whole else ())})
            clash = any(
                not np.array_equal(coordinates[dim].values, own[dim].values)
                for dim in own.keys() & coordinates.keys() & set(levels)
            )
            if whole and not clash and all(dim in own for dim in levels):
                ordered = tuple(channels[track.names.index(name)] for name in field.channels)
                outputs.append(Output(field.name, ordered, about, levels))
            else:
                pairs = zip(track.names, channels, strict=True)
                outputs += [Output(name, (channel,), about) for name, channel in pairs]
            coordinates = own | coordinates
            wanted = [cf.text(x, "bounds") for x in own.values()] + about.get(
                "grid_mapping", ""
            ).split()
            for name in layout.helpers & {word.rstrip(":") for word in wanted}:
                helpers.setdefault(name, _detached(layout.variables[name]))
    frame = xarray.Dataset(helpers, {k: v for k, v in coordinates.items() if k not in helpers})
    if size and tracks[0].fields[0].grid and size != tracks[0].fields[0].grid.size:
        frame = _resized(frame, dict(zip(dims, size, strict=True)))
    return Template(frame, dims, outputs, tracks[0].fields[0].grid, flips)


def _detached(variable: "xarray.Variable") -> "xarray.Variable":
    """In memory, and free of how the source stored it."""
    import xarray

    about = dict(variable.attrs)
    if bounds := cf.text(variable, "bounds"):
        about["bounds"] = bounds
    return xarray.Variable(variable.dims, variable.values, about, {"_FillValue": None})


def _coordinates(layout: cf.Layout, dims: set[str]) -> dict[str, "xarray.Variable"]:
    """Those along these dimensions, and those of one value, such as a height; none of time."""
    found = {}
    for name, variable in layout.variables.items():
        is_position = cf.is_latitude(name, variable) or cf.is_longitude(name, variable)
        if is_position:  # WRF repeats them for each time
            variable = variable.isel(
                {d: -1 for d in variable.dims if layout.kinds[str(d)] == "time"}
            )
        if not set(variable.dims) <= dims or not (name in layout.data.coords or is_position):
            continue
        is_temporal = cf.is_date(variable) or variable.dtype.kind == "m" or cf.TIME.fullmatch(name)
        if not is_temporal and not {name, cf.text(variable, "standard_name")} & set(NOT_KEPT):
            found[name] = _detached(variable)
    return found


def _resized(frame: "xarray.Dataset", sizes: dict[str, int]) -> "xarray.Dataset":
    """With the mean position of each new cell. Bounds are dropped."""
    import xarray

    coordinates = {}
    for name, variable in frame.coords.variables.items():
        coordinates[name] = variable
        if variable.dims and set(variable.dims) <= sizes.keys():
            shape = [sizes[str(dim)] for dim in variable.dims]
            values = resized(np.atleast_2d(variable.values.astype(float)), (1, *shape)[-2:])
            about = {key: value for key, value in variable.attrs.items() if key != "bounds"}
            coordinates[name] = xarray.Variable(variable.dims, values.reshape(shape), about)
    helpers = {k: v.variable for k, v in frame.data_vars.items() if not sizes.keys() & set(v.dims)}
    return xarray.Dataset(helpers, coordinates)
