"""Variables on a grid, in NetCDF files and Zarr stores."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from vpcore import UserError
from vpcore.components import Clip, Scored, Survey
from vpcore.errors import some, suggest
from vpcore.recordings.opening import data_path
from vpcore.recordings.reader import check_size
from vpcore.signals import Signal
from vpcore_fields import cf, grid_files, joining, saving, scored, stores
from vpcore_fields.context import array_context
from vpcore_fields.grid_context import grid_context, grid_input
from vpcore_fields.grid_files import Field, Grid
from vpcore_fields.joining import Group, Inputs
from vpcore_fields.options import FieldOptions
from vpcore_fields.reader import FieldReader, Sequences
from vpcore_fields.stacks import Stack, resized
from vpcore_fields.tracks import Track, common_times, events, stack_of


class Grids(FieldReader):
    """A NetCDF file, a Zarr store, or a folder of them: one for each event, time or variable.

    The forecast variables, and their levels, are the channels of the stream `video`.
    """

    honours = frozenset({"path", "size", "range"})
    forecast_options = frozenset({"size", "variables", "missing"})
    suffixes = stores.NETCDF

    @attrs.frozen(kw_only=True)
    class Options(FieldOptions):
        missing: bool | float = True
        """Whether values can be missing, as the files mark them; or a number that also marks them.
        Losses and scores leave them out."""

    options: Options

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return stores.holds_grids(path)

    def __init__(self, options: FieldOptions, facts: Mapping[str, Any]) -> None:
        super().__init__(options, facts)
        root = data_path(options, "a NetCDF file, a Zarr store, or a folder of them")
        fields = grid_files.list_fields(root)
        fields = [field for field in fields if not field.is_forecast] or fields
        self._inputs = Inputs(fields)
        inputs = [name for name, _ in options.inputs().values()]
        remembered = [v["name"] for v in self.facts.get("variables", {}).get("video", ())]
        groups, self.wanted = joining.choose(fields, options.variables or remembered, inputs, root)
        if "origin" not in self.facts:
            northward = [group.grid.northward is True for group in groups for _ in group.fields]
            usual = "lower" if np.mean(northward) > 0.5 else "upper"
            self.facts["origin"] = self.facts.get("parent", {}).get("origin") or usual
        self._grids = list(dict.fromkeys(group.grid for group in groups))
        self._size = options.size or tuple(np.max([g.size for g in self._grids], axis=0).tolist())
        self._left_out = self._repeated = 0
        sequences: Sequences = {}
        for group in groups:
            check_size(group.grid.size, group.fields[0].file)
            for name, streams in self._sequences(group):
                sequences[f"{name} [{len(sequences)}]" if name in sequences else name] = streams
        self._check_alike(sequences)
        self.adopt(sequences)
        variables = self.variables("video")
        signal = Signal(
            kind="image",
            shape=(len(variables), *self._size),
            variables=variables,
            latitudes=self._latitudes(),
            origin=self.facts["origin"],
        )
        self._maps = self._static_maps(fields, groups)
        unused = self._unused_names(fields, groups, inputs)
        self.set_streams(signal, declared=False, unused=unused)

    def _unused_names(
        self, fields: Sequence[Field], groups: Sequence[Group], inputs: Sequence[str]
    ) -> list[str]:
        """The variables that could be forecast or be static inputs, but are not read."""
        read = {*inputs, *(t.fields[0].name for t in groups[0].tracks(self.wanted))}
        others = [f for f in fields if joining.is_forecastable(f) or f.name in self._maps]
        named = [*others, *(field for group in groups for field in group.fields)]
        keys = {field.key for field in named if field.name in read}
        return list(dict.fromkeys(f.name for f in named if f.name not in read | keys))

    def _sequences(self, group: Group) -> Iterator[tuple[str, dict[str, Stack]]]:
        tracks = group.tracks(self.wanted)
        inputs = {
            stream: (self._input(name, role, group), role)
            for stream, (name, role) in self.options.inputs().items()
        }
        known = [track for track, role in inputs.values() if role == "known"]
        actions = [track for track, role in inputs.values() if role == "action"]
        timeline = common_times([*tracks, *known], actions)
        self._left_out += max(len(track.timeline) for track in tracks) - len(timeline)
        self._repeated += max(track.dropped for track in tracks)
        for times in events(tracks[0], timeline):
            streams = {"video": stack_of(tracks, times)}
            for stream, (track, role) in inputs.items():
                stack = stack_of([track], None if role == "static" else times)
                streams[stream] = attrs.evolve(stack, rows=streams["video"].rows)
            # Each group within a file counts as a file.
            files = {
                (piece.source, piece.name.rpartition("/")[0])
                for series in streams["video"].series
                for piece in series.pieces
            }
            first = tracks[0].field_at(times).file
            name = first if len(files) == 1 else f"{first} and others"
            yield name, {key: self._fitted(stack, group.grid) for key, stack in streams.items()}

    def _input(self, name: str, role: str, group: Group) -> Track:
        track = self._inputs.find(name, group)
        if track is None:
            remedy = suggest(name, self._inputs.places)
            if name in self._inputs.places:
                remedy = "Put it on the same grid."
            raise UserError(f"{group.fields[0].file} has no {role} input {name!r}. {remedy}")
        if role != "static" and track.fields[0].times is None:
            raise UserError(f"the {role} input {name!r} has no time axis. List it in data.static.")
        if role == "static" and len(track.fields[0].timeline) > 1:
            raise UserError(
                f"the static input {name!r} has a time axis. List it in data.known, or save one "
                "time of it."
            )
        return track

    def _fitted(self, stack: Stack, grid: Grid) -> Stack:
        """On the run's grid: the same way up, and resized or padded to its size."""
        if not stack.first.space:
            return stack
        flips = grid.flips(self.facts["origin"])
        return attrs.evolve(stack, flips=flips, size=self.options.size, padded=self._size)

    def _check_alike(self, sequences: Sequences) -> None:
        """All sequences have the channels and units of the first, or of the run."""
        name, first = next(iter(sequences.items()))
        for stream, stack in first.items():
            remembered = self.facts.get("variables", {}).get(stream)
            if remembered:
                expected = [(v["name"], v["units"]) for v in remembered]
            else:
                expected = [(c.name, c.units) for c in stack.channels]
            for other, streams in sequences.items():
                found = [(c.name, c.units) for c in streams[stream].channels]
                if not _same_channels(found, expected, compare_names=not remembered):
                    raise UserError(
                        f"{other} has {_listed(found)}, and {'the run' if remembered else name} "
                        f"has {_listed(expected)}. Convert them to the same units and levels."
                    )

    def _latitudes(self) -> tuple[float, ...]:
        """The latitude of each row, if all files agree on them."""
        origin = self.facts["origin"]
        found = {g.latitudes[::-1] if -2 in g.flips(origin) else g.latitudes for g in self._grids}
        if len(found) > 1 or not (latitudes := found.pop()):
            return ()
        return tuple(resized(np.array(latitudes)[:, None], (self._size[0], 1)).ravel().tolist())

    def _static_maps(self, fields: Sequence[Field], groups: Sequence[Group]) -> list[str]:
        """The maps without time that every group has."""
        names = [name for name in joining.static_names(fields) if name not in self.wanted]
        return [name for name in names if all(self._inputs.find(name, group) for group in groups)]

    def survey(self) -> Survey:
        sizes = some(dict.fromkeys("x".join(map(str, grid.size)) for grid in self._grids), 4)
        used = "x".join(map(str, self._size))
        line = f"grid: {sizes} (height x width)"
        if sizes != used:
            line += f", {'used at' if self.options.size else 'filled up to'} {used}"
        if self.streams["video"].latitudes:
            line += ", of latitude and longitude"
        found = [line]
        if self._left_out:
            found.append(f"left out, as not all variables have them: {self._left_out:,} times")
        if self._repeated:
            found.append(
                f"left out, as their time is repeated or missing: {self._repeated:,} frames"
            )
        keys: dict[str, Any] = {"variables": self.wanted}
        if maps := [name for name in self._maps if name not in self.options.known]:
            keys["static"] = maps
        return self.describe(found, keys)

    @classmethod
    def read_context(
        cls, source: Any, streams: Mapping[str, Signal], options: Options, frames: int, ahead: int
    ) -> Clip:
        if stores.is_gridded(source):
            return grid_context(source, streams, options, frames, ahead)
        return array_context(source, streams, options, frames, ahead, ())

    @classmethod
    def read_input(
        cls, source: Any, name: str, signal: Signal, options: Options, clip: Clip, rows: int
    ) -> np.ndarray | None:
        source = Path(source) if isinstance(source, str | PathLike) else source
        if stores.is_gridded(source):
            return grid_input(source, name, signal, options, clip, rows)
        return super().read_input(source, name, signal, options, clip, rows)

    @classmethod
    def read_scored(cls, forecast: Any, truth: Any, context: Any = None) -> Scored | None:
        """For `vpcore score`. `None` unless they are NetCDF, Zarr or xarray objects."""
        return scored.read_scored(forecast, truth, context)

    @classmethod
    def save_data(cls, data: Any, folder: Path) -> Path | None:
        """Write an xarray object into a folder. `None` for any other object."""
        return saving.save_xarray(data, folder)


def _same_channels(
    found: Sequence[tuple[str, str]], expected: Sequence[tuple[str, str]], *, compare_names: bool
) -> bool:
    """Whether two lists of channels, as pairs of a name and units, agree."""
    return len(found) == len(expected) and all(
        cf.same_units(units, other_units) and (name == other_name or not compare_names)
        for (name, units), (other_name, other_units) in zip(found, expected, strict=True)
    )


def _listed(channels: Sequence[tuple[str, str]]) -> str:
    return some(f"{name} in {units}" if units else name for name, units in channels)
