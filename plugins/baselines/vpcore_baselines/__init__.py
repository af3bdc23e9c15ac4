"""The models that the field compares against."""

from pathlib import Path

from vpcore import hookimpl


@hookimpl
def vpcore_predictors() -> dict[str, str]:
    """Each works on frames, and brings its own encoder and decoder."""
    return {
        "copy_last": "vpcore_baselines.copy_last:CopyLast",
        "convlstm_forecaster": "vpcore_baselines.forecaster:ConvLSTMForecaster",
        "trajgru": "vpcore_baselines.trajgru:TrajGRU",
        "predrnnpp": "vpcore_baselines.predrnnpp:PredRNNpp",
        "phydnet": "vpcore_baselines.phydnet:PhyDNet",
        "simvp": "vpcore_baselines.simvp:SimVP",
    }


@hookimpl
def vpcore_presets() -> Path:
    """Each baseline on Moving MNIST."""
    return Path(__file__).with_name("presets")


@hookimpl
def vpcore_replayable() -> bool:
    """These parts can train in a CUDA graph."""
    return True
