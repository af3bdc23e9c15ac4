"""Each variable's range, transform and bounds, chosen from the training split.

Every rule compares values with each other, so none depends on the unit.
"""

import re
from collections.abc import Sequence

import attrs
import numpy as np

from vpcore import UserError
from vpcore.errors import suggest
from vpcore.media.clips import check_typical_value
from vpcore.recordings import Recording
from vpcore.recordings.windows import Cuts
from vpcore.signals import Variable
from vpcore_fields.options import FieldOptions
from vpcore_fields.stacks import Channel

SAMPLED_FRAMES, SAMPLED_VALUES = 128, 2**19
ROUNDING = 1e-3
"""The share of its range by which packing can take a quantity below zero."""
SKEW = 3.5
"""See `_is_skewed`. It is 2 for Gaussian blobs and for wind speeds, and over 5 for showers."""
RAIN = re.compile("precip|prcp|snowfall|(?<![a-z])rain", re.IGNORECASE)
NEVER_NEGATIVE = re.compile("humidity|speed|concentration|fraction|thickness", re.IGNORECASE)
SIGNED = re.compile("anomaly|tendency|change|difference|temperature", re.IGNORECASE)
"""Each of these three is looked for in a variable's standard name, or else in its name."""


def sample(recordings: Sequence[Recording], stream: str) -> np.ndarray:
    """`[channels, values]` from frames all over these recordings, the same each time."""
    frames = Cuts([(recording, recording.times) for recording in recordings])
    random, picked = np.random.default_rng(0), []
    count = min(len(frames), SAMPLED_FRAMES)
    for index in np.sort(random.choice(len(frames), count, replace=False)).tolist():
        recording, row, time = frames[index]
        stack = recording.streams[stream]
        time = min(time, stack.shape[1] - 1)
        frame = stack[row, time : time + 1].reshape(stack.shape[2], -1)
        if frame.shape[1] > SAMPLED_VALUES // count:
            frame = frame[:, random.integers(frame.shape[1], size=SAMPLED_VALUES // count)]
        picked.append(np.array(frame))
    return np.concatenate(picked, axis=1)


def usual_range(values: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """The extremes `low` and `high`, unless they are outliers of this sample of finite values."""
    if np.isnan(low):
        return 0.0, 1.0
    if low == high:
        return low, low + (abs(low) or 1.0)
    median = np.median(values) if len(values) else low
    varied = values[values != median]  # where most cells are dry, the wet ones decide
    if not len(varied):
        return low, high
    bottom, top = np.quantile(varied, [0.001, 0.999], method="nearest")
    bottom, top = min(bottom, median), max(top, median)
    span = top - bottom
    if not span:
        return low, high
    # An extreme is an outlier if it lies more than a whole span beyond the quantiles.
    low = low if low >= bottom - span else bottom
    high = high if high <= top + span else top
    return float(low), float(high)


def _by_mass(values: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """The values below which these shares of the total lie. Lone spikes are cut off first."""
    wet = np.sort(values[values > 0])
    wet = wet.clip(max=wet[int(0.999 * (len(wet) - 1))])
    total = np.cumsum(wet)
    return wet[np.searchsorted(total, np.multiply(shares, total[-1]))]


def _is_skewed(values: np.ndarray) -> bool:
    """Whether the top hundredth of the total comes from values far above its middle."""
    if not (values > 0).any():
        return False
    middle, top = _by_mass(values, [0.5, 0.99])
    return bool(top > SKEW * middle)


def _piles_up(values: np.ndarray, at: float, span: float) -> bool:
    """Whether values are at least as dense next to a bound as an even spread would be."""
    return bool(len(values) and np.mean(np.abs(values - at) <= 0.01 * span) >= 0.01)


def is_rain(channel: Channel) -> bool:
    """Whether its name says that it is an amount or a rate of precipitation, not in decibels."""
    name = channel.standard_name or channel.name
    return bool(RAIN.search(name) and not SIGNED.search(name) and "db" not in channel.units.lower())


def _floor(channel: Channel, values: np.ndarray, low: float, span: float) -> float | None:
    name = channel.standard_name or channel.name
    if not low >= -ROUNDING * span or SIGNED.search(name):
        return None
    by_name = is_rain(channel) or NEVER_NEGATIVE.search(name)
    return 0.0 if by_name or _piles_up(values, 0, span) else None


def _bound(given: float | None, default: float | None) -> float | None:
    """A floor or a ceiling: the user's if there is one, where `False` means no bound."""
    if given is None:
        return default
    return None if given is False else given


def forecast_variable(
    channel: Channel, values: np.ndarray, extremes: Sequence[float], options: FieldOptions
) -> Variable:
    """A channel that is forecast, from a sample of its training values and their extremes."""
    name, (lowest, highest) = channel.name, map(float, extremes)
    values = values[np.isfinite(values)].astype(np.float64)
    declared = options.ranges.get(name) or options.range
    low, high = declared or usual_range(values, lowest, highest)
    floor = _floor(channel, values, lowest, high - low)
    is_capped = highest in (1, 100) and floor == 0 and np.mean(values == highest) >= 0.01
    ceiling = highest if is_capped else None
    if not declared and floor == 0 and low < 0.01 * high:
        low = 0.0
    if declared:
        floor = low if lowest >= low else floor
        ceiling = high if highest <= high else ceiling
    # A radar's cap can hide the tail of rain, which is skewed all the same.
    mostly_dry = is_rain(channel) and _piles_up(values, 0, high - low)
    skewed = floor == 0 and (mostly_dry or _is_skewed(values))
    knee = None
    default_transform = "log" if skewed and not options.range else "none"
    if options.transform.get(name, default_transform) == "log":
        sizes = np.abs(values)
        knee = float(_by_mass(sizes, [0.05])[0]) if sizes.any() else (high - low) / 100
    floor = _bound(options.floor.get(name), floor)
    ceiling = _bound(options.ceiling.get(name), ceiling)
    if floor is not None and ceiling is not None and floor >= ceiling:
        raise UserError(
            f"{name} has the floor {floor:g} and the ceiling {ceiling:g}. "
            f"Set data.floor.{name} below data.ceiling.{name}."
        )
    return Variable.spanning(
        name,
        low,
        high,
        knee,
        units=channel.units,
        standard_name=channel.standard_name,
        floor=floor,
        ceiling=ceiling,
    )


def input_variable(
    channel: Channel, values: np.ndarray, extremes: Sequence[float], options: FieldOptions
) -> Variable:
    """A channel that is only read. The model sees its range as -1 to 1."""
    values = values[np.isfinite(values)].astype(np.float64)
    low, high = options.ranges.get(channel.name) or usual_range(values, *map(float, extremes))
    return Variable(
        name=channel.name,
        units=channel.units,
        standard_name=channel.standard_name,
        range=(low, high),
        offset=(low + high) / 2,
        scale=(high - low) / 2,
    )


def continued(earlier: Variable, chosen: Variable, options: FieldOptions) -> Variable:
    """A variable that the model sees as an earlier run's weights did, if that suits its values."""
    (low, high), (old_low, old_high) = chosen.range, earlier.range
    alike = low < old_high and old_low < high and 0.1 < (high - low) / (old_high - old_low) < 10
    transform = "log" if earlier.knee else "none"
    if not alike or options.transform.get(chosen.name, transform) != transform:
        return chosen
    return attrs.evolve(chosen, offset=earlier.offset, scale=earlier.scale, knee=earlier.knee)


def check_units(variables: Sequence[Variable], means: np.ndarray) -> None:
    """Refuse frames whose means, `[frames, channels]`, are typically far outside their ranges."""
    for variable, channel_means in zip(variables, means.T, strict=True):
        remedy = "Convert it to the same units, or set data.range to take it in."
        check_typical_value(channel_means, variable, remedy)


def check_tables(options: FieldOptions, forecast: Sequence[str], others: Sequence[str]) -> None:
    """Refuse entries for variables that are not there. `others` are in the data, not forecast."""
    for key in ("transform", "floor", "ceiling", "ranges"):
        for name in getattr(options, key):
            if name not in (*forecast, *others):
                raise UserError(f"data.{key} names no variable {name!r}. {suggest(name, forecast)}")
    for name, (low, high) in options.ranges.items():
        if low >= high:
            raise UserError(f"data.ranges.{name} is {[low, high]}. Write [low, high], low first.")


def look_like_pictures(extremes: np.ndarray) -> bool:
    """Whether floats with these extremes, `[channels, 2]`, lie within 0 to 1 and make use of it."""
    extremes = np.nan_to_num(extremes)
    spans = extremes[:, 1] - extremes[:, 0]
    within = extremes.min() >= 0 and extremes.max() <= 1
    return bool(within and spans.max() >= 0.5 and not ((spans > 0) & (spans < 0.1)).any())
