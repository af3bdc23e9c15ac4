"""Motion capture: its files, and a model for it."""

from pathlib import Path

from vpcore import hookimpl


@hookimpl
def vpcore_readers() -> dict[str, str]:
    """By file format."""
    return {
        "bvh": "vpcore_motion.bvh:Bvh",
    }


@hookimpl
def vpcore_predictors() -> dict[str, str]:
    """For poses."""
    return {
        "mlp": "vpcore_motion.mlp:MLP",
    }


@hookimpl
def vpcore_presets() -> Path:
    """What `vpcore init` starts from for motion."""
    return Path(__file__).with_name("presets")
