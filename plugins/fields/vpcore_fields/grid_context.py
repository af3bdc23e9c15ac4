"""The end of a user's NetCDF file, Zarr store or xarray object, as a forecast reads it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from vpcore import UserError
from vpcore.components import Clip
from vpcore.errors import at, some
from vpcore.media.lead_times import duration
from vpcore.progress import say
from vpcore.signals import Signal
from vpcore_fields import cf, grid_files, joining
from vpcore_fields.context import Origin, calendar_rows, note_resizing, read_steps
from vpcore_fields.grid_files import Field
from vpcore_fields.joining import Group, Inputs
from vpcore_fields.options import FieldOptions
from vpcore_fields.stacks import Stack
from vpcore_fields.template import template_of
from vpcore_fields.timeline import Timeline, same_step
from vpcore_fields.tracks import Track, common_times, events, stack_of


def grid_context(
    source: Any, streams: Mapping[str, Signal], options: FieldOptions, frames: int, ahead: int
) -> Clip:
    """As `Dataset.read_context`. Of a folder, the sequence that ends last is continued."""
    main, signal = next(iter(streams.items()))
    if isinstance(source, Path) and not source.exists():
        raise UserError(f"{source} does not exist. Check the path.")
    fields = grid_files.list_fields(source)
    fields = [field for field in fields if not field.is_forecast] or fields
    with at(source if isinstance(source, Path) else "the clip"):
        group, tracks = _latest(fields, signal, options)
        finder, flips = Inputs(fields), group.grid.flips(signal.origin)
        inputs: dict[str, Track] = {}
        for stream, (name, _) in options.inputs().items():
            found = finder.find(name, group) if stream in streams else None
            if found is not None:
                _check_channels([found], streams[stream])
                inputs[stream] = found
        last_event = list(events(tracks[0], common_times(tracks)))[-1]
        timed = [
            (track, streams[s].role) for s, track in inputs.items() if streams[s].role != "static"
        ]
        if not all(_reaches(track, role, last_event, ahead) for track, role in timed):
            last_event = _observed(tracks, last_event, ahead)
        timeline = _at_run_step(last_event, signal, frames).last_stretch(frames)
        context = timeline[-frames:]
        end = int(np.flatnonzero(last_event.values == context.values[-1])[-1]) + 1
        stack = _stack(tracks, context, flips)
        clip = {main: read_steps(stack, slice(0, frames), signal, options)}
        input_times = _continued(timeline, len(context), ahead)
        for stream, track in inputs.items():
            clip[stream] = _rows(track, input_times, flips, streams[stream], options)
        clip |= calendar_rows(timeline, streams, options, len(context), ahead)
    note_resizing(stack, options)
    template = template_of(tracks, context, signal, flips, options.size)
    return Clip(clip, end - len(context), Origin(timeline, template), timeline.fps)


def grid_input(
    source: Any, stream: str, signal: Signal, options: FieldOptions, clip: Clip, rows: int
) -> np.ndarray | None:
    """An input in a file or an xarray object of its own, at the times of a forecast."""
    origin, context = clip.origin, len(next(iter(clip.streams.values())))
    if not isinstance(origin, Origin) or origin.template is None or origin.timeline is None:
        return None
    fields = [field for field in grid_files.list_fields(source) if not field.is_coordinate]
    name = options.inputs().get(stream, (stream,))[0]
    names = dict.fromkeys(field.name for field in fields)
    if name not in names and len(names) != 1:
        raise UserError(f"has no variable {name!r}, but {some(names) or 'none'}. Rename one.")
    track = Track([field for field in fields if field.name == name] or fields)
    _check_channels([track], signal)
    grid, clip_grid = track.fields[0].grid, origin.template.grid
    if grid and (grid.size, grid.digest) != (clip_grid.size, clip_grid.digest):
        raise UserError("has other coordinates than the clip. Put them on one grid.")
    times = _continued(origin.timeline, context, rows - context)
    return _rows(track, times, grid.flips(signal.origin) if grid else (), signal, options)


def _continued(timeline: Timeline, frames: int, ahead: int) -> Timeline:
    """The times of the context and of the future."""
    future = timeline.ahead(np.arange(1, ahead + 1))
    return attrs.evolve(timeline, values=np.concatenate([timeline.values[-frames:], future.values]))


def _rows(
    track: Track, times: Timeline, flips: tuple[int, ...], signal: Signal, options: FieldOptions
) -> np.ndarray:
    """An input at these times, up to the first that it lacks."""
    if signal.role == "static":
        return read_steps(_stack([track], None, flips), slice(0, 1), signal, options)
    present = times[np.logical_and.accumulate(track.find(times) >= 0)]
    if not len(present):
        raise UserError(
            f"{track.fields[0].name} has no value for {times.label(0)}, where the context starts. "
            "Give it from then on."
        )
    return read_steps(_stack([track], present, flips), slice(0, len(present)), signal, options)


def _latest(
    fields: Sequence[Field], signal: Signal, options: FieldOptions
) -> tuple[Group, list[Track]]:
    """The sequence that ends last, and its tracks for the run's variables."""
    names = [variable.name for variable in signal.variables]
    timed = [field for field in fields if joining.is_forecastable(field)]
    wanted = list(options.variables or names)
    if len(timed) == 1 and timed[0].name == "value":  # a DataArray without a name
        wanted = ["value"]
    inputs = [name for name, _ in options.inputs().values()]
    groups, wanted = joining.choose(fields, wanted, inputs, "it")
    found = [(group, group.tracks(wanted)) for group in groups]
    ends = [(tracks[0].timeline.values[-1], len(tracks[0].timeline)) for _, tracks in found]
    group, tracks = found[ends.index(max(ends))]
    if len(found) > 1:
        if not tracks[0].timeline.calendar or ends.count(max(ends)) > 1:
            files = some((other.fields[0].file for other in groups), 3)
            raise UserError(f"holds several sequences: {files}. Name the file or folder of one.")
        say(f"Continuing {tracks[0].fields[-1].file}, which ends last.")
    if set(names) <= {name for track in tracks for name in track.names}:
        tracks = group.tracks(names)
    _check_channels(tracks, signal)
    return group, tracks


