"""Which axes of a variable are time, the grid and levels, by the CF conventions or by name."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from vpcore import UserError
from vpcore_fields.timeline import Timeline

if TYPE_CHECKING:
    import xarray

TIME = re.compile(r"t|times?|time_?steps?|time_counter|valid_time|steps?|frames?|date", re.I)
MEMBER = re.compile(
    r"realization|number|member(_id)?|ens(emble)?(_member|_number)?|samples?|sim(ulation)?s?"
    r"|runs?|events?|cases?|clips?|batch|trajector(y|ies)|episodes?",
    re.I,
)
LEVEL = re.compile(r"z|p?lev(el)?s?|depth|height|altitude|pressure.*|isobaric.*|band|channel", re.I)
LATITUDE = re.compile(r"(.*_|[rx])?lat(itude)?", re.I)
LONGITUDE = re.compile(r"(.*_|[rx])?long?(itude)?", re.I)
SECONDS = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
UNIT_SPELLINGS = {"hr": "h", "hour": "h", "sec": "s", "day": "d", "kelvin": "k", "percent": "%"}
UNIT_SPELLINGS |= dict.fromkeys(("celsius", "°c", "degree_celsius", "degrees_celsius"), "degc")
_FACTOR = re.compile(
    r"(/?)\s*(?:\(([^()]+)\)|(\d+(?:\.\d+)?(?:e[-+]?\d+)?)|([^\W\d]+|°c|%))(?:\*\*|\^)?(-?\d+)?"
)
"""An optional slash; then brackets, a number or a name; then an optional power."""


@attrs.frozen
class Axes:
    """A variable's dimensions by their meaning."""

    member: str | None
    time: str | None
    levels: tuple[str, ...]
    grid: tuple[str, ...]
    """`(y, x)`, or nothing."""


def text(variable: Any, attribute: str) -> str:
    """An attribute, wherever xarray has put it."""
    return str(variable.attrs.get(attribute, variable.encoding.get(attribute, ""))).strip()


def same_units(first: str, second: str) -> bool:
    """Whether these spell one unit, as `mm/hr` and `mm h**-1` do. Empty units match any."""
    return not (first and second) or _factors(first) == _factors(second)


def _factors(units: str) -> list[tuple[str, int]]:
    """Each name or number in a unit, with its power: `mm/(5 min)` has mm, 5 and min."""

    def powers(text: str, sign: int) -> Iterator[tuple[str, int]]:
        for per, bracketed, number, name, power in _FACTOR.findall(text):
            own = sign * int(power or 1) * (-1 if per else 1)
            if bracketed:
                yield from powers(bracketed, own)
            elif name or float(number) not in (0, 1):  # a share can be "1" or "(0 - 1)"
                yield UNIT_SPELLINGS.get(name, name) or repr(float(number)), own

    # A number after a slash belongs to the name that follows it, as in mm/5min.
    return sorted(powers(re.sub(r"/\s*([\d.]+\s*[a-z]+)", r"/(\1)", units.lower()), 1))


def timeline(values: np.ndarray, attributes: Mapping[str, Any]) -> Timeline:
    """Times as they are stored, with their `units` and `calendar`."""
    units = str(attributes.get("units", "")).strip()
    if values.dtype.kind not in "iuf":
        return Timeline.of(values)
    if units.lower() in SECONDS:
        return Timeline(values.astype(np.float64) * SECONDS[units.lower()], None, True)
    if " since " not in units:
        return Timeline.of(values)
    import xarray

    unit, _, epoch = units.partition(" since ")
    calendar = str(attributes.get("calendar", "standard")).lower()
    # xarray cannot decode months or years on most calendars. For those it decodes only the epoch,
    # and `months_later` counts from there.
    months = {"month": 1, "year": 12}.get(unit.lower().removesuffix("s"))
    time_attributes = {
        "units": f"days since {epoch}" if months else units,
        "calendar": "360_day" if calendar == "360" else calendar,
    }
    valid = np.isfinite(values)
    stored = xarray.Variable("time", np.zeros(1) if months else values[valid], time_attributes)
    try:
        decoded = Timeline.of(xarray.coders.CFDatetimeCoder().decode(stored).values)
    except (ValueError, OverflowError):
        raise UserError(
            f"its times are in {units!r} on the calendar {calendar!r}, which cannot be decoded. "
            "Give them units such as 'hours since 2020-01-01'."
        ) from None
    seconds = np.full(len(values), np.nan)
    seconds[valid] = decoded.months_later(values[valid] * months) if months else decoded.values
    if values.dtype.kind == "f" and values.dtype.itemsize < 8 and valid.any():
        error = float(np.spacing(np.abs(values[valid]).max())) * SECONDS.get(unit.lower(), 0)
        seconds[valid] = _snapped(seconds[valid], error)
    return attrs.evolve(decoded, values=seconds)


