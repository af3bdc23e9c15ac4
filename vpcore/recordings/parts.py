"""Parts of recordings, counted in stored frames, so that no change of rate moves them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from vpcore.recordings.identity import FrameSet
from vpcore.recordings.recording import Recording


def hashes_of(recording: Recording) -> np.ndarray:
    """`[rows, stored frames]`, which `Reader.divide` has filled in."""
    assert recording.hashes is not None
    return recording.hashes


class Part(NamedTuple):
    """Some rows of a recording, over some of its stored frames."""

    recording: Recording
    rows: range
    frames: range

    @classmethod
    def whole(cls, recording: Recording) -> "Part":
        """All of it."""
        rows, frames = hashes_of(recording).shape
        return cls(recording, range(rows), range(frames))

    @property
    def hashes(self) -> np.ndarray:
        """`[rows, frames]`."""
        rows, frames = self.rows, self.frames
        return hashes_of(self.recording)[rows.start : rows.stop, frames.start : frames.stop]

    @property
    def size(self) -> int:
        """Frames in all rows."""
        return len(self.rows) * len(self.frames)

    def resolved(self) -> Recording:
        """The same part in steps at the data set's rate."""
        times, stored = self.frames, self.recording.stored_frames
        if stored is not None:
            times = range(*stored.searchsorted([times.start, times.stop]).tolist())
        return attrs.evolve(self.recording, rows=self.rows, times=times)

    def last_start(self, steps: int) -> int | None:
        """The last stored frame at which a clip of so many steps starts, if any does."""
        long_enough = [times for times in self.resolved().stretches() if len(times) >= steps]
        if not long_enough:
            return None
        start, stored = long_enough[-1].stop - steps, self.recording.stored_frames
        return start if stored is None else int(stored[start])

    def fits(self, steps: int) -> bool:
        """Whether it holds a clip of so many steps."""
        return self.last_start(steps) is not None

    def single_rows(self) -> list["Part"]:
        """A part for each row."""
        return [self._replace(rows=range(row, row + 1)) for row in self.rows]

    def without(self, frames: FrameSet) -> Iterator["Part"]:
        """What is left between these frames."""
        taken = frames.holds(self.hashes)
        touched = np.asarray(taken.any(axis=1))
        for rows in _true_ranges(~touched, self.rows.start):
            yield self._replace(rows=rows)
        for index in np.flatnonzero(touched & ~taken.all(axis=1)).tolist():
            for left in _true_ranges(~taken[index], self.frames.start):
                yield Part(self.recording, self.rows[index : index + 1], left)


def _true_ranges(mask: np.ndarray, offset: int) -> list[range]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)) + offset
    return [range(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


def frames_of(parts: Iterable[Part]) -> FrameSet:
    """All frames in these parts."""
    return FrameSet(part.hashes for part in parts)


def merged(parts: Iterable[Part]) -> list[Part]:
    """In a fixed order, and with neighbouring rows joined."""
    joined: list[Part] = []
    for part in sorted(parts, key=lambda p: (p.recording.name, p.rows.start, p.frames.start)):
        last = joined[-1] if joined else None
        alike = last and (last.recording, last.frames) == (part.recording, part.frames)
        if last and alike and last.rows.stop == part.rows.start:
            joined[-1] = last._replace(rows=range(last.rows.start, part.rows.stop))
        else:
            joined.append(part)
    return joined


def chained(parts: Sequence[Part], ignored: FrameSet) -> list[Part]:
    """The same rows, but those that share frames together, in the order of their sequence.

    Holding out the last of them then costs only their neighbours, even if they were shuffled.
    """
    hashes = np.concatenate([part.hashes.ravel() for part in parts])
    lengths = np.concatenate([np.full(len(part.rows), len(part.frames)) for part in parts])
    row_of = np.repeat(np.arange(len(lengths)), lengths)
    time_of = np.arange(len(hashes)) - (np.cumsum(lengths) - lengths)[row_of]
    # Sorting makes equal frames neighbours. Keep the pairs that lie in different rows.
    order = np.argsort(hashes, kind="stable")
    first, second = order[:-1], order[1:]
    shared = (hashes[first] == hashes[second]) & (row_of[first] != row_of[second])
    shared[shared] = ~ignored.holds(hashes[first[shared]])
    first, second = first[shared], second[shared]
    if not len(first):
        return list(parts)
    _, distinct = np.unique(row_of[first] * len(lengths) + row_of[second], return_index=True)
    links = defaultdict(list)  # for each row: (another row, how much later that one starts)
    for a, b in zip(first[distinct], second[distinct], strict=True):
        links[row_of[a]].append((row_of[b], time_of[a] - time_of[b]))
        links[row_of[b]].append((row_of[a], time_of[b] - time_of[a]))

    places: dict[int, tuple[int, int]] = {}  # for each row: its chain, and where it starts in it
    for root in range(len(lengths)):
        if root in places:
            continue
        places[root], pending = (root, 0), [root]
        while pending:
            row = pending.pop()
            for other, shift in links[row]:
                if other not in places:
                    places[other] = (root, places[row][1] + shift)
                    pending.append(other)
    rows = [row for part in parts for row in part.single_rows()]
    return [rows[index] for index in sorted(places, key=places.__getitem__)]
