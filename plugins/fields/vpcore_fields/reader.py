"""What the readers of arrays and of grids share: from their sequences to streams and splits."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import cattrs
import numpy as np

from vpcore import UserError
from vpcore.components import Clip, Split, Survey
from vpcore.errors import at, some
from vpcore.progress import progress
from vpcore.recordings import Reader, Recording
from vpcore.recordings.identity import hash_frames
from vpcore.recordings.splitting import frames_needed
from vpcore.signals import Role, Signal, Variable
from vpcore_fields import cycles, scales, survey
from vpcore_fields.context import array_input
from vpcore_fields.options import CALENDAR, FieldOptions
from vpcore_fields.scan import MISSING, Summary, find_markers, first_missing, scan
from vpcore_fields.stacks import Stack

Sequences = dict[str, dict[str, Stack]]
"""For each recording's name, its streams. The first is forecast."""


class FieldReader(Reader):
    """A subclass finds its sequences, calls `adopt`, and then `set_streams`."""

    options: FieldOptions

    @classmethod
    def inheritance(cls, options: FieldOptions, facts: Mapping[str, Any]) -> dict[str, Any] | None:
        """Also the scales and the orientation that the weights have learnt."""
        parent = {key: facts[key] for key in ("variables", "origin") if key in facts}
        if "range" in facts:
            parent["range"] = options.range or facts["range"] or (0.0, 1.0)
        inherited = super().inheritance(options, facts)
        return None if inherited is None else inherited | {"parent": parent}

    @classmethod
    def read_input(
        cls, source: Any, name: str, signal: Signal, options: Any, clip: Clip, rows: int
    ) -> np.ndarray | None:
        """An input that is given beside a clip, if it needs more than to be cut to its rows."""
        return array_input(source, name, signal, options, clip, rows)

    def adopt(self, sequences: Sequences, *, poses: bool = False) -> None:
        """Bring the arrays into a form that is quick to read, find markers, and divide them."""
        self.poses = poses
        self.main = next(iter(next(iter(sequences.values()))))
        """The stream that is forecast."""
        with progress("Reading") as update:
            for done, streams in enumerate(sequences.values(), 1):
                streams |= {name: stack.mapped() for name, stack in streams.items()}
                update(done / len(sequences))
        self.markers: dict[str, tuple[float, ...]] = {}
        self._remarks: list[str] = []
        for stream in next(iter(sequences.values())):
            marked = self._marked(stream, [streams[stream] for streams in sequences.values()])
            for streams, stack in zip(sequences.values(), marked, strict=True):
                streams[stream] = stack
        self.divide([self._recording(name, streams) for name, streams in sequences.items()])

    def _marked(self, stream: str, stacks: list[Stack]) -> list[Stack]:
        """The stacks with their markers of missing values: the declared one and detected ones."""
        markers = self.options.markers if stream == self.main else ()
        if not (self.format_1 or self.poses or self.holds_bytes(stacks)):
            declared = list(self.options.ranges.values())
            if self.options.range:
                declared.append(self.options.range)
            markers, suspects = find_markers(stacks, markers, declared)
            if stream == self.main:
                self._remarks += map(survey.suspect_note, suspects)
        self.markers[stream] = markers
        return [attrs.evolve(stack, markers=markers) for stack in stacks] if markers else stacks

    @staticmethod
    def holds_bytes(stacks: Sequence[Stack]) -> bool:
        """Whether all values are uint8."""
        return all(stack.dtype == np.uint8 for stack in stacks)

    def _recording(self, name: str, streams: Mapping[str, Stack]) -> Recording:
        stored = streams[self.main].as_stored()
        hashes = hash_frames(stored, stored.sources, stored.key)
        if (timeline := stored.timeline) is None:
            return Recording.whole(name, streams, hashes=hashes)
        return Recording.whole(
            name,
            streams,
            hashes=hashes,
            stamps=timeline.values,
            step=timeline.mean_step(self.options.period),
            dated=timeline.calendar is not None,
            fps=self.options.fps or timeline.fps,
        )

    def _scan(self, stack: Stack, stream: str) -> np.ndarray:
        return scan(stack, centred=self.poses and stream == self.main)

    def stacks(self, stream: str) -> list[Stack]:
        """A stream of every recording."""
        return [recording.streams[stream] for recording in self.all]

    @property
    def training(self) -> Sequence[Recording]:
        """The training split. While a window is too long to leave one, all data stands in."""
        return [r for r in self.recordings["train"] if r.rows and r.times] or self.all

    @property
    def _trained(self) -> list[Recording]:
        """The recordings that give training clips."""
        return [r for r in self.recordings["train"] if len(r.times) >= frames_needed(self.options)]

    def summary(self, stream: str, recordings: Sequence[Recording]) -> Summary:
        """The statistics of each frame of these recordings."""
        return Summary.of(self._scanned(stream, recording) for recording in recordings)

    def _scanned(self, stream: str, recording: Recording) -> np.ndarray:
        whole = self._scan(recording.streams[stream], stream)
        rows, times = recording.rows, recording.times
        start = min(times.start, whole.shape[1] - 1)  # static, or actions without a last row
        return whole[rows.start : rows.stop, start : times.stop]

    def variables(self, stream: str, role: Role = "observed") -> tuple[Variable, ...]:
        """A stream's variables: as the run remembers them, or chosen now."""
        remembered = self.facts.setdefault("variables", {})
        if stream not in remembered:
            choose = scales.forecast_variable if role == "observed" else scales.input_variable
            channels = self.stacks(stream)[0].channels
            values = scales.sample(self.training, stream)
            extremes = self.summary(stream, self.training).extremes()
            chosen = [
                choose(channel, sample, bounds, self.options)
                for channel, sample, bounds in zip(channels, values, extremes, strict=True)
            ]
            earlier = self._parent_variables(stream)
            if len(earlier) == len(chosen):
                pairs = zip(earlier, chosen, strict=True)
                chosen = [scales.continued(old, new, self.options) for old, new in pairs]
            remembered[stream] = list(map(attrs.asdict, chosen))
        variables = cattrs.structure(remembered[stream], tuple[Variable, ...])
        if len(variables) != (count := self.stacks(stream)[0].shape[2]):
            raise UserError(
                f"the run has {len(variables)} channels of {stream}, and {self.all[0].name} has "
                f"{count}. Give it data like that which it was built with."
            )
        return variables

    def _parent_variables(self, stream: str) -> Sequence[Variable]:
        """The parent run's variables. If it has a single range, each channel gets that range."""
        parent = self.facts.get("parent", {})
        if stream == self.main and "range" in parent:
            channels = self.stacks(stream)[0].channels
            return [Variable.spanning(c.name, *parent["range"], units=c.units) for c in channels]
        return cattrs.structure(parent.get("variables", {}).get(stream, ()), list[Variable])

    def set_streams(self, signal: Signal, *, declared: bool, unused: Sequence[str] = ()) -> None:
        """Complete the signal of the forecast stream, add those of the inputs, and check values.

        Args:
            signal: With its kind, shape, and `variables` or `range`.
            declared: Whether the files say themselves that NaN is a missing value.
            unused: Variables in the files that are not read.
        """
        self.unused = unused
        timelines = [stack.timeline for stack in self.stacks(self.main)]
        if "cycle" not in self.facts and not self.format_1:
            self.facts["cycle"] = cycles.period(self._trained, self.main)
        cycle = self.options.period or self.facts.get("cycle")
        ranges = {variable.range for variable in signal.variables}
        signal = attrs.evolve(
            signal,
            range=ranges.pop() if len(ranges) == 1 else signal.range,
            units=signal.variables[0].units if len(signal.variables) == 1 else "",
            fps=self.options.fps or self._fps(),
            cycle=cycle if cycle != 1 else None,
            missing=self._missing(self.main, declared),
        )
        self.streams = {self.main: signal}
        for stream, (_, role) in self.options.inputs().items():
            shape = self.stacks(stream)[0].shape[2:]
            self.streams[stream] = Signal(
                kind="image" if len(shape) == 3 else "features",
                shape=shape,
                role=role,
                variables=self.variables(stream, role),
                origin=signal.origin,
                missing=self._missing(stream, declared),
            )
        is_alone = len(self.streams) == 1
        self.jitters = self.options.jitter and is_alone and signal.holds_amounts
        if self.options.cycles:
            if not all(timeline and timeline.calendar for timeline in timelines):
                raise UserError("data.cycles needs dates, and the data has none. Remove the key.")
            self.streams[CALENDAR] = cycles.signal(self.options.cycles)
            self.recordings = cycles.added(self.recordings, self.main, self.options.cycles)
        read = [v.name for stream_signal in self.streams.values() for v in stream_signal.variables]
        scales.check_tables(self.options, read[: len(signal.variables)], [*read, *unused])
        self.notes = [*self.notes, *self._remarks, *self._check_ranges()]

    def _fps(self) -> float | None:
        """Lead times are those of the scored data, so the held-out recordings decide."""
        held_out = [*self.recordings["val"], *self.recordings["test"]] or self.all
        timelines = {recording.streams[self.main].timeline for recording in held_out}
        rates = Counter(timeline and timeline.fps for timeline in timelines)
        known = [rate for rate, _ in rates.most_common() if rate]
        # The most common rate, if every recording has one and all agree within 5%.
        return known[0] if len(known) == len(rates) and np.ptp(known) < 0.05 * known[0] else None

    def _missing(self, stream: str, declared: bool) -> bool:
        """Whether a stream can have missing values. If it cannot, it is checked to have none."""
        stacks = self.stacks(stream)
        if stream == self.main and self.options.missing is not False:
            return True
        if any(stack.shape != stack.stored_shape and not stack.size for stack in stacks):
            return True  # smaller grids are padded with NaN
        for stack in stacks:
            if stack.dtype.kind != "f":
                continue
            scanned = self._scan(stack, stream)
            if not scanned[..., MISSING].any():
                continue
            if declared or self.markers[stream] or self.options.missing is not False:
                return True
            which = "" if stream == self.main else f" of {stream}"
            raise UserError(
                f"{stack.first.source} has a value that is not finite, at "
                f"{first_missing(stack, scanned)}{which}. "
                "Mend it, or declare such values missing with --set data.missing=true."
            )
        return False

    def _check_ranges(self) -> list[str]:
        """Refuse data in other units than the run's, and note data outside a declared range."""
        signal = self.streams[self.main]
        if self.poses or (signal.is_picture and self.holds_bytes(self.stacks(self.main))):
            return []
        variables = signal.variables or [
            Variable.spanning(channel.name, *(signal.range or (0.0, 1.0)))
            for channel in self.stacks(self.main)[0].channels
        ]
        used = [r for parts in self.recordings.values() for r in parts if r.rows and r.times]
        if not used:
            return []
        if not self.format_1:
            for recording in used:
                with at(recording.name):
                    scales.check_units(variables, self.summary(self.main, [recording]).mean)
        declared = [
            bool(self.options.range) or not signal.variables or variable.name in self.options.ranges
            for variable in variables
        ]
        return survey.range_notes(variables, self.summary(self.main, used).extremes(), declared)

    def describe(self, found: list[str], keys: Mapping[str, Any]) -> Survey:
        """The survey: what a subclass has `found` and the `keys` that it sets, and the rest."""
        signal, options = self.streams[self.main], self.options
        found = [*found, *survey.time_lines(self.all, self.main, signal)]
        keys = dict(keys)
        if signal.variables:
            summary = self.summary(self.main, self.all)
            found += survey.variable_lines(signal, summary)
            keys |= survey.variable_keys(signal.variables)
        markers = self.markers[self.main]
        if markers or (signal.missing and options.missing is False):
            keys["missing"] = float(f"{markers[0]:.8g}") if markers else True
            found += [f"taken as missing: {value:.8g}" for value in markers]
        found += survey.input_lines(self.streams)
        if self.unused:
            found.append(f"not used: {some(self.unused)}")
        if signal.cycle:
            keys["period"] = signal.cycle
        if covered := cycles.covered(self._trained, self.main):
            keys["cycles"] = list(covered)
        if signal.variables and (crop := survey.crop_for(signal, options.crop)):
            keys["crop"] = list(crop)
            found.append(f"crops for training: {crop[0]}x{crop[1]}")
        if self.poses:
            preset = "pose-small"
        elif signal.is_picture:
            preset = "video-small"
        else:
            preset = "field-small"
        result = self.surveyed(found, [preset], keys)
        if "context" not in result.keys and self._has_room_for_cycle():
            result.keys["context"] = signal.cycle
        return attrs.evolve(result, tables=survey.scoring_tables(signal))

    def _has_room_for_cycle(self) -> bool:
        """Whether the context can grow to a whole cycle, which the `periodic` baseline needs."""
        cycle, options = self.streams[self.main].cycle, self.options
        if not cycle or not options.context < cycle <= survey.MAX_CONTEXT or options.stride > 1:
            return False
        splits: tuple[Split, ...] = ("train", "val", "test")
        longest = [max((len(r.times) for r in self.recordings[s]), default=0) for s in splits]
        return min(longest) >= cycle + options.horizon
