"""Divide recordings into train, validation and test, so that no frame is in two."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePosixPath

import numpy as np

from vpcore.components import DataOptions, Split
from vpcore.recordings.identity import FrameSet, fingerprint
from vpcore.recordings.parts import Part, chained, frames_of, hashes_of, merged
from vpcore.recordings.recording import Recording

Division = dict[Split, list[Part]]

SPLITS: tuple[Split, ...] = ("train", "val", "test")
HELD_OUT: tuple[Split, ...] = ("test", "val")
BY_CLIP, BY_TIME, GAP = 0.1, 0.15, 0.02
"""The share of each held-out split, and of the gap before it when one sequence is cut."""
_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def named_split(name: str, *, exact: bool = False) -> Split | None:
    """The split that a relative path names, as `test/a.mp4` and `volume_test.npz` do.

    With `exact`, the word must be a whole name, but for its suffix.
    """
    parts = [PurePosixPath(part).stem for part in PurePosixPath(name).parts]
    for part in parts:
        if part.lower() in _WORDS:
            return _WORDS[part.lower()]
    if exact:
        return None
    for part in PurePosixPath(name).parts:
        words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", part).lower())
        found = {_WORDS[word] for word in words if word in _WORDS}
        if len(found) == 1:
            return found.pop()
    return None


def named_splits(recordings: Sequence[Recording]) -> dict[str, Split | None]:
    """The split that each is named for. `test1.mp4` to `test9.mp4` alone are no test split."""
    named = {recording.name: named_split(recording.name) for recording in recordings}
    held = sum(split in HELD_OUT for split in named.values())
    if "train" in named.values() or held <= 2 * (len(named) - held):
        return named
    return {name: named_split(name, exact=True) for name in named}


def frames_needed(options: DataOptions) -> int:
    """For one clip of a model whose heads all tick at every frame."""
    return (options.context + options.horizon - 1) * options.stride + 1


class Splitter:
    """Makes a new division. A frame belongs to the first split that claims it."""

    def __init__(self, needed: int, ignored: FrameSet, trained: FrameSet) -> None:
        """`ignored` frames can be in several splits; `trained` ones only in the training split."""
        self.needed, self.ignored = needed, ignored
        self.division: Division = {split: [] for split in SPLITS}
        self.claimed = {split: FrameSet() for split in SPLITS} | {"train": trained - ignored}

    def claim(self, split: Split, parts: Sequence[Part]) -> None:
        """Give a split what no other has of these parts."""
        others = FrameSet(self.claimed[other].hashes for other in SPLITS if other != split)
        kept = self._without(parts, others)
        self.division[split] += kept
        self.claimed[split] |= frames_of(kept) - self.ignored

    def hold_out(self, pool: Sequence[Part], wanted: Sequence[Split]) -> None:
        """Hold out some of the pool for each wanted split, and train on the rest."""
        free: list[Part] = []
        rest: list[Part] = []
        for part in pool:
            (free if part.fits(self.needed) else rest).append(part)
        dated = all(part.recording.dated for part in free)
        # The order depends on the contents alone, not on names, sizes or rates.
        free.sort(key=lambda part: fingerprint(hashes_of(part.recording)))
        if dated:
            free.sort(key=_period)
        if free and wanted:
            cuttable = all(self._cut(part, wanted)["train"].fits(self.needed) for part in free)
            unseen = self._unclaimed(free)
            few = sum(len(part.rows) for part in unseen) <= len(wanted)
            if few or (dated and cuttable and _simultaneous(free)):
                free = self._by_time(free, wanted)
            else:
                free = self._by_clip(free, unseen, wanted, dated=dated)
        self.claim("train", free + rest)

    def result(self) -> Division:
        """What each split has claimed."""
        return {split: merged(parts) for split, parts in self.division.items()}

    def _without(self, parts: Sequence[Part], frames: FrameSet) -> list[Part]:
        """Scraps that hold no clip are dropped, but parts that were short to begin with stay."""
        return [
            piece
            for part in parts
            for piece in part.without(frames)
            if piece.frames == part.frames or piece.fits(self.needed)
        ]

    def _unclaimed(self, parts: Sequence[Part]) -> list[Part]:
        return self._without(parts, FrameSet(frames.hashes for frames in self.claimed.values()))

    def _by_clip(
        self, pool: list[Part], unseen: list[Part], wanted: Sequence[Split], *, dated: bool
    ) -> list[Part]:
        """Hold out whole rows, and return the rest of the pool.

        They are a file's last ones, since neighbouring rows are often from one sequence.
        """
        count = max(1, round(BY_CLIP * sum(len(part.rows) for part in unseen)))
        # Dated files can end with a stub, such as the first days of a year.
        min_frames = BY_CLIP / 2 * sum(part.size for part in unseen) if dated else 0
        left, held = chained(unseen, self.ignored), []
        for index, split in enumerate(wanted):
            chosen: list[Part] = []
            rows = frames = 0
            # One row must be left for each later split, and one for training.
            spare = sum(len(part.rows) for part in left) - (len(wanted) - index)
            while left and (rows < count or frames < min_frames) and rows < max(1, spare):
                part = left.pop()
                taken = min(len(part.rows), max(1, count - rows))
                chosen.append(part._replace(rows=part.rows[-taken:]))
                if taken < len(part.rows):
                    left.append(part._replace(rows=part.rows[:-taken]))
                rows, frames = rows + taken, frames + chosen[-1].size
            self.claim(split, chosen)
            held += chosen
            left = self._without(left, self.claimed[split])
        return _outside(pool, held)

    def _by_time(self, pool: list[Part], wanted: Sequence[Split]) -> list[Part]:
        """Hold out the end of each part, and return what is left for training."""
        cuts = [self._cut(part, wanted) for part in pool]
        # What is too short to cut is all trained on, as long as something else is held out.
        long_enough = [cut["train"].fits(self.needed) for cut in cuts]
        can_spare = any(long_enough) or all(self.division[split] for split in wanted)
        whole = [
            part for part, fits in zip(pool, long_enough, strict=True) if can_spare and not fits
        ]
        cuts = [cut for cut, fits in zip(cuts, long_enough, strict=True) if fits or not can_spare]
        for split in wanted:
            self.claim(split, [cut[split] for cut in cuts])
        return whole + [cut["train"] for cut in cuts]

    def _cut(self, part: Part, wanted: Sequence[Split]) -> dict[Split, Part]:
        """The end for each wanted split in turn, after a gap if there is room for one."""
        first, length = part.frames.start, len(part.frames)
        for gap in (max(1, round(GAP * length)), 0):
            cut, end = {}, part.frames.stop
            for split in wanted:
                latest = part._replace(frames=range(first, end)).last_start(self.needed)
                start = max(first, min(end - round(BY_TIME * length), latest or first))
                cut[split] = part._replace(frames=range(start, end))
                end = max(first, start - gap)
            cut["train"] = part._replace(frames=range(first, end))
            if cut["train"].fits(self.needed):
                break
        return cut


def _outside(pool: Sequence[Part], held: Sequence[Part]) -> list[Part]:
    """The rows of the pool of which nothing is held out."""
    rows: dict[Recording, set[int]] = {}
    for part in held:
        rows.setdefault(part.recording, set()).update(part.rows)
    return merged(
        row
        for part in pool
        for row in (part.single_rows() if part.recording in rows else [part])
        if row.rows.start not in rows.get(part.recording, ())
    )


def _period(part: Part) -> tuple[float, float]:
    """The last and the first stamp."""
    recording = part.resolved()
    assert recording.stamps is not None
    stamps = recording.stamps[recording.times.start : recording.times.stop]
    return float(np.nanmax(stamps)), float(np.nanmin(stamps))


def _simultaneous(parts: Sequence[Part]) -> bool:
    """Whether most of these, sorted by their ends, cover one period, as several sites do."""
    overlaps = [
        end - max(start, next_start) > (next_end - next_start) / 2
        for (end, start), (next_end, next_start) in pairwise(map(_period, parts))
    ]
    return 2 * sum(overlaps) > len(overlaps)
