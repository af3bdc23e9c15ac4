"""The geometry of a line chart. The page draws it as SVG, in its theme's colours."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

WIDTH, HEIGHT = 360, 220
LEFT, RIGHT, TOP, BOTTOM = 54, 346, 22, 182
LOG_RATIO = 20
"""Positive values that span a larger factor get a logarithmic axis."""


class Line(NamedTuple):
    """One curve. A value that is None or not finite leaves a gap."""

    label: str
    x: Sequence[float]
    y: Sequence[float | None]
    colour: int | None
    """The index of its variant; None for a baseline."""
    dash: int = 0
    """0 is solid, and each other number is a pattern of its own."""


class Curve(NamedTuple):
    """A line, placed."""

    line: Line
    path: str
    """SVG path data."""
    points: list[tuple[float, float, str, str]]
    """For each, its place and its x and y in words."""


class Chart(NamedTuple):
    """All that the page needs. Ticks are places and labels."""

    title: str
    subtitle: str
    x_label: str
    y_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    curves: list[Curve]


def plot(
    title: str,
    lines: Sequence[Line],
    x_label: str,
    *,
    units: str = "",
    subtitle: str = "",
    max_points: int = 100,
    from_zero: bool = False,
) -> Chart | None:
    """Place some lines; None if they have no value. Longer ones are averaged over stretches."""
    data = [_averaged(line, max_points) for line in lines]
    xs, ys = (np.concatenate(parts) for parts in zip(*data, strict=True))
    if not np.isfinite(ys).any():
        return None
    low, high = float(np.nanmin(ys)), float(np.nanmax(ys))
    is_log = low > 0 and high > LOG_RATIO * low
    y_values = _log_ticks(low, high) if is_log else _linear_ticks(low, high)
    scale = np.log10 if is_log else np.asarray
    x_range = (0 if from_zero or xs.min() == xs.max() else xs.min(), xs.max() or 1)
    whole = bool((xs == xs.round()).all())
    x_values = MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole).tick_values(*x_range)

    def place_x(x: float) -> float:
        return round(float(np.interp(x, x_range, (LEFT, RIGHT))), 1)

    def place_y(y: float) -> float:
        ends = scale([y_values[0], y_values[-1]])
        return round(float(np.interp(scale(y), ends, (BOTTOM, TOP))), 1)

    curves = []
    for line, (x_data, y_data) in zip(lines, data, strict=True):
        path, points, pen_down = "", [], False
        for x, y in zip(x_data, y_data, strict=True):
            if math.isfinite(y):
                left, top = place_x(x), place_y(y)
                points.append((left, top, _value_label(x), _value_label(y)))
                path += f"{'L' if pen_down else 'M'}{left} {top}"
            pen_down = math.isfinite(y)
        if points:
            curves.append(Curve(line, path, points))
    return Chart(
        title,
        subtitle,
        x_label,
        ", ".join(filter(None, [units, "log scale" if is_log else ""])),
        [(place_x(x), _tick_label(x)) for x in x_values if x_range[0] <= x <= x_range[1]],
        [(place_y(y), _tick_label(y)) for y in y_values],
        curves,
    )


def _averaged(line: Line, max_points: int) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.array(line.x, float), np.array(line.y, float)
    y[~np.isfinite(y)] = np.nan
    if len(x) <= max_points:
        return x, y
    stretches = np.array_split(np.arange(len(x)), max_points)
    return x[[part[-1] for part in stretches]], np.array([y[part].mean() for part in stretches])


def _linear_ticks(low: float, high: float) -> list[float]:
    """Round values that enclose the range, from zero if that is not far."""
    if 0 <= low < high / 2 or low == high > 0:
        low = 0
    high = high if high > low else low + 1
    locator = MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3)
    return [float(value) for value in locator.tick_values(low, high)]


def _log_ticks(low: float, high: float) -> list[float]:
    """Three to seven round values that enclose the range."""
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    if last - first > 3:
        step = math.ceil((last - first) / 5)
        # 1e308 is the largest power of ten that a float holds.
        return [10.0 ** min(power, 308) for power in range(first, last + step, step)]
    values = [digit * 10.0**power for power in range(first, last + 1) for digit in (1, 3)]
    start = max(value for value in values if value <= low * 1.000001)
    end = min(value for value in values if value >= high / 1.000001)
    return [value for value in values if start <= value <= end]


def _tick_label(value: float) -> str:
    plain = f"{value + 0:,.10g}"  # adding 0 turns -0.0 into 0.0
    scientific = np.format_float_scientific(value, precision=3, trim="-", exp_digits=1)
    if len(plain) > 7 and math.isclose(float(scientific), value):
        return scientific.replace("+", "")
    return plain


def _value_label(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
