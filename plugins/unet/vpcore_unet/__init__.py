"""A deterministic U-Net that moves the last frame."""

from pathlib import Path

from vpcore import hookimpl


@hookimpl
def vpcore_predictors() -> dict[str, str]:
    """For frames."""
    return {
        "unet": "vpcore_unet.unet:UNet",
    }


@hookimpl
def vpcore_presets() -> Path:
    """`video-unet`, and heads that label forecast frames."""
    return Path(__file__).with_name("presets")


@hookimpl
def vpcore_replayable() -> bool:
    """These parts can train in a CUDA graph."""
    return True
