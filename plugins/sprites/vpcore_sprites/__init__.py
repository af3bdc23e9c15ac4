"""A model for rigid things that move over a still background."""

from pathlib import Path

from vpcore import hookimpl


@hookimpl
def vpcore_predictors() -> dict[str, str]:
    """For frames."""
    return {
        "sprites": "vpcore_sprites.sprites:Sprites",
    }


@hookimpl
def vpcore_presets() -> Path:
    """It on Moving MNIST."""
    return Path(__file__).with_name("presets")


@hookimpl
def vpcore_replayable() -> bool:
    """These parts can train in a CUDA graph."""
    return True
