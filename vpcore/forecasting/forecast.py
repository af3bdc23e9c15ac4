"""A forecast, and the files that it can be saved as."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import attrs
import numpy as np
from PIL import Image

from vpcore.atomic import replacing
from vpcore.components import Clip
from vpcore.errors import UserError
from vpcore.media import pictures, video
from vpcore.signals import Signal

FORMATS = (".npz", ".mp4", ".gif", "")


@attrs.frozen(eq=False)
class Forecast(Mapping[str, np.ndarray]):
    """For each head a float32 array `[samples, steps, ...]`; frames are channels-last.

    Values are in the data's own units. Pictures are in those of the clip that was given:
    0 to 255 for a video or uint8, 0 to 1 for floats.
    """

    arrays: dict[str, np.ndarray] = attrs.field(repr=False)
    times: dict[str, list[int]]
    """For each head, how many steps after the last context frame each of its steps is."""
    signals: dict[str, Signal] = attrs.field(repr=False)
    fps: float | None
    """Steps a second, if known."""
    white: float = 1.0
    """The value of a white pixel in a picture."""
    clip: Clip | None = attrs.field(default=None, repr=False)
    """What it was made from."""

    def __getitem__(self, head: str) -> np.ndarray:
        return self.arrays[head]

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    def save(self, path: str | Path) -> None:
        """Write every head as `.npz` or as a folder of PNGs, or the first as `.mp4` or `.gif`."""
        path = check_output(Path(path))
        suffix = "" if path.is_dir() else path.suffix.lower()
        if not suffix:
            self._save_pngs(path)
            return
        with replacing(path) as draft:
            if suffix == ".npz":
                with draft.open("wb") as file:
                    np.savez(file, allow_pickle=False, **self.arrays)
                return
            head = min(self, key=lambda name: self.signals[name].kind not in ("image", "pose"))
            frames = [pictures.tiled([list(row)]) for row in zip(*self._drawn(head), strict=True)]
            fps = (self.fps or 10) / self.times[head][0]
            if suffix == ".mp4":
                video.write_mp4(draft, map(np.asarray, frames), fps)
            else:
                frames[0].save(draft, "GIF", append_images=frames[1:], duration=1000 / fps, loop=0)

    def _drawn(self, head: str) -> list[list[Image.Image]]:
        signal, values = self.signals[head], self.arrays[head]
        values = np.moveaxis(values, -1, 2) if signal.is_map else values
        values = values / self.white if signal.is_picture else values
        return [[pictures.draw(step, signal) for step in sample] for sample in values]

    def _save_pngs(self, folder: Path) -> None:
        for head in self:
            for sample, steps in enumerate(self._drawn(head), 1):
                label = f"{head}_sample{sample}" if len(self[head]) > 1 else head
                for time, image in zip(self.times[head], steps, strict=True):
                    with replacing(folder / f"{label}_{time:04}.png") as draft:
                        image.save(draft)


def check_output(path: Path) -> Path:
    """Refuse a path that a forecast cannot be saved as."""
    if path.suffix.lower() not in FORMATS and not path.is_dir():
        raise UserError(
            f"cannot save a forecast as {path}. Name a .mp4, .gif or .npz, or a folder."
        )
    return path
