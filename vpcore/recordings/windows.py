"""Data sets that cut their clips out of recordings. A clip never crosses from one to the next."""

import bisect
import math
import threading
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import attrs
import numpy as np
import torch

from vpcore.components import Batch, DataOptions, Dataset, Split, Window
from vpcore.recordings.crops import Crop
from vpcore.recordings.recording import Recording
from vpcore.signals import Signal

BLOCKS = 20
"""Long recordings are scored in blocks of time, about so many in a split."""
CROP_CANDIDATES = 6
QUIET_WEIGHT = 0.02
"""Added to each candidate crop's weight, which is its change relative to the largest, 0 to 1."""
MAX_REPEATS = 4
"""With `jitters`, how much more often a short recording's clips are drawn, at most."""

__all__ = ["Cut", "Cuts", "Recorded", "Recording", "mixed", "usable"]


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
    """`__init__` sets `recordings`, as well as `streams`. Several threads can read at once."""

    recordings: dict[Split, list[Recording]]
    covers_phases = True
    """Whether scored clips start at every phase of a cycle, even if they must overlap for it."""
    jitters = False
    """Whether training crops are `Crop.jittered`, and short recordings drawn more often. Only for
    one stream of quantities on a grid, without actions."""

    def __init__(self, options: DataOptions, facts: Mapping[str, Any]) -> None:
        super().__init__(options, facts)
        self._cuts: dict[tuple[Split, Window], tuple[Sequence[Cut], int]] = {}

    @property
    def cycle(self) -> int | None:
        """Frames in one cycle, if a stream has one."""
        return next((signal.cycle for signal in self.streams.values() if signal.cycle), None)

    def starts(self, split: Split, recording: Recording, window: Window) -> Sequence[int]:
        """Training takes every start. Scoring takes clips whose futures do not overlap."""
        times = recording.times
        if len(times) < window.shortest:
            return ()
        starts = times[: max(1, len(times) - window.length + 1)]
        if split == "train":
            return starts
        hop = window.length - window.context
        if self.cycle and self.covers_phases:
            hop = max(1, min(hop, len(starts) // self.cycle))
            while math.gcd(hop, self.cycle) > 1:
                hop -= 1
        return starts[::hop]

    def cuts(self, split: Split, window: Window) -> Sequence[Cut]:
        """All clips of a split. Scored ones are mixed, so any first few are a fair sample."""
        starts = [(r, self.starts(split, r, window)) for r in self.recordings[split]]
        if split != "train":
            return mixed(Cuts(starts))
        return Cuts(_oversampled(starts) if self.jitters else starts)

    def _cuts_and_block(self, split: Split, window: Window) -> tuple[Sequence[Cut], int]:
        """A split's clips, and the frames in one of its blocks of time."""
        with _CUTS_LOCK:
            if (split, window) not in self._cuts:
                frames = sum(len(r.rows) * len(r.times) for r in self.recordings[split])
                block = max(frames // BLOCKS, window.length, min(self.cycle or 0, frames // 4))
                self._cuts[split, window] = self.cuts(split, window), block
            return self._cuts[split, window]

    def size(self, split: Split, window: Window) -> int:
        return len(self._cuts_and_block(split, window)[0]) * self._views(split)

    def _views(self, split: Split) -> int:
        return self.views if split == "train" else 1

    def viewed(self, stream: str, clip: np.ndarray, view: int) -> np.ndarray:
        """One clip of a stream in a view other than the first. By default, maps are mirrored."""
        return clip[..., ::-1] if _is_grid(self.streams[stream]) else clip

    def too_short(self, split: Split, window: Window) -> Sequence[str]:
        return [
            recording.name
            for recording in self.recordings[split]
            if len(recording.times) < window.shortest
        ]

    def batch(self, split: Split, indices: Sequence[int], window: Window) -> Batch:
        return self._batch(split, indices, window, [None] * len(indices))

    def crops(self, indices: Sequence[int], window: Window, seeds: Sequence[int]) -> Batch:
        """Only the crops are read. Places where something happens are taken more often."""
        if any(signal.kind == "points" for signal in self.streams.values()):
            return super().crops(indices, window, seeds)
        cuts, _ = self._cuts_and_block("train", window)
        crops = [
            self._crop(cuts[index // self.views], window, seed)
            for index, seed in zip(indices, seeds, strict=True)
        ]
        return self._batch("train", indices, window, crops)

    def _crop(self, cut: Cut, window: Window, seed: int) -> Crop:
        """One of a few random places, by how much it changes within the context.

        A choice that looked at the future would teach a model that still places start to change.
        """
        name, signal = next(item for item in self.streams.items() if _is_grid(item[1]))
        grid, random = signal.shape[-2:], np.random.default_rng(seed)
        crop = Crop(size=self.crop_size)
        if self.jitters:
            frames = cut.recording.times.stop - cut.start
            crop = Crop.jittered(crop.size, grid, window.length, frames, seed)
        corners = random.integers(grid - crop.extent + 1, size=(CROP_CANDIDATES, 2)).tolist()
        crops = [attrs.evolve(crop, corner=tuple(corner)) for corner in corners]
        ends = cut, cut._replace(start=cut.start + window.context - 1)
        changes = []
        for candidate in crops:
            before, after = (self._read(end, name, 1, candidate).astype(float) for end in ends)
            changes.append(np.nansum(np.abs(after - before)))
        weights = np.divide(changes, max(changes) or 1) + QUIET_WEIGHT
        return crops[random.choice(len(crops), p=weights / weights.sum())]

    def _read(self, cut: Cut, stream: str, length: int, crop: Crop | None) -> np.ndarray:
        signal, values = self.streams[stream], cut.recording.streams[stream]
        skip = crop.skip if crop else 1
        index: tuple[int | slice, ...]
        index = (cut.row, slice(cut.start, cut.start + (length - 1) * skip + 1))
        if signal.role == "static":
            index = (cut.row if values.shape[0] > 1 else 0, slice(0, 1))
        if not (crop and _is_grid(signal)):
            return usable(np.asarray(values[index])[::skip], signal)
        index += (slice(None), *crop.region) if signal.is_map else crop.region
        return crop.view(usable(np.asarray(values[index])[::skip], signal))

    def _batch(
        self, split: Split, indices: Sequence[int], window: Window, crops: Sequence[Crop | None]
    ) -> Batch:
        numbers, views = np.divmod(list(indices), self._views(split))
        known, block = self._cuts_and_block(split, window)
        cuts = [known[int(number)] for number in numbers]
        lengths = [min(window.length, cut.recording.times.stop - cut.start) for cut in cuts]
        streams = {}
        for name, signal in self.streams.items():
            steps = 1 if signal.role == "static" else window.length
            clips = []
            for cut, length, view, crop in zip(cuts, lengths, views, crops, strict=True):
                clip = self._read(cut, name, length, crop)
                if len(clip) < steps:
                    clip = clip.take(range(steps), axis=0, mode="clip")
                clips.append(self.viewed(name, clip, view) if view else clip)
            if len({clip.dtype for clip in clips}) > 1:
                clips = [_as_floats(clip, signal) for clip in clips]
            shape = (signal.resized(crops[0].size) if crops[0] else signal).shape
            streams[name] = torch.from_numpy(np.stack(clips)).expand(-1, -1, *shape)
        return Batch(
            streams,
            None if min(lengths) == window.length else torch.tensor(lengths),
            [_name(cut) for cut in cuts],
            [cut.recording.categories for cut in cuts],
            [_block_name(cut, block) for cut in cuts],
            [cut.recording.phase(cut.start, self.cycle) for cut in cuts] if self.cycle else (),
            [cut.recording.fps for cut in cuts] if any(cut.recording.fps for cut in cuts) else (),
        )


_CUTS_LOCK = threading.RLock()
"""Guards `Recorded._cuts`. As an attribute, it would keep data sets from being pickled."""


def _oversampled(
    starts: Sequence[tuple[Recording, Sequence[int]]],
) -> list[tuple[Recording, Sequence[int]]]:
    """With short recordings repeated, so that a long one does not dominate training."""
    longest = max((len(own) for _, own in starts), default=0)
    return [
        (recording, own)
        for recording, own in starts
        if own
        for _ in range(min(MAX_REPEATS, round(longest / len(own))))
    ]


def _is_grid(signal: Signal) -> bool:
    return signal.is_map or signal.kind == "labels"


def _block_name(cut: Cut, block: int) -> str:
    """A recording is cut into equal blocks of at least this many frames."""
    times = cut.recording.times
    count = max(1, len(times) // block)
    index = (cut.start - times.start) * count // len(times)
    return f"{cut.recording.name} [{cut.row}] {times.start if count > 1 else 0}+{index}"


def _name(cut: Cut) -> str:
    row = f" [{cut.row}]" if cut.recording.rows != range(1) else ""
    return f"{cut.recording.name}{row}, from frame {cut.start}"


def _as_floats(values: np.ndarray, signal: Signal) -> np.ndarray:
    floats: np.ndarray = values.astype(np.float64 if signal.needs_float64 else np.float32)
    if signal.is_picture and values.dtype.kind == "u":
        floats /= np.iinfo(values.dtype).max
    if signal.missing:
        floats[np.isinf(floats)] = np.nan
    return floats


def usable(values: np.ndarray, signal: Signal) -> np.ndarray:
    """Labels and bytes as they are; anything else as float32, or float64 if it needs that."""
    if signal.kind == "labels" or values.dtype == np.uint8:
        return values
    return _as_floats(values, signal)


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
