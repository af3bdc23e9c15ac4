"""Learnt ensembles for videos and fields."""

from pathlib import Path

from vpcore import hookimpl


@hookimpl
def vpcore_predictors() -> dict[str, str]:
    """For fields and for pictures."""
    return {
        "advection_ensemble": "vpcore_ensemble.field:AdvectionEnsemble",
        "layer_ensemble": "vpcore_ensemble.video:LayerEnsemble",
    }


@hookimpl
def vpcore_metrics() -> dict[str, str]:
    """Scores of samples that see structure, to train on."""
    return {
        "crps_multiscale": "vpcore_ensemble.scores:MultiscaleCrps",
        "frame_energy": "vpcore_ensemble.scores:FrameEnergy",
    }


@hookimpl
def vpcore_callbacks() -> dict[str, str]:
    """`train.augment_fields`."""
    return {"augment_fields": "vpcore_ensemble.augment:AugmentFields"}


@hookimpl
def vpcore_presets() -> Path:
    """What `vpcore init` starts from."""
    return Path(__file__).with_name("presets")


@hookimpl
def vpcore_replayable() -> bool:
    """These parts can train in a CUDA graph."""
    return True
