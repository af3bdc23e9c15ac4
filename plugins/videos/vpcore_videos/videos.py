"""Videos and folders of images, with any masks and keypoints that lie beside them."""

import statistics
from collections import Counter
from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal

import attrs
import numpy as np

from vpcore import UserError
from vpcore.components import DataOptions, Survey
from vpcore.components.datasets import Clip
from vpcore.errors import some
from vpcore.media import files
from vpcore.media.footage import Footage, footage_at, is_footage, read_end
from vpcore.media.times import STEP_TOLERANCE
from vpcore.recordings import Reader, Recording
from vpcore.recordings.opening import data_path, for_each
from vpcore.recordings.reader import default_size, name_in
from vpcore.signals import Signal, Variable
from vpcore_videos import decoding, jitter, joints, labels, masks
from vpcore_videos.finding import find_footage

HIGHEST_DEFAULT_RATE = 60.0


class Videos(Reader):
    """One video, or a folder of videos and of folders of numbered images, at any depth.

    Its stream is `video`. Masks beside the frames add `masks`, and OpenPose or COCO keypoints
    add `joints`.
    """

    honours = frozenset({"path", "size", "fps", "range"})
    suffixes = files.VIDEOS | files.IMAGES
    forecast_options = Reader.forecast_options | {"gaps", "time_format"}

    @attrs.frozen(kw_only=True)
    class Options(DataOptions):
        channels: Literal[1, 3] | None = None
        """Grey or colour; by default grey if no clip has colour."""
        flip: bool = False
        """Whether training clips are also mirrored. Not with keypoints, whose sides are unknown."""
        jitter: bool = False
        """Whether training clips are also shifted and lit differently. Not with keypoints."""
        labels: bool = True
        """Whether to look for masks and keypoints."""
        gaps: bool = True
        """Whether missing numbers, missing times and pauses end a clip. Otherwise images follow
        each other, and a video's pauses are filled with the frame on screen."""
        time_format: str | None = None
        """How the images' whole names give their times, for `strptime`: `"cam_%d-%m-%Y"`, say.
        It is needed only where that is ambiguous."""

    options: Options

    def __init__(self, options: Options, facts: Mapping[str, Any]) -> None:
        super().__init__(options, facts)
        root = data_path(options, "a video, or a folder of videos or images")
        footage = find_footage(
            root,
            options.time_format,
            labels=options.labels,
            gaps=options.gaps,
            format_1=self.format_1,
        )
        self.infos = dict(zip(footage, for_each("Looking", decoding.probe, footage), strict=True))
        self._former_fps = facts.get("fps")
        signal = self._signal()
        self.facts |= {"size": signal.size, "channels": signal.channels, "fps": signal.fps}
        self.deep = not self.format_1 and all(i.dtype != "uint8" for i in self.infos.values())
        decode = partial(
            decoding.decode,
            shape=signal.shape,
            fps=signal.fps,
            gaps=options.gaps and not self.format_1,
            deep=self.deep,
        )
        decoded = for_each("Decoding", lambda item: decode(*item), self.infos.items())
        self.clips = {name_in(root, clip.footage.path): clip for clip in decoded}
        self.streams = {"video": signal}
        arrays = self._labels(root, signal) if options.labels and root.is_dir() else {}
        if "joints" not in self.streams:
            plain_views = 2 if options.flip else 1
            self.views = jitter.VIEWS if options.jitter else plain_views
        self.divide(
            [
                clip.recording(name, signal.fps, {key: own[index] for key, own in arrays.items()})
                for index, (name, clip) in enumerate(self.clips.items())
            ]
        )
        self.streams["video"] = self._with_range(signal)
        if uneven := [r.name for r in self.all if 2 * len(r.gaps) > len(r.times)]:
            self.notes = [
                *self.notes,
                f"Too unevenly spaced in time to give many clips: {some(uneven, 3)}. "
                "To use their frames as they come, set data.gaps = false.",
            ]

    def _signal(self) -> Signal:
        """As the spec says, or the run, or else the clips."""
        options, infos = self.options, self.infos.values()
        commonest = Counter(info.size for info in infos).most_common()[0][0]
        size = options.size or self.facts.get("size") or default_size(commonest)
        usual_channels = 1 if all(info.grey for info in infos) else 3
        channels = options.channels or self.facts.get("channels") or usual_channels
        steps = {clip.times.step if clip.times and clip.times.dated else 0 for clip in self.infos}
        usual_fps = 1 / max(steps) if len(steps) == 1 and max(steps) else None
        if rates := [info.fps for info in infos if info.fps]:
            usual_fps = min(statistics.median_low(rates), HIGHEST_DEFAULT_RATE)
        fps = options.fps or self.facts.get("fps") or usual_fps
        return Signal(kind="image", shape=(channels, *size), fps=fps)

    def _labels(self, root: Path, video: Signal) -> dict[str, list[Any]]:
        """Add a stream for each kind of label, and return its array for each clip."""
        clips, arrays = list(self.clips.values()), {}
        for name, found in (
            ("masks", masks.read_masks(root, clips, video, self.facts)),
            ("joints", joints.read_joints(root, clips, video)),
        ):
            if found.orphans and not self.format_1:
                raise labels.unmatched(found.orphans)
            if found.signal:
                self.streams[name], arrays[name] = found.signal, found.arrays
        if self.format_1 and "joints" in arrays:
            names = joints.numbered(self.streams["joints"].channels)
            self.streams["joints"] = attrs.evolve(self.streams["joints"], names=names)
        return arrays

    def _with_range(self, signal: Signal) -> Signal:
        """Values of over 8 bits are measurements, whose range is not that of their container."""
        types = {clip.frames.dtype.name for clip in self.clips.values()}
        if "float32" in types and "uint8" in types:
            raise UserError("some clips have 8 bits, and some 32. Save them all alike.")
        if "range" not in self.facts:
            span = decoding.extremes(self.recordings["train"]) if self.deep else None
            is_photo = span and signal.channels == 3 and span[1] - span[0] > decoding.WHITE / 2
            self.facts["range"] = None if is_photo else span
        span = self.options.range or self.facts["range"]
        if span and not self.deep and self.facts["range"]:
            raise UserError("the run was built on images of over 8 bits, and these have 8.")
        if not span or not self.deep:
            return attrs.evolve(signal, range=self.options.range)
        limits = {"floor": 0.0, "ceiling": float(decoding.WHITE)} if types == {"uint16"} else {}
        names = ("intensity",) if signal.channels == 1 else ("red", "green", "blue")
        variables = tuple(Variable.spanning(name, span[0], span[1], **limits) for name in names)
        return attrs.evolve(signal, variables=variables)

    def former_steps(self, recording: Recording) -> np.ndarray:
        return self.clips[recording.name].clock(self._former_fps)[1]

    def viewed(self, stream: str, clip: np.ndarray, view: int) -> np.ndarray:
        if self.options.flip and view % 2:
            clip = super().viewed(stream, clip, view)
        if not self.options.jitter:
            return clip
        clip = jitter.shifted(clip, view)
        return jitter.relit(clip, view) if stream == "video" else clip

    def survey(self) -> Survey:
        signal, infos = self.streams["video"], self.infos.values()
        channels, height, width = signal.shape
        sizes = some(dict.fromkeys("x".join(map(str, info.size)) for info in infos), 4)
        keys: dict[str, Any] = {"size": [height, width], "channels": channels}
        rate = "unknown"
        if rates := sorted({f"{info.fps:.4g}" for info in infos if info.fps}, key=float):
            rate = f"{some(rates, 6)}, put on {signal.fps:.4g} a second"
            keys["fps"] = signal.fps
        elif signal.fps:
            rate = f"one frame every {timedelta(seconds=round(1 / signal.fps, 3))}"
        types = sorted({clip.frames.dtype for clip in self.clips.values()})
        if signal.variables:
            low, high = signal.variables[0].range
            keys["range"] = [low, high]
            values = f"{some(types)}, {low:.6g} to {high:.6g}; scored in those units"
        else:
            values = " and ".join(f"0 to {2 ** (8 * dtype.itemsize) - 1}" for dtype in types)
        found = [
            f"size: {sizes} (height x width), used at {height}x{width}",
            f"channels: {channels} ({'grey' if channels == 1 else 'colour'})",
            f"frame rate: {rate}",
            f"values: {values}",
        ]
        extends = ["video-small"]
        for stream, part, things in (
            ("masks", "masks", "classes"),
            ("joints", "keypoints", "points"),
        ):
            if stream in self.streams:
                found.append(f"{part}: {len(self.streams[stream].names)} {things}")
                extends.append(f"head/{part}")
        return self.surveyed(found, extends, keys)

    @classmethod
    def read_context(
        cls, source: Any, streams: Mapping[str, Signal], options: Options, frames: int, ahead: int
    ) -> Clip:
        # A subclass that overrides `read_clip` must have it called, which the base class does.
        has_own_reader = cls.read_clip.__func__ is not Reader.read_clip.__func__  # type: ignore[attr-defined]
        if has_own_reader or not (isinstance(source, Path) and is_footage(source)):
            return super().read_context(source, streams, options, frames, ahead)
        name, signal = next(iter(streams.items()))
        footage = footage_at(source, options.time_format, gaps=options.gaps)
        if not options.fps:  # the run then has its rate from the dates in its images' names
            _check_step(footage, signal.fps)
        values, skipped = read_end(footage, signal, frames, gaps=options.gaps)
        if signal.variables and values.dtype == np.uint8:
            raise UserError(f"{source} has 8 bits, and the run was trained on more. Give it those.")
        return Clip({name: values}, skipped)


def _check_step(footage: Footage, fps: float | None) -> None:
    times = footage.times
    if times and times.dated and fps and abs(times.step * fps - 1) > STEP_TOLERANCE:
        raise UserError(
            f"the images in {footage.path} are {times.step:g} s apart, but the model was trained "
            f"on steps of {1 / fps:g} s. Give it images at that step."
        )
