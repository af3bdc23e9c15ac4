"""Optimisers and callbacks."""

from vpcore import hookimpl


@hookimpl
def vpcore_optimizers() -> dict[str, str]:
    """For `train.optimizer`."""
    return {
        "adam": "vpcore_training.adam:Adam",
        "adamw": "vpcore_training.adam:AdamW",
        "muon": "vpcore_training.muon:Muon",
    }


@hookimpl
def vpcore_callbacks() -> dict[str, str]:
    """For `train.ema` and `train.tensorboard`."""
    return {
        "ema": "vpcore_training.ema:Ema",
        "tensorboard": "vpcore_training.tensorboard:TensorBoard",
    }


@hookimpl
def vpcore_replayable() -> bool:
    """These parts can train in a CUDA graph."""
    return True
