"""A forecast's steps as pictures."""

import math

import attrs
import numpy as np
from PIL import Image

from vpcore import UserError
from vpcore.forecasting import Forecast
from vpcore.media import pictures, poses
from vpcore.media.lead_times import lead_time
from vpcore.media.sheets import forecast_picture

MAX_ROW_WIDTH = 4096
"""Pixels. Samples that do not fit in one row make a grid."""
MAX_SIDE = 8192


def staged(forecast: Forecast) -> Forecast:
    """For pictures: poses are turned to show their stride, and skeletons get their trails.

    Cells outside the data's coverage, such as land in a sea's temperature, become missing.
    """
    arrays = {head: forecast.covered(head) for head in forecast}
    context = dict(forecast.context)
    for head, signal in forecast.signals.items():
        if head in arrays and signal.kind in poses.POSE_KINDS:
            past, futures = poses.staged(signal, context.get(head), list(arrays[head]))
            arrays[head] = np.stack(futures)
            if head in context:
                context[head] = past
    return attrs.evolve(forecast, arrays=arrays, context=context)


def picture(
    forecast: Forecast, head: str, samples: np.ndarray, time: int, *, legend: bool
) -> Image.Image:
    """One time of a head, `[samples, ...]` in the forecast's layout and units, side by side.

    With `legend`, quantities get a colour bar, the lead time and the samples' mean.
    """
    signal = forecast.signals[head]
    if signal.is_map:
        samples = np.moveaxis(samples, -1, 1)
    if signal.is_picture:
        samples = samples / forecast.white
    if legend and any(panel.scale for panel in pictures.panels(signal)):
        image = forecast_picture(samples, signal, head, lead_time(time, forecast.fps))
    else:
        image = _grid([pictures.render(sample, signal) for sample in samples])
    if len(samples) > 1 and max(image.size) > MAX_SIDE:
        raise UserError(
            f"{len(samples):,} samples make a picture of {image.width:,} by {image.height:,} "
            f"pixels, and the limit is {MAX_SIDE:,} a side. Ask for fewer, or save them as arrays."
        )
    return image


def _grid(tiles: list[Image.Image]) -> Image.Image:
    count, (width, height) = len(tiles), tiles[0].size
    columns = count
    if count * width > MAX_ROW_WIDTH:
        columns = min(count, math.ceil(math.sqrt(count * height / width)))
    grid = Image.new("RGB", (columns * width, math.ceil(count / columns) * height))
    for index, tile in enumerate(tiles):
        row, column = divmod(index, columns)
        grid.paste(tile, (column * width, row * height))
    return grid
