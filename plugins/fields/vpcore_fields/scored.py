"""Forecasts and truths in NetCDF or Zarr, paired by variable and valid time for `vpcore score`."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import numpy as np

from vpcore import UserError
from vpcore.components import Scored
from vpcore.errors import at, some
from vpcore.recordings import gaps_in
from vpcore.signals import Signal
from vpcore_fields import cf, grid_files, joining, scales, stores
from vpcore_fields.grid_files import Field, Grid
from vpcore_fields.joining import Group
from vpcore_fields.options import FieldOptions
from vpcore_fields.stacks import Stack
from vpcore_fields.timeline import DAY, Timeline
from vpcore_fields.tracks import common_times, stack_of

CONTEXT_FRAMES = 4
"""Frames before a forecast that baselines get, unless there is a longer cycle."""
MAX_LOOKBACK = 512
"""Frames before a forecast that are searched for a gap. It also limits the cycle."""
SAMPLED_CLIPS = 16
"""The variables' ranges come from at most this many clips."""
BLOCKS = 20
"""The truth is cut into about this many stretches, or fewer. See `_blocks`."""
MAX_UNCACHED_CLIPS = 4
"""For more forecasts than this, the truth is copied into the cache, so each chunk is read once."""


@attrs.frozen
class _Clips(Sequence[np.ndarray]):
    """One array for each clip, with channels last, read on demand."""

    readers: Sequence[Callable[[], np.ndarray]]

    def __len__(self) -> int:
        return len(self.readers)

    def __getitem__(self, index: Any) -> Any:
        return np.moveaxis(self.readers[index](), -3, -1)


class _Place(NamedTuple):
    """Some frames of a series of observations."""

    stack: Stack
    frames: np.ndarray

    def read(self) -> np.ndarray:
        start = int(self.frames[0])
        return self.stack[0, start : int(self.frames[-1]) + 1][self.frames - start]


class _Observations:
    """The truth, or the context, in which valid times are looked up."""

    def __init__(self, fields: list[Field], names: list[str], origin: str, cached: bool) -> None:
        self.series: list[tuple[Grid, Timeline, Stack]] = []
        groups, _ = joining.choose(fields, names, (), "it")
        for group in groups:
            tracks = group.tracks(names)
            timeline = common_times(tracks)
            stack = attrs.evolve(stack_of(tracks, timeline), flips=group.grid.flips(origin))
            if len(stack.rows) > 1:
                raise UserError("has several members. Give the forecast first, then the truth.")
            self.series.append((group.grid, timeline, stack.mapped() if cached else stack))

    def find(self, grid: Grid, times: Timeline, name: str) -> _Place:
        """The frames at these times, on this grid."""
        on_grid = [
            (timeline, stack)
            for other, timeline, stack in self.series
            if (other.size, other.digest) == (grid.size, grid.digest)
        ]
        if not on_grid:
            sizes = some(dict.fromkeys(other.size for other, *_ in self.series))
            raise UserError(
                f"its grid, {sizes}, has other coordinates than that of {name}, {grid.size}. "
                "Put them on one grid."
            )
        candidates = [
            _Place(stack, timeline.find(times))
            for timeline, stack in on_grid
            if timeline.calendar == times.calendar
        ]
        found = [place for place in candidates if (place.frames >= 0).all()]
        if len(found) != 1:
            span = f"{times.label(0)} to {times.label(-1)}, as {name} needs"
            problem = "has several sequences" if found else "does not have every time"
            raise UserError(f"{problem} from {span}. Give one series that covers them.")
        return found[0]


def read_scored(forecast: Any, truth: Any, context: Any = None) -> Scored | None:
    """Each forecast file is a clip; so are the files of one reference time together."""
    if not (_is_grids(forecast) and _is_grids(truth)):
        return None
    true_fields = [f for f in grid_files.list_fields(truth) if joining.is_forecastable(f)]
    true_fields = [field for field in true_fields if not field.is_forecast] or true_fields
    clips = _forecasts(forecast, true_fields)
    first = next(iter(clips.values()))
    names = [channel for name in first.names for channel in first.tracks([name])[0].names]
    origin = "lower" if first.grid.northward else "upper"
    cached = len(clips) > MAX_UNCACHED_CLIPS
    with at("the truth"):
        observations = _Observations(true_fields, names, origin, cached)
    stacks, places, leads, starts = [], [], set(), []
    for name, group in clips.items():
        tracks = group.tracks(names)
        times = common_times(tracks)
        stacks.append(attrs.evolve(stack_of(tracks, times), flips=group.grid.flips(origin)))
        with at("the truth"):
            places.append(observations.find(group.grid, times, name))
        _check_units(stacks[-1], places[-1].stack, name)
        timeline, reference = places[-1].stack.timeline, group.fields[0].reference_time
        assert timeline is not None
        step = timeline.step if len(timeline) > 1 else times.step
        # Without a reference time before its first step, a forecast starts one step earlier.
        if reference is None or reference >= times.values[0]:
            reference = times.values[0] - (times.step if len(times) > 1 else step)
        leads.add(tuple(np.rint((times.values - reference) / step).astype(int).tolist()))
        starts.append(reference)
    if len(leads) > 1 or len({(x.shape[0], x.shape[2:]) for x in stacks}) > 1:
        raise UserError(
            f"the forecasts {some(clips, 3)} differ in their lead times, members or size. "
            "Score each kind on its own."
        )
    signal, before = _signal(places, first.grid, origin), None
    if context is not None:
        with at("the context"):
            earlier = _Observations(grid_files.list_fields(context), names, origin, cached)
            before, cycle = _contexts(earlier, clips, places, starts)
        signal = attrs.evolve(signal, cycle=cycle)
    return Scored(
        forecast=_Clips([_reader(stack) for stack in stacks]),
        truth=_Clips([place.read for place in places]),
        signal=signal,
        context=_Clips([place.read for place in before]) if before else None,
        names=list(clips),
        blocks=_blocks(places),
        times=leads.pop(),
    )


