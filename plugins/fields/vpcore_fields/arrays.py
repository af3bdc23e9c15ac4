"""Arrays of frames or of poses, in `.npy`, `.npz` and HDF5 files."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from vpcore import UserError
from vpcore.components import Clip, Survey
from vpcore.errors import at, some
from vpcore.media import arrays, bodies, files
from vpcore.recordings import gaps_in
from vpcore.recordings.opening import data_path
from vpcore.recordings.reader import OTHER_DATA, check_size, default_size, name_in
from vpcore.signals import Signal
from vpcore_fields import saving, scales
from vpcore_fields.array_files import ACTION_NAMES, ArrayFile
from vpcore_fields.context import array_context
from vpcore_fields.options import FieldOptions
from vpcore_fields.reader import FieldReader, Sequences
from vpcore_fields.stacks import Packing, Stack
from vpcore_fields.timeline import Timeline

BODY_CLIPS, BODY_FRAMES = 64, 2000
"""A skeleton is measured on at most this many clips, and this many frames of each."""


class Arrays(FieldReader):
    """A `.npy`, `.npz` or HDF5 file, or a folder of them, with any type and any number of channels.

    Frames are the stream `video`, and poses (the axes J and D) the stream `motion`.
    """

    honours = frozenset({"path", "size", "fps", "layout", "range"})
    forecast_options = frozenset(
        {"size", "fps", "layout", "key", "variables", "missing", "timestamps"}
    )
    suffixes = files.ARRAYS

    @attrs.frozen(kw_only=True)
    class Options(FieldOptions):
        key: str | None = None
        """Which array of an `.npz` or HDF5 file, or of each of its groups, if there are several."""
        names: tuple[str, ...] = ()
        """A name for each channel."""
        units: tuple[str, ...] = ()
        """The units of each channel."""
        timestamps: bool = True
        """Whether an array such as `time` beside the frames gives their step and their gaps."""

        def __attrs_post_init__(self) -> None:
            if self.key is not None and self.variables:
                raise UserError("data.key and data.variables both choose arrays. Remove one.")

        @property
        def wanted(self) -> tuple[str, ...]:
            """The arrays that are forecast, if they are named."""
            return self.variables if self.key is None else (self.key,)

    options: Options

    def __init__(self, options: Options, facts: Mapping[str, Any]) -> None:
        super().__init__(options, facts)
        root = data_path(options, "a .npy, .npz or HDF5 file, or a folder of them")
        # `_sequences` fills in these four as it goes through the files.
        self._layout = ""
        self._declares_missing = False
        self._unused: dict[str, None] = {}
        self._actions: str | None = None
        sequences = dict(
            item for path in files.find(root, files.ARRAYS) for item in self._sequences(root, path)
        )
        if not sequences:
            raise UserError(f"{root} has no .npy, .npz or HDF5 file. {OTHER_DATA}")
        poses = self._check_alike(sequences)
        self.adopt(sequences, poses=poses)
        shape = self.stacks(self.main)[0].shape[2:]
        signal = Signal(kind="pose" if poses else "image", shape=shape, centred=poses)
        if "range" not in self.facts and "variables" not in self.facts:
            self._choose_scale()
        if self.main in self.facts.get("variables", ()):
            signal = attrs.evolve(signal, variables=self.variables(self.main))
        elif span := options.range or self.facts["range"]:
            signal = attrs.evolve(signal, range=(span[0], span[1]))
        if poses and not self.format_1:
            signal = attrs.evolve(signal, **bodies.signal_fields(self._measured_body()))
        self.set_streams(signal, declared=self._declares_missing, unused=list(self._unused))

    def _measured_body(self) -> dict[str, Any]:
        """The bones and the up axis of poses, from the start of some training clips."""
        if "body" not in self.facts:
            rows = [(r, row) for r in self.training for row in r.rows[:BODY_CLIPS]]
            stride = math.ceil(len(rows) / BODY_CLIPS)
            takes = [
                r.streams[self.main][row, r.times.start : r.times[:BODY_FRAMES].stop]
                for r, row in rows[::stride]
            ]
            self.facts["body"] = bodies.measure(takes)
        return dict(self.facts["body"])

    def _sequences(self, root: Path, path: Path) -> Iterator[tuple[str, dict[str, Stack]]]:
        """The name and the streams of each sequence in one file."""
        options = self.options
        file = ArrayFile(arrays.open_arrays(path), path, unpack=not self.format_1)
        inputs = options.inputs()
        with at(path):
            found = file.sequences(options.wanted, [name for name, _ in inputs.values()])
            read = set()
            for keys in found:
                layout = options.layout or file.layout(keys[0], one_of_many=len(found) > 1)
                self._layout = self._layout or layout
                frames = self._labelled(file.frames(keys, layout))
                streams = {"motion" if "J" in layout else "video": frames}
                read.update(keys)
                for stream, (name, role) in inputs.items():
                    key = file.beside(keys[0], name)
                    read.add(key)
                    streams[stream] = file.input(key, role, layout, frames)
                self._actions = self._actions or _fitting_actions(file, keys[0], layout, frames)
                name = name_in(root, path) + (f"/{keys[0]}" if len(found) > 1 else "")
                use_times = options.timestamps and not self.format_1
                timelines = file.times(keys[0], frames) if use_times else []
                for suffix, timed_streams in _timed(streams, timelines):
                    yield name + suffix, timed_streams
        self._declares_missing |= any(map(file.declares_missing, read))
        for key in sorted(file.arrays.keys() - read):
            if file.arrays[key].ndim > 1:
                self._unused[key.rpartition("/")[2]] = None

    def _labelled(self, frames: Stack) -> Stack:
        """The frames, with `data.names` and `data.units` set on their channels."""
        channels = frames.channels
        for key, field in (("names", "name"), ("units", "units")):
            given = getattr(self.options, key)
            if not given:
                continue
            if len(given) != len(channels) or (key == "names" and len(set(given)) < len(given)):
                raise UserError(
                    f"data.{key} is {list(given)}. Give one for each of {len(channels)} channels."
                )
            pairs = zip(channels, given, strict=True)
            channels = tuple(attrs.evolve(channel, **{field: text}) for channel, text in pairs)
        return attrs.evolve(frames, channels=channels)

    def _check_alike(self, sequences: Sequences) -> bool:
        """Check that all steps have one shape, and set `size`. Returns whether they are poses."""
        name, first = next(iter(sequences.items()))
        for other, streams in sequences.items():
            for (stream, stack), (_, expected) in zip(streams.items(), first.items(), strict=True):
                if stack.stored_shape[2:] != expected.stored_shape[2:]:
                    raise UserError(
                        f"{other} has {stream} of {stack.first.values.shape}, and {name} of "
                        f"{expected.first.values.shape}. Steps must be alike."
                    )
        step = next(iter(first.values())).shape[2:]
        poses = "motion" in first
        if poses and (self.options.size or step[1] not in (2, 3)):
            raise UserError(
                f"poses have 2 or 3 coordinates and no data.size; {name} has steps of {step}"
            )
        if poses and first["motion"].first.packing != Packing():
            raise UserError(f"{name} has packed poses. Save them as floats, with NaN for gaps.")
        if not poses:
            check_size(step[1:], name)
        for streams in sequences.values():
            for stream, stack in streams.items():
                size = self.options.size if stack.first.space == 2 else None
                streams[stream] = attrs.evolve(stack, size=size, precise=not self.format_1)
        return poses

    def _choose_scale(self) -> None:
        """Note in the facts the range of poses, no range for pictures, or else the variables."""
        options, stacks = self.options, self.stacks(self.main)
        if self.poses:
            extremes = self.summary(self.main, self.training).extremes()
            reach = float(np.nan_to_num(np.abs(extremes)).max()) or 1.0
            self.facts["range"] = -reach, reach
            return
        labelled = options.range or options.names or options.variables
        scaled = options.transform or options.floor or options.ceiling or options.ranges
        described = any(
            stack.first.packing != Packing() or any(channel.units for channel in stack.channels)
            for stack in stacks
        )
        if labelled or scaled or described or not self._holds_pictures(stacks):
            self.variables(self.main)  # chooses them, and stores them in the facts
        else:
            self.facts["range"] = None

    def _holds_pictures(self, stacks: list[Stack]) -> bool:
        """Whether the values are bytes, or floats or booleans that span much of 0 to 1."""
        return self.holds_bytes(stacks) or (
            all(stack.dtype.kind in "fb" for stack in stacks)
            and scales.look_like_pictures(self.summary(self.main, self.training).extremes())
        )

    def survey(self) -> Survey:
        signal, first = self.streams[self.main], self.stacks(self.main)[0]
        keys: dict[str, Any] = {"layout": self._layout}
        found = [f'axes: "{self._layout}", of {first.first.values.shape}']
        if self.poses:
            found.append(
                f"poses: {signal.shape[0]} joints in {signal.shape[1]}D, centred on the first"
            )
        else:
            channels, *stored = first.stored_shape[2:]
            size = list(signal.shape[1:])
            if signal.is_picture and not (self.options.size or self.options.crop):
                size = list(default_size((stored[0], stored[1])))
            if size != stored:
                keys["size"] = size
            used = f", used at {size[0]}x{size[1]}" if size != stored else ""
            found += [
                f"size: {stored[0]}x{stored[1]} (height x width){used}",
                f"channels: {channels}",
            ]
        scored = "as pictures, from 0 to 1" if signal.is_picture else "in their own units"
        types = some(sorted({stack.first.values.dtype.name for stack in self.stacks(self.main)}))
        found.append(f"values: {types}; scored {scored}")
        if self._actions and not (self.options.known or self.options.static):
            keys["actions"] = [self._actions]
        return self.describe(found, keys)

    @classmethod
    def read_context(
        cls, source: Any, streams: Mapping[str, Signal], options: Options, frames: int, ahead: int
    ) -> Clip:
        if isinstance(source, Path) and source.suffix.lower() not in files.ARRAYS:
            return super().read_context(source, streams, options, frames, ahead)
        return array_context(
            source, streams, options, frames, ahead, options.wanted, timed=options.timestamps
        )

    @classmethod
    def save_data(cls, data: Any, folder: Path) -> Path | None:
        """Write an array, or arrays by name, into a folder. `None` for any other object."""
        return saving.save_arrays(data, folder)


def _fitting_actions(file: ArrayFile, key: str, layout: str, frames: Stack) -> str | None:
    """The name of an array beside the frames that is called actions, and has their shape."""
    for name in ACTION_NAMES:
        found = file.find_beside(key, name)
        if found in (None, key):
            continue
        try:
            file.input(str(found), "action", layout, frames)
        except UserError:
            continue  # such as a label for each clip
        return name
    return None


def _timed(
    streams: dict[str, Stack], timelines: list[Timeline]
) -> Iterator[tuple[str, dict[str, Stack]]]:
    """A sequence with its times, as pairs of a suffix for its name and its streams.

    If the rows have their own dates or gaps, each row becomes a sequence.
    """
    main, frames = next(iter(streams.items()))
    if len(timelines) == 1:
        yield "", streams | {main: attrs.evolve(frames, timeline=timelines[0])}
    elif not any(timeline.calendar or len(gaps_in(timeline.values)) for timeline in timelines):
        yield "", streams
    else:
        for row, timeline in enumerate(timelines):
            rows = range(row, row + 1)
            one_row = {name: attrs.evolve(stack, rows=rows) for name, stack in streams.items()}
            yield f" [{row}]", one_row | {main: attrs.evolve(one_row[main], timeline=timeline)}
