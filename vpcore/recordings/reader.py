"""What the data sets of users' own files share."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import attrs
import numpy as np

from vpcore.bounds import LARGEST_SIDE
from vpcore.components import DataOptions, Split, Survey, Window
from vpcore.errors import UserError, some
from vpcore.media import files
from vpcore.recordings import format_1, ledger
from vpcore.recordings.identity import BLANK, fingerprint, hash_frames
from vpcore.recordings.parts import Part, frames_of, hashes_of
from vpcore.recordings.recording import Recording
from vpcore.recordings.splitting import SPLITS, frames_needed
from vpcore.recordings.windows import Recorded

LONGEST_DEFAULT_SIDE = 128
OTHER_DATA = "Check data.path, or let `vpcore init` write a spec for the data that is there."


def name_in(root: Path, path: Path) -> str:
    """What a file or folder is called in splits and messages."""
    name = path.name if path == root else path.relative_to(root).as_posix()
    return os.fsencode(name).decode("utf-8", "backslashreplace")


def default_size(size: tuple[int, int]) -> tuple[int, int]:
    """Small frames as they are, and large ones scaled down with their aspect kept."""
    scale = min(1, LONGEST_DEFAULT_SIDE / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def check_size(size: Sequence[int], name: str) -> None:
    """Refuse frames past the limit."""
    if max(size) > LARGEST_SIDE or min(size) < 1:
        raise UserError(f"{name} has frames of {tuple(size)}; a side must be 1 to {LARGEST_SIDE}")


class Reader(Recorded):
    """The data set of a file format. `__init__` sets `streams`, and calls `divide`."""

    honours = frozenset({"path"})
    suffixes: ClassVar[frozenset[str]] = frozenset()
    """Of the files for which `vpcore init` chooses this reader, in lower case."""

    def __init__(self, options: DataOptions, facts: Mapping[str, Any]) -> None:
        super().__init__(options, facts)
        self.format_1 = format_1.is_format_1(facts)
        """Whether the run was built by vpcore 0.1, whose windows and units it keeps."""
        self.covers_phases = not self.format_1

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(cls.suffixes and files.find(path, cls.suffixes, strict=False))

    @classmethod
    def inheritance(cls, options: Any, facts: Mapping[str, Any]) -> dict[str, Any] | None:
        if format_1.is_format_1(facts):  # without its data, only names and lengths are known
            facts = format_1.migrated([], facts, lambda _: np.zeros(0))
        return ledger.inheritance(facts) if "splits" in facts else None

    def divide(self, recordings: Sequence[Recording]) -> None:
        """Set `recordings`: as the run remembers them, or divided anew, and cut at their gaps."""
        self.all = [_with_hashes(recording) for recording in recordings]
        needed = frames_needed(self.options)
        is_new = "splits" not in self.facts
        if is_new:
            self.facts |= ledger.new_split(self.all, needed, self.facts)
        self.ledger = self.facts
        """The facts, in today's format."""
        if self.format_1:
            self.ledger = format_1.migrated(self.all, self.facts, self.former_steps)
        self._division, differences = ledger.divide_as_recorded(self.all, needed, self.ledger)
        self.recordings = {
            split: [
                attrs.evolve(recording, times=times)
                for recording in map(Part.resolved, parts)
                for times in recording.stretches() or [recording.times[:0]]
            ]
            for split, parts in self._division.items()
        }
        wording = {
            "changed": "Changed since the run was built",
            "gone": "Gone since the run was built",
            "longer": "Used only as far as they went when the run was built",
            "new": "Not used, being new since the run was built",
        }
        sentences = {
            kind: f"{words}: {some(differences[kind])}."
            for kind, words in wording.items()
            if differences[kind]
        }
        self.unseen = list(self.facts["splits"]) if is_new else differences["other"]
        self.notes = list(sentences.values())
        share = self._repeated_share()
        if share > 0.5:
            self.notes.append(
                f"{share:.0%} of the test frames are also training frames, as where a scene loops "
                "or stands still. The scores do not show how the model does on new frames."
            )
        self.changes = [sentences[kind] for kind in ("changed", "gone") if kind in sentences]

    def _repeated_share(self) -> float:
        """Of the test split's frames that are not blank."""
        tested = frames_of(self._division["test"]).hashes
        tested = tested[tested & BLANK == 0]
        trained = frames_of(self._division["train"])
        return float(trained.holds(tested).mean()) if len(tested) else 0.0

    def former_steps(self, recording: Recording) -> np.ndarray:
        """The stored frame that each step showed to a run of format 1, at that run's rate."""
        return np.arange(hashes_of(recording).shape[1])

    def fingerprint(self, split: Split) -> str | None:
        parts = self._division[split]
        return fingerprint(frames_of(parts).hashes) if parts else None

    def too_short(self, split: Split, window: Window) -> Sequence[str]:
        return [
            _part_name(part) for part in self._division[split] if not part.fits(window.shortest)
        ]

    def describe_splits(self) -> list[str]:
        lines = [
            f"{split}: {some(map(_part_name, self._division[split]), 6) or 'nothing'}"
            for split in SPLITS
        ]
        if unused := self.ledger["unused"]:
            lines.append(f"not used, as their frames are in other files: {some(unused, 6)}")
        return lines

    def survey(self) -> Survey:
        signal = next(iter(self.streams.values()))
        found = [f"{name}: {own}" for name, own in self.streams.items()]
        return self.surveyed(found, ["pose-small" if signal.kind == "pose" else "video-small"], {})

    def surveyed(self, found: list[str], extends: list[str], keys: Mapping[str, Any]) -> Survey:
        """A survey that counts the clips, and shortens the context and horizon to fit them."""
        stretches = [
            (recording, times) for recording in self.all for times in recording.stretches()
        ]
        lengths = [len(times) for _, times in stretches] or [0]
        clips = sum(len(recording.rows) for recording, _ in stretches)
        low, high = min(lengths), max(lengths)
        span = f"{low:,} to {high:,}" if low < high else f"{low:,}"
        lines = [f"{clips:,} {'clip' if clips == 1 else 'clips'} of {span} frames"]
        if gapped := [recording.name for recording in self.all if len(recording.gaps)]:
            lines.append(f"cut at gaps in time: {some(gapped, 4)}")
        room, window = self._room(), {}
        if room < frames_needed(self.options):
            steps = max(2, (room - 1) // self.options.stride + 1)
            context = min(self.options.context, (steps + 1) // 2)
            window = {"context": context, "horizon": min(self.options.horizon, steps - context)}
        return Survey([*lines, *found], extends, {**keys, **window})

    def _room(self) -> int:
        """The frames that a clip can have, so that most recordings and all splits give some."""
        distinct = {fingerprint(hashes_of(recording)): recording for recording in self.all}.values()
        by_clip = sum(len(recording.rows) for recording in distinct) > 2
        rooms = []
        for recording in distinct:
            lengths = sorted(map(len, recording.stretches()), reverse=True) or [0]
            # A sequence that is cut by time needs five clips: one to validate, one to test.
            # The fifth largest of these is the longest clip that fits five times in its stretches.
            pieces = [length // count for length in lengths[:5] for count in range(1, 6)]
            rooms.append(lengths[0] if by_clip else sorted(pieces)[-5])
        rooms.sort()
        return rooms[(len(rooms) - 1) // 2]


def _with_hashes(recording: Recording) -> Recording:
    if recording.hashes is not None:
        return recording
    return attrs.evolve(recording, hashes=hash_frames(next(iter(recording.streams.values()))))


def _part_name(part: Part) -> str:
    rows, frames = hashes_of(part.recording).shape
    spans = [
        f"{what} {span.start} to {span.stop - 1} of {count}" if span else f"no {what} left"
        for what, span, count in (("rows", part.rows, rows), ("frames", part.frames, frames))
        if len(span) < count
    ]
    return f"{part.recording.name} ({', '.join(spans)})" if spans else part.recording.name
