"""The deterministic and the stochastic transformer, for frames and for poses."""

from pathlib import Path

from vpcore import hookimpl


@hookimpl
def vpcore_predictors() -> dict[str, str]:
    """Both attend over joints as well when their input has a token for each."""
    return {
        "transformer": "vpcore_sttr.predictors:Transformer",
        "sttr": "vpcore_sttr.predictors:STTR",
    }


@hookimpl
def vpcore_latents() -> dict[str, str]:
    """STTR's causal prior and whole-clip posterior."""
    return {
        "sttr_gaussian": "vpcore_sttr.latent:STTRGaussian",
    }


@hookimpl
def vpcore_presets() -> Path:
    """The thesis's recipes, and every row of its tables."""
    return Path(__file__).with_name("presets")


@hookimpl
def vpcore_replayable() -> bool:
    """These parts can train in a CUDA graph."""
    return True
