"""Forecasts as videos, with the samples side by side."""

import math
from abc import ABC
from collections.abc import Iterator
from pathlib import Path

import attrs
import numpy as np
from PIL import Image, ImageDraw

from vpcore import UserError
from vpcore.errors import suggest
from vpcore.forecasting import Forecast, Writer
from vpcore.media import video
from vpcore_formats.drawing import picture

DEFAULT_FPS = 10
MIN_FPS = 1
"""Slower data, such as hourly fields, is played at the default rate."""
MAX_ROW_WIDTH = 4096
"""Pixels. Samples that do not fit in one row make a grid."""
MAX_SIDE = 8192
FUTURE_COLOUR = (255, 140, 0)


class Animation(Writer, ABC):
    """One head's steps, in time."""

    @attrs.frozen(kw_only=True)
    class Options:
        head: str | None = None
        """The head to show; by default the first that forecasts frames or poses."""
        context: bool = False
        """Play the context first. A bar along the bottom then marks the forecast's frames."""

    def head(self, forecast: Forecast) -> str:
        """The head that is shown."""
        heads = list(forecast.times)
        if self.options.head is None:
            return min(heads, key=lambda name: forecast.signals[name].kind not in ("image", "pose"))
        if self.options.head not in heads:
            remedy = suggest(self.options.head, heads)
            raise UserError(f"the forecast has no head {self.options.head!r}. {remedy}")
        return self.options.head

    def rate(self, forecast: Forecast) -> float:
        """Pictures a second."""
        fps = forecast.fps if forecast.fps and forecast.fps >= MIN_FPS else DEFAULT_FPS
        return fps / forecast.times[self.head(forecast)][0]

    def frames(self, forecast: Forecast) -> Iterator[np.ndarray]:
        """RGB frames, each drawn when it is asked for."""
        head = self.head(forecast)
        samples = forecast[head]
        if self.options.context:
            if head not in forecast.context:
                raise UserError(f"the clip has no context for {head!r}. Show another head.")
            for step in forecast.context[head]:
                yield _grid([picture(forecast, head, step)] * len(samples))
        for steps in samples.swapaxes(0, 1):
            tiles = [picture(forecast, head, step) for step in steps]
            yield _grid([_marked(tile) for tile in tiles] if self.options.context else tiles)


class Mp4(Animation):
    """An H.264 video of one head."""

    suffixes = (".mp4",)

    def write(self, forecast: Forecast, path: Path) -> None:
        video.write_mp4(path, self.frames(forecast), self.rate(forecast))


class Gif(Animation):
    """A looping GIF of one head."""

    suffixes = (".gif",)

    def write(self, forecast: Forecast, path: Path) -> None:
        first, *rest = map(Image.fromarray, self.frames(forecast))
        first.save(path, "GIF", append_images=rest, duration=1000 / self.rate(forecast), loop=0)


def _marked(tile: Image.Image) -> Image.Image:
    top = tile.height - max(1, tile.height // 64)
    ImageDraw.Draw(tile).rectangle((0, top, tile.width, tile.height), fill=FUTURE_COLOUR)
    return tile


def _grid(tiles: list[Image.Image]) -> np.ndarray:
    count, (width, height) = len(tiles), tiles[0].size
    columns = count
    if count * width > MAX_ROW_WIDTH:
        columns = min(count, math.ceil(math.sqrt(count * height / width)))
    size = (columns * width, math.ceil(count / columns) * height)
    if count > 1 and max(size) > MAX_SIDE:
        raise UserError(
            f"{count:,} samples make a video of {size[0]:,} by {size[1]:,} pixels, and the limit "
            f"is {MAX_SIDE:,} a side. Ask for fewer samples, or save them as arrays."
        )
    sheet = Image.new("RGB", size)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, columns)
        sheet.paste(tile, (column * width, row * height))
    return np.asarray(sheet)
