"""Variables over the times of all their files, and the times that they share."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import attrs
import numpy as np

from vpcore import UserError
from vpcore.errors import some
from vpcore.recordings import gaps_in, usual_step
from vpcore_fields import cf
from vpcore_fields.grid_files import Field
from vpcore_fields.stacks import Channel, Series, Stack
from vpcore_fields.timeline import Timeline, same_step


class Track:
    """One variable over the times of all its files, or some of its channels."""

    def __init__(self, fields: Sequence[Field], channels: Sequence[str] | None = None) -> None:
        self.fields, first = fields, fields[0]
        self.names = list(channels or first.channels)
        for field in fields:
            if not cf.same_units(field.units, first.units):
                raise UserError(
                    f"{first.name} is in {first.units!r} in {first.file}, and in {field.units!r} "
                    f"in {field.file}. Convert them to one unit."
                )
            if lacking := set(self.names) - set(field.channels):
                raise UserError(
                    f"{field.file} has no {some(sorted(lacking))}, but {some(field.channels)}. "
                    "List the channels that all files have in data.variables."
                )
        times = [field.timeline.values for field in fields]
        pieces = np.repeat(np.arange(len(fields)), list(map(len, times)))
        places = np.stack([pieces, np.concatenate([np.arange(len(t)) for t in times])], axis=1)
        stamps = np.concatenate(times)
        _, order = np.unique(stamps, return_index=True)
        if len(order) < len(stamps) and len(fields) == 1 and not first.calendar:
            order = np.arange(len(stamps))  # a clock that starts again, for another simulation
        order = order[np.isfinite(stamps[order])]
        self.timeline = attrs.evolve(first.timeline, values=stamps[order])
        self.places = places[order]
        self.dropped = len(stamps) - len(order)
        """Frames without a time, or with that of an earlier one."""

    def find(self, timeline: Timeline) -> np.ndarray:
        """For each of these times its frame here, or -1."""
        return self.timeline.find(timeline)

    def field_at(self, timeline: Timeline) -> Field:
        """The file's variable that holds the first of these times."""
        return self.fields[self.places[self.find(timeline[:1])[0], 0]]

    def series(self, frames: np.ndarray) -> Series:
        """These frames, as a series that reads only the files that hold them."""
        used, pieces = np.unique(self.places[frames, 0], return_inverse=True)
        stored = []
        for field in (self.fields[index] for index in used):
            picks = tuple(map(field.channels.index, self.names))
            stored.append(field.stored(None if self.names == field.channels else picks))
        return Series(stored, np.stack([pieces, self.places[frames, 1]], axis=1))

    @property
    def channels(self) -> tuple[Channel, ...]:
        """Its channels, with their units."""
        first = self.fields[0]
        return tuple(Channel(name, first.units, first.standard_name) for name in self.names)


def common_times(tracks: Sequence[Track], actions: Sequence[Track] = ()) -> Timeline:
    """The times that all these have. Actions need not have the last."""
    timeline = tracks[0].timeline
    for track in tracks[1:]:
        timeline = timeline[track.find(timeline) >= 0]
    for track in actions:
        found = track.find(timeline) >= 0
        is_last = np.arange(len(found)) == len(found) - 1
        timeline = timeline[found | is_last]
    if not len(timeline):
        spans = (
            f"{t.fields[0].name} from {t.timeline.label(0)} to {t.timeline.label(-1)}"
            for t in (*tracks, *actions)
            if len(t.timeline)
        )
        raise UserError(
            f"no time has all variables: {some(spans, 4)}. Choose some in data.variables."
        )
    return timeline


def events(track: Track, timeline: Timeline) -> Iterator[Timeline]:
    """The times, cut where a file with several of them does not continue the one before it."""
    pieces = track.places[track.find(timeline), 0]
    bounds = [0, *(np.flatnonzero(np.diff(pieces)) + 1).tolist(), len(timeline)]
    start = 0
    # Each file's frames are `first:middle`, and those of the next file `middle:last`.
    for (first, middle), (_, last) in pairwise(pairwise(bounds)):
        before, after = timeline.values[first:middle], timeline.values[middle:last]
        if min(len(before), len(after)) < 3:
            continue
        step = usual_step(before)
        joint = timeline.values[middle - 1 : middle + 1]
        if len(gaps_in(joint, step)) or not same_step(step, usual_step(after)):
            yield timeline[start:middle]
            start = middle
    yield timeline[start:]


def stack_of(tracks: Sequence[Track], timeline: Timeline | None) -> Stack:
    """These variables at those of the times that they have; without times, at their first."""
    series = []
    for track in tracks:
        frames = np.zeros(1, int) if timeline is None else track.find(timeline)
        series.append(track.series(frames[frames >= 0]))
    members = {
        piece.shape[0] for one in series for piece in one.pieces if piece.axes[0] is not None
    }
    if len(members) > 1:
        raise UserError(
            f"{tracks[0].fields[0].file} and the files with it have {some(sorted(members))} "
            "members. Give them all the same, or put them in folders of their own."
        )
    channels = tuple(channel for track in tracks for channel in track.channels)
    rows = range(members.pop() if members else 1)
    return Stack(series=series, channels=channels, rows=rows, timeline=timeline)
