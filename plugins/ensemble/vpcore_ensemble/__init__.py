"""Learnt ensembles for videos and fields."""

from pathlib import Path

from vpcore import hookimpl


@hookimpl
def vpcore_presets() -> Path:
    """What `vpcore init` starts from."""
    return Path(__file__).with_name("presets")
