"""The colours of classes, and a colour scale that suits each quantity."""

import colorsys
import functools
import math
import re

import attrs
import numpy as np

from vpcore.signals import Variable

LEVELS = 240
"""Colours in a scale. With the mark for missing cells they fit a GIF's palette."""

_RAIN_COLOURS = (
    "#ffffff",
    "#c6e2f5",
    "#6db1e3",
    "#2b7fc4",
    "#2aa876",
    "#b5d43c",
    "#fdd835",
    "#f57c1f",
    "#d32730",
    "#8e1a8c",
)
_RAIN_NAMES = r"precip|\brain|snowfall|\b(tp|pr|prcp|prate)\b"
_RAIN_UNITS = r"(mm|in|inch) ?(/ ?(h|hr|hour|d|day)|(h|hr|hour|d|day)(\*\*|\^)?-1)"
_TEMPERATURE_UNITS = r"k|kelvin|celsius|(°|deg(rees?)?[_ ]?)(c|f|k|celsius|fahrenheit)"
_SIGNED_NAMES = r"anomal|difference|tendency|eastward|northward|upward|vorticity|divergence"
_COLOUR_MAPS = {
    r"humid|moisture|vapou?r": "YlGnBu",
    r"cloud|\bice\b|snow": "Blues_r",
    r"speed|gust": "magma",
}


def class_colour(index: int) -> tuple[int, int, int]:
    """A bright colour that is far from those of the indices next to it."""
    red, green, blue = colorsys.hsv_to_rgb((0.08 + index * 0.618) % 1, 0.7, 255)
    return int(red), int(green), int(blue)


@attrs.frozen
class ColourScale:
    """Maps values to colours. Values beyond its ends get the colours of the ends."""

    colour_map: str
    """A name from matplotlib, or `"rain"`."""
    low: float
    high: float
    knee: float | None = None
    """If set, the scale is linear below this size and logarithmic above."""

    @classmethod
    def of(cls, variable: Variable) -> "ColourScale":
        """The scale that the quantity's field would use. It is the same in every picture."""
        low, high = variable.range
        high = high if high > low else low + 1
        names = f"{variable.standard_name} {variable.name}".lower().replace("_", " ")
        units, knee = variable.units.strip().lower(), variable.knee
        named_signed = re.search(_SIGNED_NAMES, names)
        if units == "dbz" or "reflectivity" in names:
            return cls("rain", 0.0 if low < 0 < high else low, high, knee)
        is_rain = re.search(_RAIN_NAMES, names) or re.fullmatch(_RAIN_UNITS, units)
        if is_rain and high > 0 and not named_signed:
            return cls("rain", 0.0, high, min(knee or high, high / 200))
        if not named_signed and ("temperature" in names or re.fullmatch(_TEMPERATURE_UNITS, units)):
            return cls("RdYlBu_r", low, high, knee)
        # A little noise below zero does not make a quantity signed.
        balanced = min(-low, high) > 0.1 * max(-low, high)
        if low < 0 < high and (named_signed or balanced):
            return cls("RdBu_r", -max(-low, high), max(-low, high), knee)
        for pattern, colour_map in _COLOUR_MAPS.items():
            if re.search(pattern, names):
                return cls(colour_map, low, high, knee)
        if knee and variable.floor == 0:
            return cls("rain", 0.0, high, knee)
        return cls("viridis", low, high, knee)

    @property
    def palette(self) -> np.ndarray:
        """uint8 `[LEVELS, 3]`, from the low end to the high."""
        return _palette(self.colour_map)

    def position(self, values: np.ndarray) -> np.ndarray:
        """Where values lie on the colour bar, from 0 to 1. NaN lies at 0."""
        low, high = self._transform(np.array([self.low, self.high]))
        share = (self._transform(np.asarray(values, np.float64)) - low) / (high - low)
        return np.nan_to_num(share.clip(0, 1))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """The values' colours, as uint8 with a last axis of 3."""
        return self.palette[(self.position(values) * (LEVELS - 1)).round().astype(int)]

    def ticks(self, characters: int = 36) -> list[tuple[float, str]]:
        """Round values as positions and labels, spaced for a bar that many characters long."""
        ticks: list[tuple[float, str]] = []
        for value in self._round_values():
            position, label = float(self.position(np.array(value))), _label(value)
            if all(
                abs(position - other) * characters >= (len(label) + len(text)) / 2 + 1.5
                for other, text in ticks
            ):
                ticks.append((position, label))
        return sorted(ticks)

    def _round_values(self) -> list[float]:
        """Candidates for ticks, the roundest first."""
        from matplotlib.ticker import MaxNLocator

        largest = max(-self.low, self.high)
        if self.knee and self.high - self.low > largest / 2 and largest > 10 * self.knee:
            powers = range(math.floor(math.log10(self.knee)), math.ceil(math.log10(largest)) + 1)
            sizes = [digit * 10.0**power for digit in (1, 3) for power in powers]
            values = [0.0, *(sign * size for size in sizes for sign in (1, -1))]
        else:
            locator = MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3)
            values = sorted(map(float, locator.tick_values(self.low, self.high)), key=abs)
        slack = 1e-9 * (self.high - self.low)
        return [value for value in values if self.low - slack <= value <= self.high + slack]

    def _transform(self, values: np.ndarray) -> np.ndarray:
        return np.sign(values) * np.log1p(np.abs(values) / self.knee) if self.knee else values


def _label(value: float) -> str:
    plain = f"{value + 0:.12g}"  # adding 0 turns -0.0 into 0.0
    scientific = f"{value:.3g}"
    exact = math.isclose(float(scientific), value, rel_tol=1e-12)
    return scientific if exact and len(plain) > 6 else plain


@functools.cache
def _palette(name: str) -> np.ndarray:
    from matplotlib import colormaps
    from matplotlib.colors import LinearSegmentedColormap

    rain = LinearSegmentedColormap.from_list("rain", _RAIN_COLOURS)
    colour_map = rain if name == "rain" else colormaps[name]
    return (colour_map(np.linspace(0, 1, LEVELS))[:, :3] * 255).round().astype(np.uint8)
