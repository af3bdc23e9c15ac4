"""Forecasts as folders of pictures."""

from pathlib import Path

import attrs

from vpcore.forecasting import Forecast, Writer
from vpcore_formats.drawing import picture


class PngSeries(Writer):
    """A folder with a PNG for each head, sample and step, numbered by frames ahead."""

    suffixes = ("",)

    @attrs.frozen(kw_only=True)
    class Options:
        legend: bool = False
        """Give quantities a colour bar and the lead time. Otherwise a cell is a pixel."""

    def write(self, forecast: Forecast, path: Path) -> None:
        path.mkdir()
        for head, times in forecast.times.items():
            digits = max(4, len(str(times[-1])))
            for sample, steps in enumerate(forecast[head], 1):
                label = f"{head}_sample{sample}" if len(forecast[head]) > 1 else head
                for time, step in zip(times, steps, strict=True):
                    image = picture(forecast, head, step[None], time, legend=self.options.legend)
                    image.save(path / f"{label}_{time:0{digits}}.png")
