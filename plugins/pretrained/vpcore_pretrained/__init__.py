"""Pretrained networks as parts of a graph. They need the extra `timm`."""

from vpcore import hookimpl


@hookimpl
def vpcore_encoders() -> dict[str, str]:
    """Any image model of timm's."""
    return {"timm": "vpcore_pretrained.encoder:TimmEncoder"}