def _snapped(seconds: np.ndarray, error: float) -> np.ndarray:
    """The round times that these stand for. In float32, a count of days is off by minutes."""
    for tick in (3600, 600, 300, 60, 1):
        rounded = np.round(seconds / tick) * tick
        if tick > 2 * error and np.abs(rounded - seconds).max() <= error:
            return rounded
    return seconds


def is_date(variable: "xarray.Variable") -> bool:
    """Whether it holds dates, decoded or not."""
    if variable.dtype.kind == "O" and variable.size:
        return hasattr(variable[(0,) * variable.ndim].values.item(), "calendar")
    return variable.dtype.kind == "M" or " since " in text(variable, "units")


def is_latitude(name: str, variable: "xarray.Variable") -> bool:
    """Whether it is a latitude. A rotated pole's counts, as its cells shrink in the same way."""
    by_units = re.fullmatch(r"degrees?_?(north|N)", text(variable, "units"))
    return bool(by_units or LATITUDE.fullmatch(text(variable, "standard_name") or name))


def is_longitude(name: str, variable: "xarray.Variable") -> bool:
    """Whether it is a longitude, also that of a rotated pole."""
    by_units = re.fullmatch(r"degrees?_?(east|E)", text(variable, "units"))
    return bool(by_units or LONGITUDE.fullmatch(text(variable, "standard_name") or name))


