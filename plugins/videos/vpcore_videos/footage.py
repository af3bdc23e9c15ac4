"""One clip on disk: a video file, or a folder of images."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import attrs
import numpy as np

from vpcore import UserError
from vpcore.media import files, images, video
from vpcore.recordings import cache
from vpcore.signals import Signal
from vpcore_videos.names import MASK_WORDS, has_role


@attrs.frozen
class Footage:
    """A video, or with `images` the folder that holds them."""

    path: Path
    images: tuple[Path, ...] = ()

    @property
    def sources(self) -> tuple[Path, ...]:
        """The files that it is read from."""
        return self.images or (self.path,)

    def look(self) -> video.Look:
        """Its size, rate and colour as it is stored. A folder has the rate 0."""

        def probe() -> video.Look:
            if not self.images:
                return video.probe(self.path)
            height, width, _ = images.read_image(self.images[0]).shape
            sample = map(images.read_image, self.images[:: len(self.images) // 32 + 1])
            return video.Look((height, width), 0, all(map(video.is_grey, sample)))

        size, fps, grey = cache.remembered(cache.entry(self.sources, "look"), probe)
        return video.Look((size[0], size[1]), fps, grey)

    def decoded(self, signal: Signal) -> cache.Mapped:
        """`[1, time, *signal.shape]`, from the cache."""
        channels, height, width = signal.shape
        entry = cache.entry(
            self.sources, "frames", signal.shape, None if self.images else signal.fps
        )
        dtype = images.read_image(self.images[0]).dtype if self.images else np.dtype(np.uint8)

        def pictures() -> Iterator[np.ndarray]:
            for path in self.images:
                pixels = images.read_image(path)
                if pixels.dtype != dtype:
                    raise UserError(
                        f"{path} is {pixels.dtype}, unlike the first image of its folder"
                    )
                yield images.fit(pixels, (height, width), channels)

        def frames() -> Iterator[np.ndarray]:
            steps = (
                pictures()
                if self.images
                else video.decode(self.path, (height, width), channels, signal.fps)
            )
            return (step.transpose(2, 0, 1) for step in steps)

        return cache.stored(entry, frames, dtype, signal.shape)


def find_footage(root: Path, *, labels: bool) -> list[Footage]:
    """Every clip at or below a path. Masks are not footage, nor is a lone picture among videos."""
    folders = defaultdict(list)
    for path in files.find(root, files.IMAGES):
        if not (labels and has_role(path.relative_to(root), MASK_WORDS)):
            folders[path.parent].append(path)
    found = [Footage(path) for path in files.find(root, files.VIDEOS)]
    for folder, paths in folders.items():
        if frames := files.sequence(paths):
            found.append(Footage(folder, tuple(frames)))
    return sorted(found, key=lambda clip: files.natural(clip.path))
