"""The LSTM predictor and latent models of SVG (Denton and Fergus, 2018)."""

from pathlib import Path

from vpcore import hookimpl


@hookimpl
def vpcore_predictors() -> dict[str, str]:
    """Over vectors."""
    return {
        "lstm": "vpcore_svg.model:LSTM",
    }


@hookimpl
def vpcore_latents() -> dict[str, str]:
    """With a learned or a fixed prior."""
    return {
        "lstm_gaussian": "vpcore_svg.model:LSTMGaussian",
    }


@hookimpl
def vpcore_presets() -> Path:
    """Its three forms, and two of them on Moving MNIST."""
    return Path(__file__).with_name("presets")


@hookimpl
def vpcore_replayable() -> bool:
    """These parts can train in a CUDA graph."""
    return True
