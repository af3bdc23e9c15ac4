"""Users' files as arrays: videos, image folders and array files."""

from vpcore.media.clips import arrange_clip, check_clip, read_clip

__all__ = ["arrange_clip", "check_clip", "read_clip"]
