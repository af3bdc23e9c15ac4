"""The files that a forecast can be saved as."""

from vpcore import hookimpl


@hookimpl
def vpcore_writers() -> dict[str, str]:
    """Arrays, animations and pictures."""
    return {
        "npz": "vpcore_formats.npz:Npz",
        "mp4": "vpcore_formats.animations:Mp4",
        "gif": "vpcore_formats.animations:Gif",
        "png": "vpcore_formats.png:PngSeries",
    }
