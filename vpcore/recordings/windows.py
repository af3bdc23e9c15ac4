"""Data sets that cut their clips out of recordings. A clip never crosses from one to the next."""

import bisect
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import attrs
import numpy as np
import torch

from vpcore.components import Batch, Dataset, Split, Window
from vpcore.signals import Signal


@attrs.frozen
class Recording:
    """Some rows of some arrays `[rows, time, ...]`, over some time. A video has one row."""

    name: str
    streams: Mapping[str, Any]
    rows: range
    times: range
    categories: tuple[str, ...] = ()

    @classmethod
    def whole(
        cls, name: str, streams: Mapping[str, Any], categories: tuple[str, ...] = ()
    ) -> "Recording":
        """All of these arrays."""
        rows, length = next(iter(streams.values())).shape[:2]
        return cls(name, streams, range(rows), range(length), categories)


class Cut(NamedTuple):
    """Where a clip starts."""

    recording: Recording
    row: int
    start: int


class Cuts(Sequence[Cut]):
    """Every start of every row of some recordings, without a list of them all."""

    def __init__(self, starts: Sequence[tuple[Recording, Sequence[int]]]) -> None:
        self.starts = starts
        self.ends = list(accumulate((len(r.rows) * len(times) for r, times in starts), initial=0))

    def __len__(self) -> int:
        return self.ends[-1]

    def __getitem__(self, index: Any) -> Any:
        place = bisect.bisect_right(self.ends, index) - 1
        recording, times = self.starts[place]
        row, time = divmod(index - self.ends[place], len(times))
        return Cut(recording, recording.rows[row], times[time])


class Recorded(Dataset):
    """`__init__` sets `recordings`, as well as `streams`."""

    recordings: dict[Split, list[Recording]]

    def __init__(self, options: Any, facts: Mapping[str, Any]) -> None:
        super().__init__(options, facts)
        self._cuts: dict[tuple[Split, Window], Sequence[Cut]] = {}

    def starts(self, split: Split, recording: Recording, window: Window) -> Sequence[int]:
        """Training takes every start. Scoring takes clips whose futures do not overlap."""
        times = recording.times
        if len(times) < window.shortest:
            return ()
        hop = 1 if split == "train" else window.length - window.context
        return times[: max(1, len(times) - window.length + 1) : hop]

    def cuts(self, split: Split, window: Window) -> Sequence[Cut]:
        """All clips of a split. Scored ones are mixed, so any first few are a fair sample."""
        cuts = Cuts(
            [
                (recording, self.starts(split, recording, window))
                for recording in self.recordings[split]
            ]
        )
        return cuts if split == "train" else mixed(cuts)

    def _known_cuts(self, split: Split, window: Window) -> Sequence[Cut]:
        if (split, window) not in self._cuts:
            self._cuts[split, window] = self.cuts(split, window)
        return self._cuts[split, window]

    def size(self, split: Split, window: Window) -> int:
        return len(self._known_cuts(split, window)) * self._views(split)

    def _views(self, split: Split) -> int:
        return self.views if split == "train" else 1

    def viewed(self, stream: str, clip: np.ndarray, view: int) -> np.ndarray:
        """One clip of a stream in a view other than the first. By default it is mirrored."""
        return clip[..., ::-1]

    def too_short(self, split: Split, window: Window) -> Sequence[str]:
        return [
            recording.name
            for recording in self.recordings[split]
            if len(recording.times) < window.shortest
        ]

    def batch(self, split: Split, indices: Sequence[int], window: Window) -> Batch:
        numbers, views = np.divmod(list(indices), self._views(split))
        cuts = [self._known_cuts(split, window)[int(number)] for number in numbers]
        lengths = [min(window.length, cut.recording.times.stop - cut.start) for cut in cuts]
        streams = {}
        for name, signal in self.streams.items():
            clips = []
            for (recording, row, start), length, view in zip(cuts, lengths, views, strict=True):
                clip = usable(recording.streams[name][row, start : start + length], signal)
                if length < window.length:
                    clip = clip[np.arange(window.length).clip(max=length - 1)]
                clips.append(self.viewed(name, clip, view) if view else clip)
            mixes_types = len({clip.dtype for clip in clips}) > 1
            stacked = np.stack(
                [_as_floats(clip, signal) if mixes_types else clip for clip in clips]
            )
            streams[name] = torch.from_numpy(stacked).expand(-1, -1, *signal.shape)
        return Batch(
            streams,
            None if min(lengths) == window.length else torch.tensor(lengths),
            [_name(cut) for cut in cuts],
            [cut.recording.categories for cut in cuts],
        )


def _name(cut: Cut) -> str:
    row = f" [{cut.row}]" if cut.recording.rows != range(1) else ""
    return f"{cut.recording.name}{row}, from frame {cut.start}"


def _as_floats(values: np.ndarray, signal: Signal) -> np.ndarray:
    floats = values.astype(np.float32)
    if signal.is_picture and values.dtype.kind == "u":
        floats /= np.iinfo(values.dtype).max
    if signal.missing:
        floats[np.isinf(floats)] = np.nan
    return floats


def usable(values: np.ndarray, signal: Signal) -> np.ndarray:
    """Labels and bytes as they are; anything else as float32."""
    return (
        values
        if signal.kind == "labels" or values.dtype == np.uint8
        else _as_floats(values, signal)
    )


@attrs.frozen
class _Reordered(Sequence[Cut]):
    cuts: Sequence[Cut]
    order: np.ndarray

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, index: Any) -> Any:
        return self.cuts[int(self.order[index])]


def mixed(cuts: Sequence[Cut]) -> Sequence[Cut]:
    """In a fixed, random order."""
    return _Reordered(cuts, np.random.RandomState(0).permutation(len(cuts)))