class Layout:
    """The meaning of a data set's dimensions."""

    def __init__(self, data: "xarray.Dataset") -> None:
        self.data = data
        self.variables = {str(name): variable for name, variable in data.variables.items()}
        self.helpers = {
            word.rstrip(":")
            for variable in self.variables.values()
            for attribute in ("bounds", "climatology", "grid_mapping")
            for word in text(variable, attribute).split()
        } - set(map(str, data.dims))
        """Variables that describe others: bounds and projections."""
        self.kinds = {str(dim): self._kind(str(dim)) for dim in data.dims}
        self._dates = {
            name: variable
            for name, variable in self.variables.items()
            if name not in self.helpers and is_date(variable)
        }
        if "time" not in self.kinds.values():
            self._guess_time()

    def _kind(self, dim: str) -> str | None:
        import xarray

        variable = self.variables.get(dim, xarray.Variable((), 0))
        axis, standard = text(variable, "axis").upper(), text(variable, "standard_name")
        if axis == "Y" or "y_coordinate" in standard or dim.lower() == "y":
            return "y"
        if axis == "X" or "x_coordinate" in standard or dim.lower() == "x":
            return "x"
        if is_latitude(dim, variable):
            return "y"
        if is_longitude(dim, variable):
            return "x"
        is_period = variable.dtype.kind == "m" or text(variable, "units").lower() in SECONDS
        if axis == "T" or standard == "time" or is_date(variable) or is_period:
            return "time"
        if standard == "realization" or MEMBER.fullmatch(dim):
            return "member"
        if axis == "Z" or text(variable, "positive") or LEVEL.fullmatch(dim):
            return "level"
        return "time" if TIME.fullmatch(dim) else None

    def _guess_time(self) -> None:
        """If no dimension says that it is time: one with dates, or the first before a grid."""
        names = [str(name) for name in self.data.data_vars if str(name) not in self.helpers]
        gridded = [axes for axes in map(self.axes, names) if axes.grid]
        free = [dim for axes in gridded for dim in axes.levels if self.kinds[dim] is None]
        dated = [dim for dim in free if self._dates_along(dim)]
        if dated or (free and not self._dates_along(None)):
            self.kinds[(dated or free)[0]] = "time"

    def axes(self, name: str) -> Axes:
        """The dimensions of one variable, by their meaning."""
        dims = [str(dim) for dim in self.variables[name].dims]

        def of_kind(kind: str) -> list[str]:
            return [dim for dim in dims if self.kinds[dim] == kind]

        # In an archive of forecasts, the lead time is the sequence, and each start is a clip.
        times = sorted(
            of_kind("time"),
            key=lambda dim: (self.data.sizes[dim] > 1, dim not in self._dates),
        )
        time = times.pop() if times else None
        members = [dim for dim in of_kind("member") + times if self.data.sizes[dim] > 1]
        rest = [dim for dim in dims if self.kinds[dim] not in ("time", "member")]
        if of_kind("y") and of_kind("x"):
            grid = [of_kind("y")[0], of_kind("x")[0]]
        elif len(rest) >= 2:
            # The last two dimensions, passing over known levels if two others remain.
            unnamed = [dim for dim in rest if self.kinds[dim] != "level"]
            grid = unnamed[-2:] if len(unnamed) >= 2 else rest[-2:]
        else:
            grid = []
        member = members[0] if members else None
        levels = tuple(dim for dim in dims if dim not in (time, member, *grid))
        return Axes(member, time, levels, tuple(grid))

    def _dates_along(self, dim: str | None) -> list[str]:
        """The variables with a date for each step of a dimension, or with one date; best first."""
        length = self.data.sizes[dim] if dim else 1
        names = [
            name
            for name, variable in self._dates.items()
            if variable.size == length and (dim is None or dim in variable.dims)
        ]

        def rank(name: str) -> tuple[bool, ...]:
            standard = text(self.variables[name], "standard_name")
            return standard != "time", "valid" not in name, name != dim, not TIME.fullmatch(name)

        return sorted(names, key=rank)

    def times(self, dim: str | None) -> Timeline | None:
        """The valid times along a dimension; for `None`, the data set's one time, if it has one."""
        names = self._dates_along(dim) or [
            name
            for name, variable in self.variables.items()
            if variable.dtype.kind in "iufm"
            and (name == dim if dim else variable.size == 1 and TIME.fullmatch(name))
        ]
        if names:
            return timeline(self.variables[names[0]].values.ravel(), self.variables[names[0]].attrs)
        return Timeline(np.arange(float(self.data.sizes[dim]))) if dim else None

    def reference_time(self) -> float | None:
        """When a forecast was made, if the data set is one."""
        for name, variable in self.variables.items():
            is_named = "forecast_reference_time" in (name, text(variable, "standard_name"))
            if is_named and variable.size == 1:
                return float(timeline(variable.values.ravel(), variable.attrs).values[0])
        return None

    def channel_suffixes(self, axes: Axes) -> list[str]:
        """What follows a variable's name in those of its channels, such as `_500`."""
        labels = []
        for dim in axes.levels:
            length = self.data.sizes[dim]
            if length > 1:
                values = self.variables[dim].values if dim in self.variables else range(length)
                by_value = [f"_{x:g}" if isinstance(x, np.floating) else f"_{x}" for x in values]
                are_distinct = len(set(by_value)) == length
                labels.append(by_value if are_distinct else [f"_{i}" for i in range(length)])
        return ["".join(parts) for parts in product(*labels)]

    def positions(self, grid: tuple[str, ...], axis: int) -> np.ndarray | None:
        """The coordinate along y (0) or x (1), or that of the middle of a curved grid."""
        dim, other = grid[axis], grid[1 - axis]
        if dim in self.variables and self.variables[dim].dtype.kind in "iuf":
            return self.variables[dim].values
        is_position = is_latitude if axis == 0 else is_longitude
        for name, variable in self.variables.items():
            if is_position(name, variable) and set(variable.dims) in ({dim}, {dim, other}):
                middle = {other: self.data.sizes[other] // 2}
                return variable.isel(middle, missing_dims="ignore").values
        return None

    def latitudes(self, grid: tuple[str, ...]) -> tuple[float, ...]:
        """The latitude of each row, if this is a latitude-longitude grid."""
        for name, variable in self.variables.items():
            if variable.dims == grid[:1] and is_latitude(name, variable):
                values = variable.values.astype(float)
                return tuple(values.tolist()) if (np.abs(values) <= 90).all() else ()
        return ()
