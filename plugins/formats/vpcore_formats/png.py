"""Forecasts as folders of pictures."""

from pathlib import Path

import attrs
import numpy as np
from PIL import Image

from vpcore.forecasting import Forecast, Writer
from vpcore_formats.drawing import picture, staged

SIXTEEN_BITS = (0, 65535)


class PngSeries(Writer):
    """A folder with a PNG for each head, sample and step, numbered by frames ahead.

    A model of 16-bit grey images gives such images.
    """

    suffixes = ("",)

    @attrs.frozen(kw_only=True)
    class Options:
        legend: bool = False
        """Give quantities a colour bar and the lead time. Otherwise a cell is a pixel."""

    options: Options

    def write(self, forecast: Forecast, path: Path) -> None:
        path.mkdir()
        forecast = staged(forecast)
        for head, times in forecast.times.items():
            if forecast.signals[head].kind == "path":
                continue  # the skeleton's pictures show it
            digits = max(4, len(str(times[-1])))
            for sample, steps in enumerate(forecast[head], 1):
                label = f"{head}_sample{sample}" if len(forecast[head]) > 1 else head
                for time, step in zip(times, steps, strict=True):
                    image = self._picture(forecast, head, step, time)
                    image.save(path / f"{label}_{time:0{digits}}.png")

    def _picture(self, forecast: Forecast, head: str, step: np.ndarray, time: int) -> Image.Image:
        limits = [(x.floor, x.ceiling) for x in forecast.signals[head].variables]
        if limits == [SIXTEEN_BITS] and step.ndim == 3 and not self.options.legend:
            counts = np.nan_to_num(step[..., 0]).round().clip(*SIXTEEN_BITS)
            return Image.fromarray(counts.astype(np.uint16))
        return picture(forecast, head, step[None], time, legend=self.options.legend)
