"""Forecasting what actions lead to: a model, and a generated world to try it in."""

from pathlib import Path

from vpcore import hookimpl


@hookimpl
def vpcore_datasets() -> dict[str, str]:
    """A pusher and a puck."""
    return {"pushing": "vpcore_actions.pushing:Pushing"}


@hookimpl
def vpcore_predictors() -> dict[str, str]:
    """For frames, with any conditions."""
    return {"dynamics": "vpcore_actions.dynamics:Dynamics"}


@hookimpl
def vpcore_presets() -> Path:
    """The model on the pushing data."""
    return Path(__file__).with_name("presets")


@hookimpl
def vpcore_replayable() -> bool:
    """These parts can train in a CUDA graph."""
    return True
