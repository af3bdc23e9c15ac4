"""KTH Actions (Schuldt, Laptev and Caputo, 2004), from its official videos or zips."""

import hashlib
import io
import random
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import attrs
import numpy as np

from vpcore import UserError
from vpcore.bounds import Count, Side
from vpcore.components import DataOptions, Split, Window
from vpcore.media import files, video
from vpcore.media.arrays import DAMAGE
from vpcore.recordings import cache
from vpcore.recordings.opening import data_path, for_each
from vpcore.recordings.recording import Recording
from vpcore.recordings.windows import Cut, Cuts, Recorded
from vpcore.signals import Signal
from vpcore_datasets.public import kth_keypoints

ACTIONS = ("boxing", "handclapping", "handwaving", "jogging", "running", "walking")
MOVING_ACTIONS = ("jogging", "running", "walking")
VIDEOS = 599
FPS = 25.0
TEST_CLIPS = 1000
TEST_SEED = 42
FIRST_TEST_PERSON = {"sttr": 21, "mspred": 17}
VALIDATION_SHARE = 0.05
MSPRED_FRAMES, MSPRED_SEED = 49, 1234
"""MSPred's authors place each test clip with this seed, as if it had this many frames."""
_NAME = re.compile(rf"person(\d\d)_({'|'.join(ACTIONS)})_d[1-4]", re.IGNORECASE)


class Source(NamedTuple):
    """A video file, or a member of a zip."""

    path: Path
    member: str | None = None

    def frames(self, size: tuple[int, int]) -> cache.Mapped:
        """Grey frames, `[1, time, 1, height, width]`."""

        def decode() -> Iterator[np.ndarray]:
            if self.member is None:
                return video.decode(self.path, size, 1, None)
            try:
                with zipfile.ZipFile(self.path) as archive:
                    return video.decode(io.BytesIO(archive.read(self.member)), size, 1, None, self)
            except DAMAGE as error:
                raise UserError(f"{self.path} is damaged ({error}). Get it again.") from None

        return cache.stored(
            cache.entry([self.path], "kth", self.member, size), decode, np.uint8, (1, *size)
        )