def _is_grids(source: Any) -> bool:
    if not isinstance(source, Path):
        return stores.is_xarray(source)
    return stores.holds_grids(source)


def _reader(stack: Stack) -> Callable[[], np.ndarray]:
    return lambda: stack.read(slice(None), slice(None))


def _forecasts(source: Any, true_fields: Sequence[Field]) -> dict[str, Group]:
    """By name, with the variables that the truth has too. A mean stands in for absent members."""
    wanted = {name for group in joining.groups_of(true_fields) for name in group.names}
    wanted |= {channel for field in true_fields for channel in field.channels}
    fields = [field for field in grid_files.list_fields(source) if joining.is_forecastable(field)]
    shared = [field for field in fields if field.name in wanted] or [
        attrs.evolve(field, name=field.name.removesuffix("_mean"))
        for field in fields
        if field.name.removesuffix("_mean") in wanted
    ]
    if not shared:
        ours = some(dict.fromkeys(field.name for field in fields)) or "no variable on a grid"
        raise UserError(
            f"the forecast has {ours}, and the truth {some(sorted(wanted)) or 'none'}. "
            "Give them the same names, a time axis and a grid."
        )
    clips: dict[str, Group] = {}
    by_forecast = joining.grouped(
        shared, lambda f: f.file if f.reference_time is None else f.reference_time
    )
    for together in by_forecast.values():
        clips |= {group.fields[0].file: group for group in joining.groups_of(together)}
    return clips


def _check_units(forecast: Stack, truth: Stack, name: str) -> None:
    for ours, true in zip(forecast.channels, truth.channels, strict=True):
        if not cf.same_units(ours.units, true.units):
            raise UserError(
                f"{name} has {ours.name} in {ours.units!r}, and the truth in {true.units!r}. "
                "Convert one."
            )


def _signal(places: Sequence[_Place], grid: Grid, origin: Any) -> Signal:
    """The signal to score in, with ranges from the truth of some clips."""
    stack, samples = places[0].stack, []
    stride = math.ceil(len(places) / SAMPLED_CLIPS)
    for place in places[::stride]:
        values = place.read().swapaxes(0, 1).reshape(stack.shape[2], -1)
        size = min(values.shape[1], scales.SAMPLED_VALUES // SAMPLED_CLIPS)
        picked = np.random.default_rng(0).choice(values.shape[1], size, replace=False)
        extremes = np.stack([np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)], 1)
        samples += [values[:, picked], extremes]
    variables = tuple(
        scales.forecast_variable(
            channel, values, (np.fmin.reduce(values), np.fmax.reduce(values)), FieldOptions()
        )
        for channel, values in zip(stack.channels, np.concatenate(samples, 1), strict=True)
    )
    return Signal(
        kind="image",
        shape=stack.shape[2:],
        variables=variables,
        fps=stack.timeline.fps if stack.timeline else None,
        latitudes=grid.latitudes,
        origin=origin,
        missing=True,
    )


def _contexts(
    observations: _Observations,
    clips: dict[str, Group],
    truths: Sequence[_Place],
    starts: Sequence[float],
) -> tuple[list[_Place], int | None]:
    """The frames up to each reference time, and the cycle if they can all hold a whole one."""
    lasts, gapless_lengths = [], []
    for (name, group), truth, start in zip(clips.items(), truths, starts, strict=True):
        assert truth.stack.timeline is not None
        now = attrs.evolve(truth.stack.timeline, values=np.array([start]))
        lasts.append(observations.find(group.grid, now, name))
        timeline, stop = lasts[-1].stack.timeline, int(lasts[-1].frames[0]) + 1
        assert timeline is not None
        recent = timeline.values[max(0, stop - MAX_LOOKBACK) : stop]
        gapless_lengths.append(len(recent) - int(gaps_in(recent, timeline.step).max(initial=0)))
    cycle = None
    if timeline and timeline.calendar:
        frames = timeline.length_of("day" if timeline.step < DAY else "year") / timeline.mean_step()
        if abs(frames - round(frames)) < 0.01 and 1 < round(frames) <= min(gapless_lengths):
            cycle = round(frames)
    length = min(*gapless_lengths, max(CONTEXT_FRAMES, cycle or 0))
    return [_Place(stack, np.arange(1 - length, 1) + last) for stack, last in lasts], cycle


def _blocks(places: Sequence[_Place]) -> list[str]:
    """Stretches of the truth that are at least twice as long as a forecast."""
    series = {stack: index for index, stack in enumerate(dict.fromkeys(p.stack for p in places))}
    firsts = [int(place.frames[0]) for place in places]
    length = max(2 * (int(np.ptp(places[0].frames)) + 1), int(np.ptp(firsts)) // BLOCKS)
    earliest = min(firsts)
    return [
        f"{series[place.stack]}+{(first - earliest) // length}"
        for place, first in zip(places, firsts, strict=True)
    ]
