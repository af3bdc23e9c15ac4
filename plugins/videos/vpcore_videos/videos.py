"""Videos and folders of images, with any masks and keypoints that lie beside them."""

import statistics
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import attrs
import numpy as np

from vpcore import UserError
from vpcore.components import DataOptions, Survey
from vpcore.errors import some
from vpcore.media import files
from vpcore.recordings.opening import data_path, for_each
from vpcore.recordings.reader import OTHER_DATA, Reader, default_size, name_in
from vpcore.recordings.recording import Recording
from vpcore.signals import Signal
from vpcore_videos import jitter, labels
from vpcore_videos.footage import Footage, find_footage

HIGHEST_DEFAULT_RATE = 60.0


class Videos(Reader):
    """One video, or a folder of videos and of folders of numbered images, at any depth.

    Its stream is `video`. Masks beside the frames add `masks`, and OpenPose or COCO keypoints
    add `joints`.
    """

    honours = frozenset({"path", "size", "fps", "range"})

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

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(files.find(path, files.VIDEOS | files.IMAGES))

    def __init__(self, options: Options, facts: Mapping[str, Any]) -> None:
        super().__init__(options, facts)
        root = data_path(options, "a video, or a folder of videos or images")
        self.footage = find_footage(root, labels=options.labels)
        if not self.footage:
            kinds = some(sorted(files.VIDEOS | files.IMAGES), 20)
            raise UserError(f"{root} has no videos or images ({kinds}). {OTHER_DATA}")
        self.looks = looks = for_each("Looking", Footage.look, self.footage)
        rates = [look.fps for look in looks if look.fps]
        size = tuple(
            options.size
            or facts.get("size")
            or default_size(Counter(look.size for look in looks).most_common()[0][0])
        )
        channels = (
            options.channels
            or facts.get("channels")
            or (1 if all(look.grey for look in looks) else 3)
        )
        usual = min(statistics.median_low(rates), HIGHEST_DEFAULT_RATE) if rates else None
        fps = options.fps or facts.get("fps") or usual
        self.facts |= {"size": size, "channels": channels, "fps": fps}
        signal = Signal(kind="image", shape=(channels, *size), fps=fps, range=options.range)
        decoded = for_each("Decoding", lambda clip: clip.decoded(signal), self.footage)
        self.streams = {"video": signal}
        streams: list[dict[str, Any]] = [{"video": frames} for frames in decoded]
        if options.labels:
            targets = [
                labels.Target(clip, look, x.shape[1])
                for clip, look, x in zip(self.footage, looks, decoded, strict=True)
            ]
            for name, (own, arrays) in labels.read_labels(
                root, targets, signal, self.facts
            ).items():
                self.streams[name] = own
                for clip, array in zip(streams, arrays, strict=True):
                    clip[name] = array
        if "joints" not in self.streams:
            self.views = jitter.VIEWS if options.jitter else 1 + options.flip
        self.divide(
            [
                Recording.whole(name_in(root, clip.path), own)
                for clip, own in zip(self.footage, streams, strict=True)
            ]
        )

    def viewed(self, stream: str, clip: np.ndarray, view: int) -> np.ndarray:
        if self.options.flip and view % 2:
            clip = super().viewed(stream, clip, view)
        if not self.options.jitter:
            return clip
        clip = jitter.shifted(clip, view)
        return jitter.relit(clip, view) if stream == "video" else clip

    def survey(self) -> Survey:
        signal = self.streams["video"]
        channels, height, width = signal.shape
        sizes = some(dict.fromkeys("x".join(map(str, look.size)) for look in self.looks), 4)
        rates = some(sorted({f"{look.fps:.4g}" for look in self.looks if look.fps}, key=float), 6)
        depths = sorted({recording.streams["video"].dtype.itemsize * 8 for recording in self.all})
        found = [
            f"size: {sizes} (height x width), used at {height}x{width}",
            f"channels: {channels} ({'grey' if channels == 1 else 'colour'})",
            f"frame rate: {rates}, put on {signal.fps:.4g} a second"
            if rates
            else "frame rate: unknown",
            "values: " + " and ".join(f"0 to {2**bits - 1}" for bits in depths),
        ]
        extends = ["video-small"]
        for stream, part, things in (
            ("masks", "masks", "classes"),
            ("joints", "keypoints", "points"),
        ):
            if stream in self.streams:
                found.append(f"{part}: {len(self.streams[stream].names)} {things}")
                extends.append(f"head/{part}")
        keys = {"size": [height, width], "channels": channels} | (
            {"fps": signal.fps} if signal.fps else {}
        )
        return self.surveyed(found, extends, keys)
