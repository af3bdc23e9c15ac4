"""Divide a user's recordings into train, validation and test, so that no frame is in two."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

import attrs
import numpy as np

from vpcore.components import DataOptions, Split
from vpcore.recordings.windows import Recording

Splits = dict[Split, list[Recording]]

BY_CLIP, BY_TIME, GAP = 0.1, 0.15, 0.02
"""The share of each held-out split, and of the gap before it when one sequence is cut."""
_FOLDERS: dict[Split, str] = {
    "train": "train(ing)?",
    "val": "val(id(ation)?)?",
    "test": "test(ing)?",
}


def named_split(name: str) -> Split | None:
    """The split that a folder, or an array's file or key, in this relative path names."""
    for part in PurePosixPath(name).parts:
        for split, pattern in _FOLDERS.items():
            if re.fullmatch(rf"{pattern}(\.(npy|npz|h5|hdf5))?", part, re.IGNORECASE):
                return split
    return None


def frames_needed(options: DataOptions) -> int:
    """For one clip of a model whose heads all tick at every frame."""
    return (options.context + options.horizon - 1) * options.stride + 1


def divide(recordings: Sequence[Recording], options: DataOptions, facts: dict[str, Any]) -> Splits:
    """Divide anew and note it in `facts`, or divide as they say.

    A recording that a run has seen keeps its split, even if it is renamed or copied. Others are
    left out, unless the run's own test split is not there: then this is other data, to test on.
    """
    prints = {recording.name: _fingerprint(recording) for recording in recordings}
    if "splits" not in facts:
        # Of identical recordings, only the first is divided. The others follow it below.
        ordered = sorted(recordings, key=lambda r: named_split(r.name) is not None)
        originals = {
            prints[r.name] if named_split(r.name) is None else r.name: r for r in reversed(ordered)
        }
        facts["splits"] = {}
        for split, parts in _fresh(list(originals.values()), frames_needed(options)).items():
            for part in parts:
                entry = facts["splits"].setdefault(
                    part.name, {"print": prints[part.name], "parts": []}
                )
                entry["parts"].append(
                    [split, part.rows.start, part.rows.stop, part.times.start, part.times.stop]
                )
    by_print = {entry["print"]: entry for entry in facts["splits"].values()}
    splits: Splits = {"train": [], "val": [], "test": []}
    unseen = []
    for recording in recordings:
        if entry := facts["splits"].get(recording.name) or by_print.get(prints[recording.name]):
            for split, first, last, start, stop in entry["parts"]:
                splits[split].append(_part(recording, slice(first, last), slice(start, stop)))
        elif named_split(recording.name) in (None, "test"):
            unseen.append(recording)
    splits["test"] = splits["test"] or unseen
    return splits


def _fingerprint(recording: Recording) -> str:
    values = next(iter(recording.streams.values()))
    digest = hashlib.sha256(repr(values.shape).encode())
    for share in (0, 1, 2):
        row, time = (share * (len(span) - 1) // 2 for span in (recording.rows, recording.times))
        digest.update(np.asarray(values[row, time : time + 1]).tobytes())
    return digest.hexdigest()[:16]


def _part(recording: Recording, rows: slice = slice(None), times: slice = slice(None)) -> Recording:
    return attrs.evolve(recording, rows=recording.rows[rows], times=recording.times[times])


def _fresh(recordings: list[Recording], needed: int) -> Splits:
    splits: Splits = {"train": [], "val": [], "test": []}
    for recording in recordings:
        splits[named_split(recording.name) or "train"].append(recording)
    wanted: list[Split] = [split for split in ("test", "val") if not splits[split]]
    # The order depends on the names alone, so it is the same on every machine and at every size.
    pool = sorted(splits["train"], key=lambda r: hashlib.sha256(r.name.encode()).digest())
    splits["train"] = [recording for recording in pool if len(recording.times) < needed]
    pool = [recording for recording in pool if len(recording.times) >= needed]
    by_clip = sum(len(recording.rows) for recording in pool) > len(wanted)
    for split, part in _by_clip(pool, wanted) if by_clip else _by_time(pool, wanted, needed):
        splits[split].append(part)
    return splits


def _by_clip(pool: list[Recording], wanted: list[Split]) -> Iterator[tuple[Split, Recording]]:
    """Held-out rows are a file's last ones: neighbouring rows are often cut from one sequence."""
    count = max(1, round(BY_CLIP * sum(len(recording.rows) for recording in pool)))
    for split in wanted:
        left = count
        while left:
            recording = pool.pop()
            taken = min(left, len(recording.rows))
            yield split, _part(recording, slice(-taken, None))
            pool += [_part(recording, slice(-taken))] * (taken < len(recording.rows))
            left -= taken
    yield from (("train", recording) for recording in pool)


def _by_time(
    pool: list[Recording], wanted: list[Split], needed: int
) -> Iterator[tuple[Split, Recording]]:
    for recording in pool:
        end = length = len(recording.times)
        held, gap = max(needed, round(BY_TIME * length)), max(1, round(GAP * length))
        for split in wanted:
            yield split, _part(recording, times=slice(max(0, end - held), end))
            end = max(0, end - held - gap)
        yield "train", _part(recording, times=slice(end))
