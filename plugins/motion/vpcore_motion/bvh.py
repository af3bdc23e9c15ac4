"""Motion capture in BVH files."""

import statistics
import tempfile
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import numpy as np

from vpcore import UserError
from vpcore.components import DataOptions, Survey
from vpcore.errors import some
from vpcore.media import files
from vpcore.recordings.identity import checksum, hash_frames
from vpcore.recordings.opening import data_path
from vpcore.recordings.reader import OTHER_DATA, Reader, name_in
from vpcore.recordings.recording import Recording
from vpcore.signals import Signal

HIGHEST_DEFAULT_RATE = 30.0
TURNS = 24


class Take(NamedTuple):
    """One file."""

    joints: np.ndarray
    """`[time, joints, 3]`, centred on the root."""
    names: tuple[str, ...]
    bones: tuple[tuple[int, int], ...]
    fps: float
    checksum: str

    def steps(self, fps: float | None) -> np.ndarray:
        """Where each step at another rate lies among the frames."""
        last = len(self.joints) - 1
        return np.arange(0, last + 1e-3, self.fps / (fps or self.fps)).clip(max=last)

    def recording(self, name: str, fps: float) -> Recording:
        """At this rate."""
        # Rounded, so that a frame's identity does not hang on the last bit of a sine.
        rounded = self.joints.astype(np.float32).round(3) + 0
        return Recording.whole(
            name,
            {"motion": self.at(fps)[None]},
            hashes=hash_frames(rounded[None]),
            stored_frames=self.steps(fps).astype(int),
            checksum=self.checksum,
        )

    def at(self, fps: float | None) -> np.ndarray:
        """The joints at another rate, interpolated linearly."""
        last, times = len(self.joints) - 1, self.steps(fps)
        before, share = times.astype(int), (times % 1)[:, None, None]
        after = (before + 1).clip(max=last)
        return ((1 - share) * self.joints[before] + share * self.joints[after]).astype(np.float32)


def read_take(path: Path) -> Take:
    """Read a file. An added rest pose in the first frame, as CMU's files have, is dropped."""
    import pybvh

    try:
        # pybvh takes only a path, and reads it in the locale's encoding.
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            plain = Path(folder, "take.bvh")
            plain.write_text(path.read_text("utf-8-sig", "replace"), "ascii", "backslashreplace")
            take = pybvh.read_bvh_file(plain, world_up="+y")
        joints, fps = take.joint_positions(), 1 / take.frame_time
    except Exception as error:
        reason = str(error).replace(str(plain), path.name)
        raise UserError(f"{path} cannot be read as BVH ({reason}). Mend or remove it.") from None
    if not len(joints) or not np.isfinite(joints).all():
        raise UserError(f"{path} has no frames, or values that are not finite. Mend or remove it.")
    joints = joints - joints[:, :1]
    jumps = np.linalg.norm(np.diff(joints, axis=0), axis=-1).mean(-1)
    if len(jumps) > 10 and jumps[0] > 5 * jumps[1:11].max() + 0.05 * np.abs(joints).max():
        joints = joints[1:]
    bones = tuple((int(child), int(parent)) for child, parent in take.edges)
    return Take(joints, tuple(take.joint_names), bones, round(fps, 2), checksum([path]))


class Bvh(Reader):
    """A BVH file, or a folder of them with one skeleton. Its stream is `motion`, root-centred."""

    honours = frozenset({"path", "fps"})
    suffixes = frozenset({".bvh"})

    @attrs.frozen(kw_only=True)
    class Options(DataOptions):
        turn: bool = True
        """Whether training clips are also turned about the Y axis, which BVH has upright."""

    def __init__(self, options: Options, facts: Mapping[str, Any]) -> None:
        super().__init__(options, facts)
        self.views = TURNS if options.turn else 1
        root = data_path(options, "a BVH file, or a folder of them")
        takes = {name_in(root, path): read_take(path) for path in files.find(root, {".bvh"})}
        if not takes:
            raise UserError(f"{root} has no .bvh file. {OTHER_DATA}")
        (names, bones), _ = Counter(
            (take.names, take.bones) for take in takes.values()
        ).most_common()[0]
        if odd := [
            f"{name} ({len(t.names)} joints)"
            for name, t in takes.items()
            if (t.names, t.bones) != (names, bones)
        ]:
            raise UserError(
                f"most files have one skeleton of {len(names)} joints, but these have another: "
                f"{some(odd, 20)}. Move them to a folder of their own."
            )
        self.rates = sorted({take.fps for take in takes.values()})
        fps = options.fps or self.facts.setdefault(
            "fps", min(statistics.median_low(self.rates), HIGHEST_DEFAULT_RATE)
        )
        self.takes = takes
        self.divide([take.recording(name, fps) for name, take in takes.items()])
        train = [
            r.streams["motion"][0, r.times.start : r.times.stop] for r in self.recordings["train"]
        ]
        reach = self.facts.setdefault(
            "reach", max((float(np.abs(x).max(initial=0)) for x in train), default=0) or 1.0
        )
        self.streams = {
            "motion": Signal(
                kind="pose",
                shape=(len(names), 3),
                range=(-reach, reach),
                fps=fps,
                centred=True,
                names=names,
                bones=bones,
            )
        }

    def former_steps(self, recording: Recording) -> np.ndarray:
        # Format 1 kept the rate in its facts only if the spec had none.
        fps = self.facts.get("fps") or self.options.fps
        return self.takes[recording.name].steps(fps).astype(int)

    def viewed(self, stream: str, clip: np.ndarray, view: int) -> np.ndarray:
        cos, sin = np.cos(2 * np.pi * view / TURNS), np.sin(2 * np.pi * view / TURNS)
        return clip @ np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]], np.float32)

    def survey(self) -> Survey:
        signal = self.streams["motion"]
        found = [
            f"poses: {signal.channels} joints in 3D, centred on {signal.names[0]}",
            f"frame rate: {some(f'{rate:g}' for rate in self.rates)}, "
            f"put on {signal.fps:g} a second",
            f"values: up to {signal.peak / 2:.4g} from the root, in the files' units",
        ]
        return self.surveyed(found, ["pose-small"], {"fps": signal.fps})

    @classmethod
    def read_clip(cls, path: Path, signal: Signal, options: Any, frames: int) -> np.ndarray:
        if path.suffix.lower() != ".bvh" or not path.is_file():
            return super().read_clip(path, signal, options, frames)
        take = read_take(path)
        if (take.names, take.bones) != (signal.names, signal.bones):
            raise UserError(
                f"{path} has a skeleton of {len(take.names)} joints "
                f"that is not the run's, of {signal.channels}"
            )
        return take.at(signal.fps)
