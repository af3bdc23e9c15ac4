"""Encoders that are trained from scratch."""

from vpcore import hookimpl


@hookimpl
def vpcore_encoders() -> dict[str, str]:
    """For frames and for poses."""
    return {
        "dcgan": "vpcore_encoders.dcgan:DcganEncoder",
        "vgg": "vpcore_encoders.vgg:VggEncoder",
        "linear": "vpcore_encoders.linear:LinearEncoder",
    }


@hookimpl
def vpcore_replayable() -> bool:
    """These parts can train in a CUDA graph."""
    return True
