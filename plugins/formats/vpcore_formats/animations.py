"""Forecasts as videos, with the samples side by side."""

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
from vpcore_formats.drawing import picture, staged

DEFAULT_FPS = 10
MIN_FPS = 1
"""Slower data, such as hourly fields, is played at the default rate."""
FUTURE_COLOUR = (255, 140, 0)


class Animation(Writer, ABC):
    """One head's steps, in time."""

    @attrs.frozen(kw_only=True)
    class Options:
        head: str | None = None
        """The head to show; by default the first that forecasts frames, a skeleton or poses."""
        context: bool = False
        """Play the context first. A bar along the bottom then marks the forecast's frames."""
        legend: bool = True
        """Give quantities a colour bar, the lead time and the samples' mean."""

    options: Options

    def head(self, forecast: Forecast) -> str:
        """The head that is shown."""
        heads = list(forecast.times)
        if self.options.head is None:
            ranks = {"image": 0, "skeleton": 0, "pose": 1}
            return min(heads, key=lambda name: ranks.get(forecast.signals[name].kind, 2))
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
        head, forecast = self.head(forecast), staged(forecast)
        samples, times, legend = forecast[head], forecast.times[head], self.options.legend
        if self.options.context:
            if head not in forecast.context:
                raise UserError(f"the clip has no context for {head!r}. Show another head.")
            context = forecast.context[head]
            for index, step in enumerate(context, 1 - len(context)):
                copies = np.broadcast_to(step, (len(samples), *step.shape))
                yield np.asarray(picture(forecast, head, copies, index * times[0], legend=legend))
        for index, time in enumerate(times):
            image = picture(forecast, head, samples[:, index], time, legend=legend)
            yield np.asarray(_marked(image) if self.options.context else image)


class Mp4(Animation):
    """An H.264 video of one head."""

    suffixes = (".mp4",)

    def write(self, forecast: Forecast, path: Path) -> None:
        video.write_mp4(path, self.frames(forecast), self.rate(forecast))


class Gif(Animation):
    """A looping GIF of one head."""

    suffixes = (".gif",)

    def write(self, forecast: Forecast, path: Path) -> None:
        video.write_gif(path, self.frames(forecast), self.rate(forecast))


def _marked(image: Image.Image) -> Image.Image:
    top = image.height - max(1, image.height // 64)
    ImageDraw.Draw(image).rectangle((0, top, image.width, image.height), fill=FUTURE_COLOUR)
    return image
