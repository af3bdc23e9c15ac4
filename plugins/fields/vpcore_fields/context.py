"""The end of a user's array, and its inputs, as a forecast reads them."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from vpcore import UserError
from vpcore.components import Clip
from vpcore.errors import at
from vpcore.media import arrays
from vpcore.media.clips import arrange_clip, as_array, clip_layout
from vpcore.progress import say
from vpcore.signals import Signal
from vpcore_fields.array_files import ArrayFile
from vpcore_fields.options import CALENDAR, FieldOptions
from vpcore_fields.scan import is_marker, stands_apart
from vpcore_fields.stacks import Packing, Stack, resized
from vpcore_fields.template import Template
from vpcore_fields.timeline import Timeline


@attrs.frozen(eq=False)
class Origin:
    """What the NetCDF writer needs to continue a source."""

    timeline: Timeline | None
    """Up to the last frame of the context, without a gap."""
    template: Template | None = None
    """The coordinates and attributes of a NetCDF or Zarr source."""


def array_context(
    source: Any,
    streams: Mapping[str, Signal],
    options: FieldOptions,
    frames: int,
    ahead: int,
    wanted: Sequence[str],
    *,
    timed: bool = True,
) -> Clip:
    """As `Dataset.read_context`, for an array file, an array, or arrays by name."""
    main, signal = next(iter(streams.items()))
    if isinstance(source, Path):
        if not source.exists():
            raise UserError(f"{source} does not exist. Check the path.")
        found, path = arrays.open_arrays(source), source
    else:
        named = source if isinstance(source, Mapping) else {"": source}
        found, path = {key: as_array(values) for key, values in named.items()}, None
    file = ArrayFile(found, path, unpack=bool(signal.variables), whole=False)
    inputs = {name: pair for name, pair in options.inputs().items() if name in streams}
    with at(path or "the clip"):
        keys = _frame_keys(file, wanted, [name for name, _ in options.inputs().values()])
        shape = found[keys[0]].shape
        layout = clip_layout(shape, signal, options.layout, parts=len(keys))
        stack = file.frames(keys, layout)
        if stack.shape[2] != signal.channels and not (signal.is_picture and stack.shape[2] == 1):
            raise UserError(f"has {stack.shape[2]} channels, and the model takes {signal.channels}")
        length = stack.shape[1]
        timeline = next(iter(file.times(keys[0], stack)), None) if timed else None
        timeline = timeline and timeline.last_stretch(frames)
        start = max(0, length - frames)
        values = read_steps(stack, slice(start, length), signal, options)
        clip = {main: np.broadcast_to(values, (len(values), signal.channels, *values.shape[2:]))}
        for stream, (name, role) in inputs.items():
            if key := file.find_beside(keys[0], name):
                steps = slice(0, 1) if role == "static" else slice(start, length + ahead)
                input_stack = file.input(key, role, layout, stack)
                clip[stream] = read_steps(input_stack, steps, streams[stream], options)
    note_resizing(stack, options)
    clip |= calendar_rows(timeline, streams, options, len(values), ahead)
    fps = timeline.fps if timeline and not options.fps else None
    return Clip(clip, start, Origin(timeline), fps)


def array_input(
    source: Any, stream: str, signal: Signal, options: FieldOptions, clip: Clip, rows: int
) -> np.ndarray | None:
    """A map that is given beside a clip, turned and resized as the clip was."""
    template = clip.origin.template if isinstance(clip.origin, Origin) else None
    flips = template.flips if template else ()
    if not signal.is_map or not (flips or options.size):
        return None
    if isinstance(source, str | PathLike):
        found = arrays.open_arrays(Path(source))
        if stream not in found and len(found) != 1:
            return None
        source = found[stream] if stream in found else next(iter(found.values()))
    values = as_array(source)[None] if signal.role == "static" else as_array(source)
    values = np.flip(arrange_clip(values, signal, _static_layout(signal, options)), flips)
    values = values if signal.role == "static" else values[clip.skipped : clip.skipped + rows]
    return resized(values, options.size) if options.size and len(values) else values


def _static_layout(signal: Signal, options: FieldOptions) -> str | None:
    """The run's layout; for a static map, with the time axis that it is given in front."""
    if options.layout and signal.role == "static":
        return "T" + options.layout.replace("T", "")
    return options.layout


def _frame_keys(file: ArrayFile, wanted: Sequence[str], inputs: Sequence[str]) -> list[str]:
    """A file with one array needs no key, whatever the run's is."""
    if len(file.arrays) == 1 and len(wanted) <= 1:
        return list(file.arrays)
    first, *others = file.sequences(wanted, inputs)
    if others:
        raise UserError(
            f"has several sequences, such as {first[0]} and {others[0][0]}. Save the clip on its "
            f"own, or choose one with --set data.key={first[0]}."
        )
    return first


def read_steps(stack: Stack, steps: slice, signal: Signal, options: FieldOptions) -> np.ndarray:
    """Some steps as training saw them: with NaN for markers, and at `data.size`."""
    if steps.start >= stack.shape[1]:
        return np.zeros((0, *stack.shape[2:]))
    values = stack[0, steps]
    markers = options.markers if signal.role == "observed" else ()
    for variable, channel in zip(signal.variables, values.swapaxes(0, 1), strict=False):
        suspects = np.unique(channel[is_marker(channel)]).tolist()
        markers += tuple(value for value in suspects if stands_apart(value, *variable.range))
    values = Packing(markers=markers).unpack(values)
    if options.size and signal.is_map and values.shape[-2:] != options.size:
        values = resized(values, options.size, precise=bool(signal.variables))
        if signal.is_picture and stack.dtype == np.uint16:
            return values.round().astype(np.uint16)
    return np.array(values)


def note_resizing(stack: Stack, options: FieldOptions) -> None:
    """Say so if the clip is not used at its own size."""
    if options.size and stack.shape[3:] != options.size:
        old, new = "x".join(map(str, stack.shape[3:])), "x".join(map(str, options.size))
        say(f"Resized from {old} to {new}, as data.size says.")


def calendar_rows(
    timeline: Timeline | None,
    streams: Mapping[str, Signal],
    options: FieldOptions,
    frames: int,
    ahead: int,
) -> dict[str, np.ndarray]:
    """The stream `calendar` over the context and the future, if the model reads it."""
    if not options.cycles or CALENDAR not in streams:
        return {}
    if timeline is None or timeline.calendar is None:
        raise UserError(
            "this model reads the date and the time, and the clip has none. Give it NetCDF, Zarr "
            "or an xarray object with a time axis, or an .npz with a datetime64 array `time`."
        )
    parts = timeline[-frames:], timeline.ahead(np.arange(1, ahead + 1))
    return {CALENDAR: np.concatenate([part.features(options.cycles) for part in parts])}
