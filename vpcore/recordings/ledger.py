"""What a run remembers of its split, and how that is found again in the data.

In a run's facts:

- `splits`: for each recording's name, its `print`, `checksum`, `sketch`, `shape` (rows and stored
  frames) and `parts`, each `[split, first row, end row, first frame, end frame]`. One that is a
  copy of another, or all of whose frames are taken, is in `unused` instead.
- `frames`: the hashes of what the run and its ancestors trained on, and of its validation split.
- `ancestors`: the entries of earlier runs, for recordings that this run does not have.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from vpcore.components import Split
from vpcore.recordings.identity import FrameSet, common_frames, fingerprint
from vpcore.recordings.likeness import reencoded, similar_recordings, sketch
from vpcore.recordings.parts import Part, frames_of, hashes_of
from vpcore.recordings.recording import Recording
from vpcore.recordings.splitting import (
    HELD_OUT,
    SPLITS,
    Division,
    Splitter,
    named_split,
    named_splits,
)

Entry = dict[str, Any]
Entries = Sequence[tuple[str, Entry]]


def match(recordings: Sequence[Recording], entries: Entries) -> dict[Recording, int]:
    """The index of each known recording's entry. An entry is used once, so a copy gets none."""
    by_key = defaultdict(list)
    by_name = defaultdict(list)
    for index, (name, entry) in enumerate(entries):
        by_name[name].append(index)
        for key in filter(None, (entry["print"], entry.get("checksum"))):
            by_key[key].append(index)
    same = {r: by_key[fingerprint(hashes_of(r))] + by_key[r.checksum] for r in recordings}

    def grown(recording: Recording, index: int) -> bool:
        """Whether the recording starts with what the entry recorded."""
        _, entry = entries[index]
        rows, frames = entry["shape"]
        return bool(fingerprint(hashes_of(recording)[:rows, :frames]) == entry["print"])

    # By the same contents and name, then by the contents alone, then as a file that has grown.
    return match_recordings(
        recordings,
        lambda r: [index for index in same[r] if entries[index][0] == r.name],
        lambda r: same[r],
        lambda r: [index for index in by_name[r.name] if not same[r] and grown(r, index)],
    )


def match_recordings(
    recordings: Sequence[Recording], *rules: Callable[[Recording], Sequence[Any]]
) -> dict[Recording, Any]:
    """Give each recording the first free candidate of the first rule that has one."""
    pairs, used = {}, set()
    for rule in rules:
        for recording in recordings:
            if recording in pairs:
                continue
            if free := [candidate for candidate in rule(recording) if candidate not in used]:
                pairs[recording] = free[0]
                used.add(free[0])
    return pairs


def _parts(recording: Recording, entry: Entry) -> list[tuple[Split, Part]]:
    whole = Part.whole(recording)
    return [
        (split, Part(recording, whole.rows[first:last], whole.frames[start:stop]))
        for split, first, last, start, stop in entry["parts"]
    ]


def _entry(recording: Recording) -> Entry:
    hashes = hashes_of(recording)
    checksum = {"checksum": recording.checksum} if recording.checksum else {}
    return {"print": fingerprint(hashes), **checksum, "shape": list(hashes.shape), "parts": []}


def _distinct(recordings: Sequence[Recording], known: Sequence[Entry] = ()) -> list[Recording]:
    """Without copies of each other, or of what is known."""
    seen = {entry["print"] for entry in known} | {entry.get("checksum") for entry in known}
    found = []
    for recording in recordings:
        identity = fingerprint(hashes_of(recording))
        if identity not in seen and recording.checksum not in seen:
            found.append(recording)
            seen.add(identity)
    return found


def record(
    recordings: Sequence[Recording], division: Division, trained: FrameSet
) -> dict[str, Any]:
    """The facts of a division."""
    entries = {recording: _entry(recording) for recording in recordings}
    for split in SPLITS:
        for recording, rows, frames in division[split]:
            part = [split, rows.start, rows.stop, frames.start, frames.stop]
            entries[recording]["parts"].append(part)
    return {
        "splits": {r.name: entry for r, entry in entries.items() if entry["parts"]},
        "unused": {r.name: entry for r, entry in entries.items() if not entry["parts"]},
        "frames": {
            "train": (trained | frames_of(division["train"])).encode(),
            "val": frames_of(division["val"]).encode(),
        },
    }


def inheritance(facts: Mapping[str, Any]) -> dict[str, Any]:
    """The facts with which a run that starts from this one's weights opens its data."""
    entries = [*map(list, facts["splits"].items()), *facts.get("ancestors", ())]
    return {"ancestors": entries, "frames": {"train": facts["frames"]["train"]}}


