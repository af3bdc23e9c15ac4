"""A forecast's steps as pictures."""

import numpy as np
from PIL import Image

from vpcore.forecasting import Forecast
from vpcore.media import pictures


def picture(forecast: Forecast, head: str, step: np.ndarray) -> Image.Image:
    """One step of a head, in the forecast's layout and units."""
    signal = forecast.signals[head]
    if signal.is_map:
        step = np.moveaxis(step, -1, 0)
    return pictures.draw(step / forecast.white if signal.is_picture else step, signal)
