"""Forecasts that need no training, which stand beside every score."""
