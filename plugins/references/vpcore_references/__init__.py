"""Forecasts that need no training, which stand beside every score."""

from vpcore import hookimpl


@hookimpl
def vpcore_baselines() -> dict[str, str]:
    """Two for any data, one for what drifts, and two for what has a cycle."""
    return {
        "copy_last": "vpcore_references.persistence:CopyLast",
        "mean": "vpcore_references.averages:Mean",
        "advection": "vpcore_references.advection:Advection",
        "periodic": "vpcore_references.persistence:Periodic",
        "climatology": "vpcore_references.averages:Climatology",
    }
