"""Using a trained model on new clips."""

from vpcore.forecasting.forecast import Forecast
from vpcore.forecasting.forecaster import Forecaster, Stream

__all__ = ["Forecast", "Forecaster", "Stream"]
