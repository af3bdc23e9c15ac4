"""MSPred: its ConvLSTM level, its latent model, and its presets, of which the quickstart is one."""

from pathlib import Path

from vpcore import hookimpl


@hookimpl
def vpcore_predictors() -> dict[str, str]:
    """One level of the hierarchy."""
    return {
        "convlstm": "vpcore_mspred.model:ConvLSTM",
    }


@hookimpl
def vpcore_latents() -> dict[str, str]:
    """Its learned prior and posterior."""
    return {
        "convlstm_gaussian": "vpcore_mspred.model:ConvLSTMGaussian",
    }


@hookimpl
def vpcore_presets() -> Path:
    """MSPred, its ablations and the quickstart."""
    return Path(__file__).with_name("presets")


@hookimpl
def vpcore_replayable() -> bool:
    """These parts can train in a CUDA graph."""
    return True
