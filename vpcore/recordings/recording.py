"""A recording: some arrays over time, with the times of their frames."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import attrs
import numpy as np

from vpcore.media.times import STEP_TOLERANCE, gaps_in, usual_step


@attrs.frozen(eq=False)
class Recording:
    """Some rows of some arrays `[rows, time, *shape]`, over some time. A video has one row.

    An array is anything with a `shape` that gives a NumPy array for `[row, start:stop]`, and for
    crops of maps for `[row, start:stop, :, top:bottom, left:right]`. Several threads read it at
    once. The first stream is an observed one. A static stream is `[rows or 1, 1, *shape]`, and
    actions can lack their last step.
    """

    name: str
    streams: Mapping[str, Any]
    rows: range
    times: range
    categories: tuple[str, ...] = ()
    stamps: np.ndarray | None = attrs.field(default=None, kw_only=True)
    """The time of each step, in any unit. No clip crosses a gap in them, or holds a step whose
    stamp is NaN. The stamp 0 is the start of a cycle."""
    step: float | None = attrs.field(default=None, kw_only=True)
    """The time from one step to the next, in that unit. By default, the usual one."""
    dated: bool = attrs.field(default=False, kw_only=True)
    """Whether all recordings' stamps are on one calendar. The latest ones are then held out."""
    fps: float | None = attrs.field(default=None, kw_only=True)
    """Its own steps a second, if those are not its signal's."""
    phases: np.ndarray | None = attrs.field(default=None, kw_only=True)
    """Where each step lies in its signal's cycle, if `stamps` do not tell, as with leap days."""
    hashes: np.ndarray | None = attrs.field(default=None, kw_only=True)
    """`hash_frames` of the frames as they are stored, before any change of size or rate.
    By default the first stream is hashed, each time that the data is opened."""
    stored_frames: np.ndarray | None = attrs.field(default=None, kw_only=True)
    """For each step, the index of the stored frame that it shows, if the rate was changed."""
    checksum: str = attrs.field(default="", kw_only=True)
    """Of the file's bytes, for lossy formats, whose decoders differ in their rounding."""
    gaps: np.ndarray = attrs.field(kw_only=True, repr=False)
    """The steps that come after a gap. They follow from `stamps`."""

    @gaps.default
    def _find_gaps(self) -> np.ndarray:
        return np.zeros(0, int) if self.stamps is None else gaps_in(self.stamps, self.step)

    @classmethod
    def whole(
        cls, name: str, streams: Mapping[str, Any], categories: tuple[str, ...] = (), **more: Any
    ) -> "Recording":
        """All of these arrays. `more` sets the other fields."""
        rows, length = next(iter(streams.values())).shape[:2]
        if more.get("stamps") is not None:
            more["stamps"] = np.asarray(more["stamps"], float)
            more["step"] = more.get("step") or usual_step(more["stamps"])
        return cls(name, streams, range(rows), range(length), categories, **more)

    def stretches(self) -> list[range]:
        """Its `times`, cut at the gaps."""
        start, stop = self.times.start, self.times.stop
        inner = self.gaps[self.gaps.searchsorted(start, "right") : self.gaps.searchsorted(stop)]
        return [
            range(first, last)
            for first, last in pairwise([start, *inner.tolist(), stop])
            if first < last and (self.stamps is None or np.isfinite(self.stamps[first]))
        ]

    def phase(self, time: int, cycle: int) -> int:
        """Where a step lies in a cycle of so many steps."""
        if self.phases is not None:
            return int(self.phases[time])
        if self.stamps is None:
            return time % cycle
        steps = self.stamps[time] / (self.step or usual_step(self.stamps))
        return int(np.floor(steps + STEP_TOLERANCE)) % cycle
