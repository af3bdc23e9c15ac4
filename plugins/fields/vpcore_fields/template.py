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

    coordinates: "xarray.Dataset"
    """Coordinates, their bounds, and the projection."""
    dims: tuple[str, ...]
    outputs: list[Output]
    grid: Grid
    """The source's grid."""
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
            attributes = {key: text for key in KEPT_ATTRIBUTES if (text := cf.text(variable, key))}
            if not field.standard_name:
                attributes.pop("standard_name", None)
            levels = tuple(dim for dim in axes.levels if data.sizes[dim] > 1)
            has_all_levels = sorted(track.names) == sorted(field.channels)
            track_coords = _coordinates(layout, {*dims, *(levels if has_all_levels else ())})
            clash = any(
                not np.array_equal(coordinates[dim].values, track_coords[dim].values)
                for dim in track_coords.keys() & coordinates.keys() & set(levels)
            )
            # A variable keeps its level axes only if all levels are forecast, and no other
            # variable has other values on those axes. Otherwise each channel is a variable.
            if has_all_levels and not clash and all(dim in track_coords for dim in levels):
                ordered = tuple(channels[track.names.index(name)] for name in field.channels)
                outputs.append(Output(field.name, ordered, attributes, levels))
            else:
                pairs = zip(track.names, channels, strict=True)
                outputs += [Output(name, (channel,), attributes) for name, channel in pairs]
            coordinates = track_coords | coordinates
            wanted = [cf.text(coordinate, "bounds") for coordinate in track_coords.values()]
            wanted += attributes.get("grid_mapping", "").split()
            for name in layout.helpers & {word.rstrip(":") for word in wanted}:
                helpers.setdefault(name, _detached(layout.variables[name]))
    dataset = xarray.Dataset(helpers, {k: v for k, v in coordinates.items() if k not in helpers})
    grid = tracks[0].fields[0].grid
    assert grid is not None  # only variables on a grid are forecast
    if size and size != grid.size:
        dataset = _resized(dataset, dict(zip(dims, size, strict=True)))
    return Template(dataset, dims, outputs, grid, flips)


def _detached(variable: "xarray.Variable") -> "xarray.Variable":
    """In memory, and free of how the source stored it."""
    import xarray

    attributes = dict(variable.attrs)
    if bounds := cf.text(variable, "bounds"):
        attributes["bounds"] = bounds
    return xarray.Variable(variable.dims, variable.values, attributes, {"_FillValue": None})


def _coordinates(layout: cf.Layout, dims: set[str]) -> dict[str, "xarray.Variable"]:
    """The coordinates along these dimensions, and scalar ones such as a height; none of time."""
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


def _resized(data: "xarray.Dataset", sizes: dict[str, int]) -> "xarray.Dataset":
    """With the mean position of each new cell. Bounds are dropped."""
    import xarray

    coordinates = {}
    for name, variable in data.coords.variables.items():
        coordinates[name] = variable
        if variable.dims and set(variable.dims) <= sizes.keys():
            shape = [sizes[str(dim)] for dim in variable.dims]
            values = resized(np.atleast_2d(variable.values.astype(float)), (1, *shape)[-2:])
            attributes = {key: value for key, value in variable.attrs.items() if key != "bounds"}
            coordinates[name] = xarray.Variable(variable.dims, values.reshape(shape), attributes)
    helpers = {k: v.variable for k, v in data.data_vars.items() if not sizes.keys() & set(v.dims)}
    return xarray.Dataset(helpers, coordinates)