def new_split(
    recordings: Sequence[Recording], needed: int, facts: Mapping[str, Any]
) -> dict[str, Any]:
    """The facts of a new run's split. What its ancestors knew stays where it was."""
    ancestors: Entries = facts.get("ancestors", ())
    trained = FrameSet.decode(facts.get("frames", {}).get("train", ""))
    named = named_splits(recordings)
    # Of identical recordings, the first in this order is the one that is used.
    ordered = sorted(recordings, key=lambda r: ("train", *HELD_OUT, None).index(named[r.name]))
    known = match(ordered, ancestors)
    new = _distinct([r for r in ordered if r not in known], [entry for _, entry in ancestors])
    used = set(known.values())
    # A new file with the name and shape of a missing one that was trained on is taken for that one.
    gone = {
        (name, *entry["shape"]): index
        for index, (name, entry) in enumerate(ancestors)
        if index not in used and _trains(entry)
    }
    keys = {recording: (recording.name, *hashes_of(recording).shape) for recording in new}
    alike = {recording: gone[key] for recording, key in keys.items() if key in gone}
    alike |= similar_recordings(new, {index: entry for index, (_, entry) in enumerate(ancestors)})

    sketches = {recording: sketch(recording) for recording in recordings}
    copies = reencoded([*known, *new], sketches)

    # `kept` parts stay in the split that an ancestor gave them. `fresh` ones have none yet.
    kept: Division = {split: [] for split in SPLITS}
    fresh = [
        Part.whole(recording)
        for recording in new
        if recording not in alike and recording not in copies
    ]
    for recording, index in (known | alike).items():
        former_name, entry = ancestors[index]
        whole = Part.whole(recording)
        moved_to_train = named[recording.name] == "train" and named_split(former_name) != "train"
        if moved_to_train:
            kept["train"].append(whole)
            continue
        for split, part in _parts(recording, entry):
            kept[split].append(part)
        rows, frames = entry["shape"]
        added_frames = Part(recording, whole.rows[:rows], whole.frames[frames:])
        added_rows = whole._replace(rows=whole.rows[rows:])
        fresh += [part for part in (added_frames, added_rows) if part.size]

    splitter = Splitter(needed, common_frames([hashes_of(r) for r in recordings]), trained)
    given = {split: [p for p in fresh if named[p.recording.name] == split] for split in SPLITS}
    pool = [part for part in fresh if named[part.recording.name] is None]
    splitter.claim("train", kept["train"])
    # Training files are reserved before the held-out ones claim their frames, but not for good:
    # a split without files of its own is then taken from them.
    before = splitter.claimed["train"]
    splitter.claimed["train"] = before | (frames_of(given["train"]) - splitter.ignored)
    for split in HELD_OUT:
        splitter.claim(split, kept[split] + given[split])
    splitter.claimed["train"] = before
    has_own = {s for s in HELD_OUT for p in splitter.division[s] if named[p.recording.name] == s}
    splitter.hold_out(given["train"] + pool, [s for s in HELD_OUT if s not in has_own])

    absent = [list(pair) for index, pair in enumerate(ancestors) if index not in used]
    found = record(recordings, splitter.result(), trained)
    for recording in recordings:
        if recording.name in found["splits"]:
            found["splits"][recording.name]["sketch"] = sketches[recording]
    return found | {"ancestors": absent}


def _trains(entry: Entry) -> bool:
    return any(part[0] == "train" for part in entry["parts"])


def divide_as_recorded(
    recordings: Sequence[Recording], needed: int, facts: Mapping[str, Any]
) -> tuple[Division, dict[str, list[str]]]:
    """A run's split, and the names of what is `"new"`, `"changed"`, `"gone"` or `"longer"`.

    What the run does not know is left out, unless its own test split is not there. Then this is
    `"other"` data, to test on, but for the frames that the run has trained or validated on.
    """
    entries = list(facts["splits"].items())
    known = match(recordings, entries)
    division: Division = {split: [] for split in SPLITS}
    for recording in recordings:
        if recording in known:
            for split, part in _parts(recording, entries[known[recording]][1]):
                division[split].append(part)
    for parts in division.values():  # renaming files must not change the order of clips
        parts.sort(key=lambda part: known[part.recording])

    listed = [*facts["splits"].values(), *facts["unused"].values()]
    unseen = _distinct([recording for recording in recordings if recording not in known], listed)
    found = set(known.values())
    lost = {name for index, (name, _) in enumerate(entries) if index not in found}
    differences = {
        "changed": [r.name for r in unseen if r.name in lost],
        "gone": sorted(lost - {r.name for r in unseen}),
        "longer": [
            r.name for r, i in known.items() if [*hashes_of(r).shape] != entries[i][1]["shape"]
        ],
    }
    if not division["test"] and unseen:
        division["test"] = _other_data(recordings, unseen, needed, facts)
    tested = {part.recording for part in division["test"]}
    differences["other"] = [r.name for r in unseen if r in tested]
    differences["new"] = [r.name for r in unseen if r not in tested and r.name not in lost]
    return division, differences


def _other_data(
    recordings: Sequence[Recording], unseen: list[Recording], needed: int, facts: Mapping[str, Any]
) -> list[Part]:
    named = named_splits(recordings)
    chosen = [r for r in unseen if named[r.name] == "test"]
    chosen = chosen or [r for r in unseen if named[r.name] is None]
    earlier = [entry for _, entry in facts.get("ancestors", ()) if _trains(entry)]
    chosen = _distinct(chosen, earlier)
    entries = dict(enumerate([*facts["splits"].values(), *earlier]))
    alike = similar_recordings(chosen, entries)
    parts = [Part.whole(recording) for recording in chosen if recording not in alike]
    for recording, key in alike.items():
        parts += [part for split, part in _parts(recording, entries[key]) if split == "test"]
    seen = FrameSet(FrameSet.decode(text).hashes for text in facts["frames"].values())
    splitter = Splitter(needed, common_frames([hashes_of(r) for r in recordings]), seen)
    splitter.claim("test", parts)
    return splitter.division["test"]
