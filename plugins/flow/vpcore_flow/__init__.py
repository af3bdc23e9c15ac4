"""Flow matching: a predictor that trains in one pass, and samples in a few."""

from pathlib import Path

from vpcore import hookimpl


@hookimpl
def vpcore_predictors() -> dict[str, str]:
    """For frames, or for any maps."""
    return {"flow_matching": "vpcore_flow.predictor:FlowMatching"}


@hookimpl
def vpcore_presets() -> Path:
    """The model, and it on turning shapes."""
    return Path(__file__).with_name("presets")


@hookimpl
def vpcore_replayable() -> bool:
    """These parts can train in a CUDA graph."""
    return True
