"""Encoders, and the decoder stages that mirror them."""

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
def vpcore_heads() -> dict[str, str]:
    """Decoder stages."""
    return {
        "dcgan_stage": "vpcore_encoders.dcgan:DcganStage",
        "vgg_stage": "vpcore_encoders.vgg:VggStage",
        "vector_stage": "vpcore_encoders.pyramid:VectorStage",
    }
