"""Using a trained model on new clips."""

from vpcore.forecasting.forecast import Forecast
from vpcore.forecasting.forecaster import Forecaster
from vpcore.forecasting.stream import Stream
from vpcore.forecasting.writers import Writer

__all__ = ["Forecast", "Forecaster", "Stream", "Writer"]
