"""One clip on disk: a video, a file of several pages, or a series of images."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import attrs
import numpy as np

from vpcore.errors import UserError
from vpcore.media import files, images, video
from vpcore.media.cancelling import cancellable
from vpcore.media.times import NameTimes, gaps_in, name_times
from vpcore.signals import Signal


@attrs.frozen(eq=False)
class Footage:
    """A file, or with `images` the folder that holds them."""

    path: Path
    images: tuple[Path, ...] = ()
    """In the order of time."""
    times: NameTimes | None = None
    """What the images' names say, unless the frames are taken to have no gaps."""

    @classmethod
    def series(
        cls, paths: list[Path], time_format: str | None = None, *, gaps: bool = True
    ) -> "Footage":
        """The images of one series, put in order."""
        times = name_times(paths, time_format)
        ordered = tuple(paths[index] for index in times.order)
        return cls(paths[0].parent, ordered, times if gaps else None)

    @property
    def sources(self) -> tuple[Path, ...]:
        """The files that it is read from."""
        return self.images or (self.path,)

    @property
    def is_video(self) -> bool:
        """Whether its frames have timestamps."""
        return not self.images and self.path.suffix.lower() in files.VIDEOS

    def pictures(self, first: int = 0) -> Iterator[np.ndarray]:
        """Its images or pages from this one on, upright, as `[height, width, 1 or 3]`."""
        if not self.images:
            return cancellable(images.read_pages(self.path, first))
        return map(images.read_image, cancellable(self.images[first:]))

    def probe(self) -> video.VideoInfo:
        """Its size, rate and colour as it is stored."""
        if self.is_video:
            return video.probe(self.path)
        first = next(self.pictures())
        sample = map(images.read_image, self.images[:: len(self.images) // 32 + 1])
        grey = first.shape[2] == 1 and not self.images
        grey = grey or all(map(video.is_grey, sample if self.images else self.pictures()))
        size, turn = first.shape[:2], images.orientation(self.sources[0])
        return video.VideoInfo(size, 0, grey, size, first.dtype.name, turn)

    def alike(self, pictures: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """These of its pictures, which must all have one type."""
        dtype = None
        for pixels in pictures:
            dtype = dtype or pixels.dtype
            if pixels.dtype != dtype:
                raise UserError(
                    f"{self.path} mixes {dtype} and {pixels.dtype} images. Save them all alike."
                )
            yield pixels


def is_frame(path: Path) -> bool:
    """Whether a file is a single picture, which a GIF can be and a TIFF need not be."""
    suffix = path.suffix.lower()
    return not images.has_pages(path) if suffix in files.PAGED else suffix in files.IMAGES


def is_footage(path: Path) -> bool:
    """Whether a path is a video, an image or a folder with images."""
    if path.is_dir():
        return bool(files.find(path, files.IMAGES | files.PAGED, deep=False))
    return path.is_file() and path.suffix.lower() in files.IMAGES | files.VIDEOS


def footage_at(path: Path, time_format: str | None = None, *, gaps: bool = True) -> Footage:
    """The one clip that a file or a folder of images is."""
    if not path.is_dir():
        return Footage(path)
    return Footage.series(_frames_in(path), time_format, gaps=gaps)


def _frames_in(folder: Path) -> list[Path]:
    paths = files.sequence(files.find(folder, files.IMAGES | files.PAGED, deep=False))
    if not paths:
        raise UserError(f"{folder} has no frames. Give a video, or a folder of numbered images.")
    if not is_frame(paths[-1]):
        raise UserError(f"{folder} holds several clips. Name one of them, such as {paths[-1]}.")
    return paths


def frame_size(path: Path) -> tuple[int, int]:
    """The height and width of the footage at a path, as a player shows it."""
    if path.is_dir():
        path = _frames_in(path)[-1]
    if Footage(path).is_video:
        return video.frame_size(path)
    height, width, _ = next(Footage(path).pictures()).shape
    return height, width


def read_end(
    footage: Footage, signal: Signal, frames: int, *, gaps: bool = True
) -> tuple[np.ndarray, int]:
    """The last frames as `[time, *signal.shape]`, and how many come before them.

    A short clip gives fewer. They never span a gap.
    """
    path, channels, size = footage.path, signal.channels, signal.size
    if signal.kind != "image" or size is None or channels not in (1, 3):
        raise UserError(f"{path}: this model forecasts {signal}. Give it an array of that.")
    if footage.is_video:
        found = video.ending(path, frames, signal.fps, gaps=gaps)
        if found.gap is not None:
            raise _too_few(path, f"at {found.gap:.1f} s", len(found.frames), frames)
        deep = bool(signal.variables) and video.is_deep(found.frames[0])
        steps = [video.pixels(frame, size, channels, deep=deep) for frame in found.frames]
        skipped = found.skipped
    else:
        count = len(footage.images) or images.count_pages(path)
        skipped = max(0, count - frames)
        times = footage.times
        resumed = int(gaps_in(times.stamps, times.step).max(initial=0)) if times else 0
        if resumed > skipped:
            raise _too_few(path, f"before {footage.images[resumed].name}", count - resumed, frames)
        steps = [images.fit(x, size, channels) for x in footage.alike(footage.pictures(skipped))]
    return np.stack(steps).transpose(0, 3, 1, 2), skipped


def _too_few(path: Path, where: str, found: int, needed: int) -> UserError:
    return UserError(
        f"{path} has a gap in time {where}, and only {found} of the {needed} frames that a "
        "forecast needs come after it. Give more frames, or end the clip before the gap."
    )
