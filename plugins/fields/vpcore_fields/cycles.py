"""The day and the year: whether training data covers them, and the stream that tells the time."""

from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from vpcore.components import Split
from vpcore.recordings import Recording
from vpcore.signals import Signal, Variable
from vpcore_fields.options import CALENDAR
from vpcore_fields.stacks import Channel, Series, Stack, Stored
from vpcore_fields.timeline import Cycle, Timeline, same_step

CYCLES: tuple[Cycle, ...] = ("day", "year")
PARTS = 12
"""A cycle is covered if each of so many equal parts of it is seen in two different cycles."""


def _timelines(recordings: Sequence[Recording], stream: str) -> list[Timeline]:
    """The dates of these recordings; none unless all have them."""
    whole = [recording.streams[stream].timeline for recording in recordings]
    if not all(timeline and timeline.calendar for timeline in whole):
        return []
    return [t[r.times.start : r.times.stop] for t, r in zip(whole, recordings, strict=True)]


def covered(recordings: Sequence[Recording], stream: str) -> tuple[Cycle, ...]:
    """The cycles that these recordings resolve, and go through at least twice."""
    timelines = _timelines(recordings, stream)
    if not timelines:
        return ()
    step = max(recording.step or 0 for recording in recordings)
    found = []
    for cycle in CYCLES:
        length = timelines[0].length_of(cycle)
        parts = min(PARTS, round(length / step))
        if parts < 2:
            continue
        # The quarter keeps times at the start or the middle of a part clear of its edges.
        seen = [np.floor(t.values / t.length_of(cycle) * parts + 0.25) for t in timelines]
        visits = np.unique(np.concatenate(seen)).astype(int) % parts
        if np.bincount(visits, minlength=parts).min() >= 2:
            found.append(cycle)
    return tuple(found)


def period(recordings: Sequence[Recording], stream: str) -> int | None:
    """Frames in the shortest covered cycle, if all recordings have one step that divides it."""
    steps = np.array([recording.step or np.nan for recording in recordings])
    if not len(steps) or not same_step(steps, steps[0]).all():
        return None
    for cycle in covered(recordings, stream):
        frames = recordings[0].streams[stream].timeline.length_of(cycle) / steps[0]
        if abs(frames - round(frames)) < 0.01:
            return round(float(frames))
    return None


def signal(cycles: Sequence[Cycle]) -> Signal:
    """The signal of the stream `calendar`."""
    variables = tuple(
        Variable(name=f"{wave}_{cycle}", range=(-1.0, 1.0), offset=0.0, scale=1.0)
        for cycle in cycles
        for wave in ("sin", "cos")
    )
    return Signal(shape=(len(variables),), role="known", variables=variables)


def added(
    splits: Mapping[Split, Sequence[Recording]], stream: str, cycles: tuple[Cycle, ...]
) -> dict[Split, list[Recording]]:
    """The recordings with the stream `calendar`, which follows the times of `stream`."""
    channels = tuple(Channel(variable.name) for variable in signal(cycles).variables)
    calendars = {}
    for frames in {recording.streams[stream] for parts in splits.values() for recording in parts}:
        stored = Stored(values=frames.timeline.features(cycles), axes=(None, 0, 1), space=0)
        calendars[frames] = Stack(series=[Series.of(stored)], channels=channels, rows=frames.rows)
    return {
        split: [
            attrs.evolve(r, streams={**r.streams, CALENDAR: calendars[r.streams[stream]]})
            for r in parts
        ]
        for split, parts in splits.items()
    }