def _check_channels(tracks: list[Track], signal: Signal) -> None:
    """Refuse tracks that lack the run's levels or units. The variables' names may differ."""
    channels = [channel for track in tracks for channel in track.channels]
    wanted = [variable.name for variable in signal.variables]
    suffixes = [name[len(t.fields[0].name) :] for t in tracks for name in t.names]
    if len(channels) != len(wanted) or not all(map(str.endswith, wanted, suffixes)):
        raise UserError(
            f"has {some(channel.name for channel in channels)}, and the model takes "
            f"{some(wanted)}. Give it those variables and levels."
        )
    for channel, variable in zip(channels, signal.variables, strict=True):
        if not cf.same_units(channel.units, variable.units):
            raise UserError(
                f"{channel.name} is in {channel.units!r}, and the model was trained on "
                f"{variable.units!r}. Convert it."
            )


def _stack(tracks: Sequence[Track], times: Timeline | None, flips: tuple[int, ...]) -> Stack:
    stack = stack_of(tracks, times)
    if len(stack.rows) > 1:
        raise UserError(f"has {len(stack.rows)} members or clips. Select one, and save it.")
    return attrs.evolve(stack, flips=flips) if stack.first.space else stack


def _reaches(track: Track, role: str, timeline: Timeline, ahead: int) -> bool:
    """Whether an input has the last row that the forecast needs."""
    last = ahead - 1 if role == "action" else ahead  # action t leads to frame t + 1
    return bool(track.find(timeline.ahead([last]))[0] >= 0)


def _observed(tracks: Sequence[Track], timeline: Timeline, ahead: int) -> Timeline:
    """Without the empty frames at its end, which are there to carry the inputs' future."""
    stack = stack_of(tracks, timeline)
    # Search backwards, `ahead + 1` frames at a time, so that a long file is not read whole.
    for stop in range(len(timeline), 0, -ahead - 1):
        start = max(0, stop - ahead - 1)
        filled = np.isfinite(stack[0, start:stop]).any(axis=(1, 2, 3))
        if filled.any():
            return timeline[: start + int(np.flatnonzero(filled)[-1]) + 1]
    return timeline


def _at_run_step(timeline: Timeline, signal: Signal, frames: int) -> Timeline:
    """Every so many frames of a source whose step is a fraction of the run's."""
    if len(timeline) < 2 or not timeline.fps or not signal.fps:
        return timeline
    if same_step(timeline.fps, signal.fps):
        return timeline
    ratio = timeline.fps / signal.fps
    every = round(ratio)
    if every > 1 and abs(ratio - every) < 0.05 and len(timeline) > (frames - 1) * every:
        say(f"Taking one frame in {every}, for the run's step of {duration(1, signal.fps)}.")
        return timeline.last_stretch((frames - 1) * every + 1)[::-every][::-1]
    steps = f"time step is {timeline.describe_step()}, and the run's {duration(1, signal.fps)}"
    if signal.cycle:
        raise UserError(f"its {steps}. Give it {frames} frames at the run's step.")
    say(f"The clip's {steps}. The forecast goes on in the clip's steps.")
    return timeline
