"""Decoder stages: the pieces between a predictor and a head."""

from vpcore import hookimpl


@hookimpl
def vpcore_heads() -> dict[str, str]:
    """From maps, from a vector, and from patch tokens."""
    return {
        "dcgan_stage": "vpcore_decoders.stages:DcganStage",
        "vgg_stage": "vpcore_decoders.stages:VggStage",
        "vector_stage": "vpcore_decoders.stages:VectorStage",
        "token_stage": "vpcore_decoders.tokens:TokenStage",
    }


@hookimpl
def vpcore_replayable() -> bool:
    """These parts can train in a CUDA graph."""
    return True
