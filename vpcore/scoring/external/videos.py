"""Forecasts and their truth as videos or folders of images, paired by name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import attrs
import numpy as np

from vpcore.components import Scored
from vpcore.errors import UserError, some
from vpcore.media import files, images, video
from vpcore.scoring.external.arrays import Lazy

SAMPLE = re.compile(r"[-_ .](?:sample[-_ ]?)?[0-9]+$")
"""What follows a clip's name in that of one of its samples: `walk-1`, `walk_sample1`."""


@attrs.frozen
class _Footage:
    """A video, or the numbered images of a folder."""

    path: Path
    frames: Sequence[Path] = ()

    def is_grey(self) -> bool:
        if not self.frames:
            return video.probe(self.path).grey
        return images.read_image(self.frames[0]).shape[-1] == 1

    def read(self, channels: int) -> np.ndarray:
        """Every frame as it is stored, `[time, height, width, channels]`."""
        if not self.frames:
            size = video.probe(self.path).size
            return np.stack(list(video.decode(self.path, size, channels, None)))
        steps = [images.read_image(path) for path in self.frames]
        steps = [images.fit(step, step.shape[:2], channels) for step in steps]
        return _stacked(steps, self.frames)


def _stacked(parts: Sequence[np.ndarray], paths: Sequence[Path]) -> np.ndarray:
    for part, path in zip(parts, paths, strict=True):
        if (part.shape, part.dtype) != (parts[0].shape, parts[0].dtype):
            raise UserError(
                f"{path} is {part.dtype} {part.shape}, but {paths[0]} is {parts[0].dtype} "
                f"{parts[0].shape}. Save them alike."
            )
    return np.stack(parts)


def _find(root: Path) -> dict[str, _Footage]:
    """By path below `root`, without the suffix and the letter case. `root` itself is `""`."""
    if root.is_file():
        if root.suffix.lower() not in files.VIDEOS:
            raise UserError(f"{root} is no video, folder or file of arrays that can be scored")
        return {"": _Footage(root)}
    found = [_Footage(path) for path in files.find(root, files.VIDEOS)]
    folders = defaultdict(list)
    for path in files.find(root, files.IMAGES):
        folders[path.parent].append(path)
    for folder, paths in folders.items():
        frames = files.sequence(paths)
        # A lone picture among videos is a cover.
        if len(frames) > 1 or (frames and not any(x.path.parent == folder for x in found)):
            found.append(_Footage(folder, frames))
    named: dict[str, _Footage] = {}
    for footage in found:
        place = PurePosixPath(footage.path.relative_to(root).as_posix())
        place = place if footage.frames else place.with_suffix("")
        name = unicodedata.normalize("NFC", "/".join(place.parts)).casefold()
        if name in named:
            raise UserError(f"{named[name].path} and {footage.path} have one name. Remove one.")
        named[name] = footage
    if not named:
        raise UserError(f"{root} holds no videos and no folders of numbered images")
    return named


def _clip_of(name: str, truth: dict[str, _Footage]) -> str | None:
    """The clip that a forecast of this name is a sample of."""
    if list(truth) == [""]:
        return ""
    shorter = SAMPLE.sub("", name)
    for candidate in (name, name.rpartition("/")[0], shorter):
        if candidate in truth:
            return candidate
    return None


def read_videos(forecast: Path, truth: Path, context: Path | None) -> Scored:
    """A forecast has its truth's name. Several samples lie in a folder of it, or add a number."""
    true, samples = _find(truth), defaultdict(list)
    for name, footage in _find(forecast).items():
        if (clip := _clip_of(name, true)) is None:
            raise UserError(
                f"{footage.path} has no truth of its name in {truth}. Rename or add it."
            )
        samples[clip].append(footage)
    names, seen = list(true), _find(context) if context else None
    for folder, own in ((forecast, samples), (context, seen)):
        if own is not None and (absent := [true[x].path for x in names if x not in own]):
            raise UserError(f"{folder} has nothing for {some(absent)}. Add it, or remove that.")
    everything = [*true.values(), *(footage for own in samples.values() for footage in own)]
    channels = 1 if all(footage.is_grey() for footage in everything) else 3

    def read_samples(index: int) -> np.ndarray:
        own = samples[names[index]]
        return _stacked([footage.read(channels) for footage in own], [x.path for x in own])

    def reader(clips: dict[str, _Footage]) -> Lazy:
        return Lazy(len(names), lambda index: clips[names[index]].read(channels))

    return Scored(
        forecast=Lazy(len(names), read_samples),
        truth=reader(true),
        context=reader(seen) if seen else None,
        names=[
            true[name].path.relative_to(truth).as_posix() if name else truth.name for name in names
        ],
    )
