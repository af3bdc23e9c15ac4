"""Users' arrays and gridded data."""

from vpcore import hookimpl


@hookimpl
def vpcore_readers() -> dict[str, str]:
    """By file format."""
    return {
        "arrays": "vpcore_fields.arrays:Arrays",
    }
