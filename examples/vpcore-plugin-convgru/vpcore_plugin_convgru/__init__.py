"""A ConvGRU predictor for vpcore."""

from pathlib import Path

from vpcore import hookimpl


@hookimpl
def vpcore_predictors() -> dict[str, str]:
    """The name that specs `use`, and where the class is."""
    return {"convgru": "vpcore_plugin_convgru.predictor:ConvGRU"}


@hookimpl
def vpcore_presets() -> Path:
    """A folder of specs."""
    return Path(__file__).with_name("presets")
