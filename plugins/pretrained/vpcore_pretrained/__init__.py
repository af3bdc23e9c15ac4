"""Pretrained networks as parts of a graph. They need the extra `timm`."""

from vpcore import hookimpl


@hookimpl
def vpcore_encoders() -> dict[str, str]:
    """Any image model of timm's."""
    return {"timm": "vpcore_pretrained.encoder:TimmEncoder"}


@hookimpl
def vpcore_heads() -> dict[str, str]:
    """The way back from patch tokens."""
    return {"token_stage": "vpcore_pretrained.tokens:TokenStage"}
