"""The splits of format-1 runs, which knew a recording by its name and by three of its frames."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from vpcore.media import files
from vpcore.recordings.identity import FrameSet
from vpcore.recordings.ledger import Entry, match_recordings, record
from vpcore.recordings.parts import Part, hashes_of
from vpcore.recordings.recording import Recording
from vpcore.recordings.splitting import SPLITS, Division


def is_format_1(facts: Mapping[str, Any]) -> bool:
    """Whether these facts hold such a split."""
    return "splits" in facts and "frames" not in facts


def _sized(entry: Entry) -> Entry:
    """A format-1 entry with a shape: as many rows and frames as its parts reach."""
    rows = max(end_row for _, _, end_row, _, _ in entry["parts"])
    frames = max(end_frame for _, _, _, _, end_frame in entry["parts"])
    return entry | {"shape": [rows, frames]}


def migrated(
    recordings: Sequence[Recording],
    facts: Mapping[str, Any],
    former_steps: Callable[[Recording], np.ndarray],
) -> dict[str, Any]:
    """The same split as format 1 stored it, with its recordings known by their whole contents."""
    entries = {name: _sized(entry) for name, entry in facts["splits"].items()}
    by_print = defaultdict(list)
    for name, entry in entries.items():
        by_print[entry["print"]].append(name)
    same = {recording: by_print[_three_frames(recording)] for recording in recordings}

    def same_name_and_length(recording: Recording) -> list[str]:
        shape = [len(recording.rows), len(former_steps(recording))]
        alike = recording.name in entries and entries[recording.name]["shape"] == shape
        return [recording.name] if alike and not same[recording] else []

    known = match_recordings(
        recordings,
        lambda r: [name for name in same[r] if name == r.name],
        lambda r: same[r],
        same_name_and_length,
    )
    # Format 1 listed only the first of identical recordings, and the others followed it.
    known |= {r: same[r][-1] for r in recordings if r not in known and same[r]}
    division: Division = {split: [] for split in SPLITS}
    for recording, name in known.items():
        stored = np.append(former_steps(recording), hashes_of(recording).shape[1])
        for split, first, last, start, stop in entries[name]["parts"]:
            frames = range(*stored.take([start, stop], mode="clip").tolist())
            division[split].append(Part(recording, range(first, last), frames))
    # Clips are listed in the order of the names that their files had then.
    listed = sorted((r for r in recordings if r in known), key=lambda r: files.natural(known[r]))
    current = record(listed, division, FrameSet())
    lost = {name: entries[name] for name in sorted(entries.keys() - known.values())}
    return current | {"splits": lost | current["splits"]}


def _three_frames(recording: Recording) -> str:
    """Format 1's fingerprint."""
    values = next(iter(recording.streams.values()))
    digest = hashlib.sha256(repr(values.shape).encode())
    for halves in (0, 1, 2):  # the first, the middle and the last frame
        row, time = (halves * (len(span) - 1) // 2 for span in (recording.rows, recording.times))
        digest.update(np.asarray(values[row, time : time + 1]).tobytes())
    return digest.hexdigest()[:16]
