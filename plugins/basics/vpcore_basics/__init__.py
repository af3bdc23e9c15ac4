"""Small parts for any graph: plain noise, and a loss between two wires."""

from vpcore import hookimpl


@hookimpl
def vpcore_latents() -> dict[str, str]:
    """A prior alone."""
    return {"normal": "vpcore_basics.normal:Normal"}


@hookimpl
def vpcore_losses() -> dict[str, str]:
    """On features."""
    return {"feature_mse": "vpcore_basics.feature_mse:FeatureMse"}
