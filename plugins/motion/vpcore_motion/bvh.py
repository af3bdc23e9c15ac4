"""Motion capture in BVH files."""

import statistics
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import attrs
import numpy as np

from vpcore import UserError
from vpcore.bounds import Bounds
from vpcore.components import Clip, DataOptions, Survey
from vpcore.errors import some
from vpcore.media import bodies, files
from vpcore.recordings import Reader, Recording, hash_frames
from vpcore.recordings.identity import checksum
from vpcore.recordings.opening import data_path, for_each
from vpcore.recordings.reader import OTHER_DATA, name_in
from vpcore.signals import Signal
from vpcore_motion.skeletons import Skeleton
from vpcore_motion.takes import Take, read_take
from vpcore_motion.views import Mirror, turned

HIGHEST_DEFAULT_RATE = 30.0
TURNS = 24
"""How many evenly spaced angles about the up axis training clips are turned by."""
POSES, STATES = "motion", "body"
AXES = {"x": [1.0, 0.0, 0.0], "y": [0.0, 1.0, 0.0], "z": [0.0, 0.0, 1.0]}
# `0 - x`, because `-x` would give -0.0.
AXES |= {f"-{name}": [0 - x for x in axis] for name, axis in AXES.items()}


class Bvh(Reader):
    """A BVH file, or a folder of them with one skeleton.

    Its stream `motion` has the joints' positions, centred on the root, and `body` their positions
    and orientations in the file's coordinates.
    """

    honours = frozenset({"path", "fps"})
    suffixes = frozenset({".bvh"})

    @attrs.frozen(kw_only=True)
    class Options(DataOptions):
        turn: bool = True
        """Whether training clips are also turned about the up axis."""
        mirror: bool = False
        """Whether they are also mirrored, where the joints' names tell left from right."""
        speeds: tuple[Annotated[float, Bounds(0.25, 4)], ...] = ()
        """Training takes are also played at each of these speeds."""
        up: Literal["x", "y", "z", "-x", "-y", "-z"] | None = None
        """The axis that points up. By default the training takes show it."""

    options: Options

    def __init__(self, options: Options, facts: Mapping[str, Any]) -> None:
        super().__init__(options, facts)
        root = data_path(options, "a BVH file, or a folder of them")
        paths = {name_in(root, path): path for path in files.find(root, self.suffixes)}
        if not paths:
            raise UserError(f"{root} has no .bvh file. {OTHER_DATA}")
        takes = for_each("Reading takes", read_take, paths.values())
        self.takes = dict(zip(paths, takes, strict=True))
        skeleton = _shared_skeleton(self.takes)
        self.rates = sorted({take.fps for take in takes})
        fps = options.fps or self.facts.setdefault(
            "fps", min(statistics.median_low(self.rates), HIGHEST_DEFAULT_RATE)
        )
        self.divide([self._recording(name, path, fps) for name, path in paths.items()])
        reach = self.facts.setdefault(
            "reach", max(float(np.abs(x).max()) for x in self._training(POSES)) or 1.0
        )
        poses = Signal(
            kind="pose",
            shape=(len(skeleton.names), 3),
            range=(-reach, reach),
            fps=fps,
            centred=True,
            names=skeleton.names,
            bones=skeleton.bones,
        )
        self.streams = {POSES: poses}
        if not self.format_1:
            fields = bodies.signal_fields(self._stance(skeleton))
            groups = fields.pop("groups") | dict(skeleton.limits)
            poses = attrs.evolve(poses, groups=groups, **fields)
            states = attrs.evolve(
                poses, kind="skeleton", shape=(poses.channels, 7), range=None, centred=False
            )
            self.streams = {POSES: poses, STATES: states}
        self.mirror = Mirror.of(poses, self._training(STATES)) if options.mirror else None
        self.turns = TURNS if options.turn else 1
        self.views = self.turns * (2 if self.mirror else 1)
        self.recordings["train"] += [
            self._replayed(recording, fps, speed)
            for recording in self.recordings["train"]
            if recording.times
            for speed in options.speeds
        ]

    def _recording(self, name: str, path: Path, fps: float) -> Recording:
        take = self.takes[name]
        steps = take.steps(fps)
        # Rounded, so that a frame's hash does not depend on the last bit of a sine.
        # Adding 0 turns -0.0 into 0.0.
        rounded = take.poses.astype(np.float32).round(3) + 0
        return Recording.whole(
            name,
            _streams(take, steps),
            hashes=hash_frames(rounded[None]),
            stored_frames=steps.astype(int),
            checksum=checksum([path]),
        )

    def _replayed(self, recording: Recording, fps: float, speed: float) -> Recording:
        """Only its own stretch of the take, since the rest can be in another split."""
        take = self.takes[recording.name]
        first, last = take.steps(fps)[[recording.times[0], recording.times[-1]]]
        steps = np.arange(first, last + 1e-6, speed * take.fps / fps).clip(max=last)
        return Recording.whole(f"{recording.name} at speed {speed:g}", _streams(take, steps))

    def _training(self, stream: str) -> list[np.ndarray]:
        """This stream of each training take; of all takes if there is none (refused later)."""
        recordings = [x for x in self.recordings["train"] if x.times] or self.all
        return [x.streams[stream][0, x.times.start : x.times.stop] for x in recordings]

    def _stance(self, skeleton: Skeleton) -> dict[str, Any]:
        if "stance" not in self.facts:
            positions = [states[..., :3].astype(float) for states in self._training(STATES)]
            up = (
                AXES[self.options.up]
                if self.options.up
                else bodies.find_up(positions, skeleton.names)
            )
            stance = bodies.stance(positions, up) | {"names": list(skeleton.names)}
            parent = self.facts.get("parent stance")
            if parent and parent["names"] == stance["names"]:
                stance[bodies.ACROSS] = parent[bodies.ACROSS]
            self.facts["stance"] = stance
        return dict(self.facts["stance"])

    @classmethod
    def inheritance(cls, options: Options, facts: Mapping[str, Any]) -> dict[str, Any] | None:
        """Also the joints that gave the heading, in whose frame the weights have learnt."""
        inherited = super().inheritance(options, facts)
        return None if inherited is None else inherited | {"parent stance": facts.get("stance")}

    def former_steps(self, recording: Recording) -> np.ndarray:
        # Format 1 kept the rate in its facts only if the spec had none.
        fps = self.facts.get("fps") or self.options.fps
        return self.takes[recording.name].steps(fps).astype(int)

    def viewed(self, stream: str, clip: np.ndarray, view: int) -> np.ndarray:
        mirrored, turn = divmod(view, self.turns)
        if self.mirror and mirrored:
            clip = self.mirror(clip)
        if turn:
            clip = turned(clip, self.streams[POSES].up, float(2 * np.pi * turn / TURNS))
        return clip

    def survey(self) -> Survey:
        signal = self.streams[POSES]
        up = next(name for name, axis in AXES.items() if tuple(axis) == signal.up)
        found = [
            f"skeleton: {signal.channels} joints, with the root {signal.names[0]}",
            f"up: {up.upper()}, with the floor at {signal.floor:.4g}",
            f"frame rate: {some(f'{rate:g}' for rate in self.rates)}, "
            f"put on {signal.fps:g} a second",
            f"values: up to {signal.peak / 2:.4g} from the root, in the files' units",
        ]
        return self.surveyed(found, ["pose-small"], {"fps": signal.fps})

    @classmethod
    def read_context(
        cls, source: Any, streams: Mapping[str, Signal], options: Options, frames: int, ahead: int
    ) -> Clip:
        signal = next(iter(streams.values()))
        if not isinstance(source, Path) or source.suffix.lower() != ".bvh":
            try:
                return super().read_context(source, streams, options, frames, ahead)
            except UserError as error:
                if STATES not in streams:
                    raise
                raise UserError(
                    f"{error}\nThis model reads rotations too: give it a BVH file, or an array "
                    "with a position and a quaternion for each joint, as its forecasts have them."
                ) from None
        take = read_take(source)
        _check_skeleton(source, take, signal)
        times = take.steps(signal.fps)
        if STATES in streams:
            # The context ends on the last frame, where the forecast must join on.
            times = (times + (len(take.states) - 1 - times[-1])).clip(max=len(take.states) - 1)
        read = {POSES: take.poses_at, STATES: take.states_at}
        found = {name: read[name](times[-frames:]) for name in streams}
        return Clip(found, max(0, len(times) - frames), take)


