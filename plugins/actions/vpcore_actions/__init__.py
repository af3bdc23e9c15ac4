"""Forecasting what actions lead to."""
