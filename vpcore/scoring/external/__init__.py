"""Scoring forecasts that another program has made."""

from vpcore.scoring.external.job import score_forecasts

__all__ = ["score_forecasts"]