class Kth(Recorded):
    """KTH, as the official AVI files or zips with `00sequences.txt`. A partial copy works.

    Its stream is `video`. For the streams `joints` and `centers` (the neck), put keypoints below
    `path` or `keypoints`: the MSPred authors' `*_keypoints64x64.json`, or OpenPose's file for
    each frame.
    """

    honours = frozenset({"path", "size"})

    @attrs.frozen(kw_only=True)
    class Options(DataOptions):
        size: tuple[Side, Side] = (64, 64)
        """Height and width. Frames are squashed to it, not cropped."""
        channels: Literal[1, 3] = 1
        """Grey, or grey repeated to three channels."""
        protocol: Literal["sttr", "mspred"] = "sttr"
        """`"sttr"` uses whole videos, and tests on 1,000 seeded clips of persons 21 to 25.
        `"mspred"` uses the listed sequences, and tests on a clip of each of persons 17 to 25."""
        min_frames: Count = 29
        """`"mspred"` leaves out shorter sequences. The thesis tests its levels at 14, 29 and 49."""
        flip: bool = False
        """Whether training clips are also mirrored."""
        keypoints: Path | None = None
        """The folder of the keypoint files, if it is not `path`."""

    options: Options

    def __init__(self, options: Options, facts: Mapping[str, Any]) -> None:
        super().__init__(options, facts)
        self.views = 2 if options.flip else 1
        root = data_path(options, "the folder of KTH's videos or zips and 00sequences.txt")
        # Format 1 took every window of the listed sequences, and tested on their starts.
        self.format_1 = "validation" in facts and "first_test_person" not in facts
        sources = _find_videos(root)
        decoded = for_each("Decoding", lambda source: source.frames(options.size), sources.values())
        lengths = {name: frames.shape[1] for name, frames in zip(sources, decoded, strict=True)}
        points = kth_keypoints.read(options.keypoints or root, lengths, options.size)
        self.streams = {
            "video": Signal(kind="image", shape=(options.channels, *options.size), fps=FPS)
        }
        if points:
            self.streams |= kth_keypoints.signals(options.size, FPS)
        self.videos = {}
        for name, frames in zip(sources, decoded, strict=True):
            action = name.split("_")[1]
            categories = (action, "moving" if action in MOVING_ACTIONS else "standing")
            self.videos[name] = Recording.whole(
                name, {"video": frames, **points.get(name, {})}, categories
            )

        self._divide(root)
        if len(sources) < VIDEOS:
            tested = {recording.name for recording in self.recordings["test"]}
            self.notes = [
                *self.notes,
                f"This KTH is partial, with {len(sources)} of {VIDEOS} videos "
                f"({len(tested)} to test on), "
                "so its scores do not compare with published ones.",
            ]

    def _divide(self, root: Path) -> None:
        """Assign the videos, or their listed sequences, to the three splits."""
        protocol = self.options.protocol
        first = max(FIRST_TEST_PERSON[protocol], self.facts.get("first_test_person", 0))
        if not self.format_1:
            self.facts.setdefault("first_test_person", first)
        if first > FIRST_TEST_PERSON[protocol]:
            self.notes = [f"Tested from person {first} on: these weights have seen the others."]
        others = [name for name in self.videos if _person(name) < first]
        # Sorting by hash is a shuffle that is the same on every machine.
        others.sort(key=lambda name: hashlib.sha256(name.encode()).digest())
        validation = self.facts.setdefault(
            "validation", others[: max(1, round(VALIDATION_SHARE * len(others)))]
        )
        listed = _read_sequences(root) if protocol == "mspred" or self.format_1 else {}
        min_frames = 0 if self.format_1 else self.options.min_frames
        self.recordings = {"train": [], "val": [], "test": []}
        for name, whole in self.videos.items():
            split: Split = "train"
            if name not in others:
                split = "test"
            elif name in validation:
                split = "val"
            if protocol == "sttr" and (split == "test" or not self.format_1):
                self.recordings[split].append(whole)
            elif name not in listed:
                raise UserError(f"00sequences.txt does not list {name}. Use the official file.")
            else:
                sequences = (attrs.evolve(whole, times=whole.times[span]) for span in listed[name])
                self.recordings[split] += (s for s in sequences if len(s.times) >= min_frames)

    @classmethod
    def inheritance(cls, options: Options, facts: Mapping[str, Any]) -> dict[str, Any]:
        return {"first_test_person": FIRST_TEST_PERSON[options.protocol], **facts}

    def starts(self, split: Split, recording: Recording, window: Window) -> Sequence[int]:
        starts = super().starts(split, recording, window)
        if split != "test":
            return starts
        room = len(recording.times) - max(MSPRED_FRAMES, window.length)
        if self.format_1 or not starts or room <= 0:
            return starts[:1]
        return [starts[0] + random.Random(MSPRED_SEED).randint(0, room)]

    def cuts(self, split: Split, window: Window) -> Sequence[Cut]:
        if split == "train" and not self.format_1:
            return _balanced_cuts(
                [(r, self.starts(split, r, window)) for r in self.recordings[split]]
            )
        if split != "test" or self.options.protocol != "sttr":
            return super().cuts(split, window)
        # The test clips of SRVP. Where a video is missing, another is drawn.
        available = {
            whole.name: whole
            for whole in self.recordings[split]
            if len(whole.times) >= window.length
        }
        generator = np.random.RandomState(TEST_SEED)
        cuts: list[Cut] = []
        while available and len(cuts) < TEST_CLIPS:
            action = ACTIONS[generator.randint(6)]
            person = generator.randint(21, 26)
            scenario = generator.randint(1, 5)
            if whole := available.get(f"person{person}_{action}_d{scenario}"):
                cuts.append(Cut(whole, 0, generator.randint(len(whole.times) - window.length + 1)))
        return cuts

    def viewed(self, stream: str, clip: np.ndarray, view: int) -> np.ndarray:
        if stream == "video":
            return super().viewed(stream, clip, view)
        return kth_keypoints.mirrored(clip, self.options.size[1])


def _person(name: str) -> int:
    """The number in a name such as `person01_boxing_d1`."""
    return int(name.removeprefix("person")[:2])


def _balanced_cuts(starts: Sequence[tuple[Recording, Sequence[int]]]) -> Cuts:
    """As many clips of each sequence as of the longest, so short ones repeat theirs."""
    count = max((len(times) for _, times in starts), default=0)
    return Cuts(
        [
            (recording, [times[index * len(times) // count] for index in range(count)])
            for recording, times in starts
            if times
        ]
    )


def _find_videos(root: Path) -> dict[str, Source]:
    candidates = []
    for path in files.find(root, {".zip"}):
        try:
            with zipfile.ZipFile(path) as archive:
                members = [name for name in archive.namelist() if name.lower().endswith(".avi")]
        except DAMAGE as error:
            raise UserError(f"{path} is damaged ({error}). Get it again.") from None
        candidates += [Source(path, member) for member in members]
    candidates += map(Source, files.find(root, {".avi"}))
    named = (
        (_NAME.match(Path(source.member or source.path).name), source) for source in candidates
    )
    found = {match[0].lower(): source for match, source in named if match}
    if not found:
        raise UserError(
            f"{root} has no personNN_ACTION_dK_uncomp.avi, nor zips of them. Check data.path."
        )
    return dict(sorted(found.items()))


def _read_sequences(root: Path) -> dict[str, list[slice]]:
    """For each video, the stretches in which the person is in view."""
    texts = files.find(root, {".txt"})
    path = next(
        (path for path in texts if path.name.lower() in ("00sequences.txt", "sequences.txt")), None
    )
    if path is None:
        raise UserError(f"{root} has no 00sequences.txt. Put KTH's file of that name there.")
    listed = {}
    for line in path.read_text("utf-8-sig", "replace").splitlines():
        if match := _NAME.match(line.strip()):
            spans = re.findall(r"(\d+)\s*-\s*(\d+)", line)
            listed[match[0].lower()] = [slice(int(first) - 1, int(last)) for first, last in spans]
    return listed
