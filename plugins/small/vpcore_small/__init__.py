"""Models that do well on a user's own data within minutes on a CPU."""

from pathlib import Path

from vpcore import hookimpl


@hookimpl
def vpcore_predictors() -> dict[str, str]:
    """For frames and for poses."""
    return {
        "unet": "vpcore_small.unet:UNet",
        "sprites": "vpcore_small.sprites:Sprites",
        "mlp": "vpcore_small.mlp:MLP",
    }


@hookimpl
def vpcore_presets() -> Path:
    """What `vpcore init` starts from."""
    return Path(__file__).with_name("presets")
