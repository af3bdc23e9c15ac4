"""Forecasts as folders of pictures."""

from pathlib import Path

from vpcore.forecasting import Forecast, Writer
from vpcore_formats.drawing import picture


class PngSeries(Writer):
    """A folder with a PNG for each head, sample and step, numbered by frames ahead."""

    suffixes = ("",)

    def write(self, forecast: Forecast, path: Path) -> None:
        path.mkdir()
        for head, times in forecast.times.items():
            digits = max(4, len(str(times[-1])))
            for sample, steps in enumerate(forecast[head], 1):
                label = f"{head}_sample{sample}" if len(forecast[head]) > 1 else head
                for time, step in zip(times, steps, strict=True):
                    picture(forecast, head, step).save(path / f"{label}_{time:0{digits}}.png")
