"""The stacked ConvLSTM and its latent model: the parts of MSPred."""

from pathlib import Path

from vpcore import hookimpl


@hookimpl
def vpcore_predictors() -> dict[str, str]:
    """One level of the hierarchy."""
    return {
        "convlstm": "vpcore_convlstm.model:ConvLSTM",
    }


@hookimpl
def vpcore_latents() -> dict[str, str]:
    """Its learned prior and posterior."""
    return {
        "convlstm_gaussian": "vpcore_convlstm.model:ConvLSTMGaussian",
    }


@hookimpl
def vpcore_presets() -> Path:
    """MSPred, its ablations and the quickstart."""
    return Path(__file__).with_name("presets")
