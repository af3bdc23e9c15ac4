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


@hookimpl
def vpcore_elsewhere() -> dict[str, str]:
    """What the manual shows and this distribution lacks, so that a message can name its package."""
    names = ["*sttr*", "*transformer*", "det-lstm-*", "svg-lp-[ds]mmnist", "svg-lp-kth"]
    return dict.fromkeys(names, "vpcore-plugin-sttr")


@hookimpl
def vpcore_replayable() -> bool:
    """These parts can train in a CUDA graph."""
    return True