def _streams(take: Take, steps: np.ndarray) -> dict[str, np.ndarray]:
    # In parts, since interpolating takes several times the memory of its result.
    parts = np.array_split(steps, len(steps) // 4096 + 1)
    readers = {POSES: take.poses_at, STATES: take.states_at}
    return {name: np.concatenate([*map(read, parts)])[None] for name, read in readers.items()}


def _shared_skeleton(takes: Mapping[str, Take]) -> Skeleton:
    skeletons = {name: Skeleton.of_take(take) for name, take in takes.items()}
    usual, _ = Counter(skeletons.values()).most_common(1)[0]
    odd: dict[Skeleton, list[str]] = {}
    for name, skeleton in skeletons.items():
        if skeleton != usual:
            odd.setdefault(skeleton, []).append(name)
    if odd:
        example = next(name for name, skeleton in skeletons.items() if skeleton == usual)
        lines = [f"  {some(names, 20)}: {other.difference(usual)}" for other, names in odd.items()]
        raise UserError(
            "\n".join([f"these files have another skeleton than {example}:", *lines])
            + "\nMove them to a folder of their own, or retarget them."
        )
    return usual


def _check_skeleton(path: Path, take: Take, signal: Signal) -> None:
    own, trained = Skeleton.of_take(take), Skeleton.of_signal(signal)
    # Runs of format 1 stored only the first word of each name, in ASCII.
    short = (name.partition(" ")[0].encode("ascii", "backslashreplace") for name in own.names)
    if tuple(name.decode() for name in short) == trained.names:
        own = own._replace(names=trained.names)
    if own != trained:
        raise UserError(
            f"{path} has a skeleton that is not the run's: {own.difference(trained)}. "
            "Retarget it, or train on takes with its skeleton."
        )
