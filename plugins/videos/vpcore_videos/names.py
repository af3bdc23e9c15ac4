"""Tell from paths which files are labels, and which clip and frame they belong to."""

import re
from pathlib import PurePath

MASK_WORDS = "masks?|annotations?|labels?|segmentations?|segs?|gt"
_FRAME_WORDS = "jpegimages|images?|imgs?|frames?|rgb|videos?|clips?"
_ROLES = f"{MASK_WORDS}|{_FRAME_WORDS}|keypoints|openpose|poses?|json"


def has_role(relative: PurePath, words: str) -> bool:
    """Whether a folder is called `masks` or `NAME_masks`, say, or the file `NAME_mask.png`."""
    parts = [*relative.parent.parts, relative.stem]
    return any(re.fullmatch(rf"(.*[_ .-])?({words})", part, re.IGNORECASE) for part in parts)


def clip_key(relative: PurePath) -> tuple[str, ...]:
    """A clip's path without the words that only say what kind of file lies there."""
    parts = (re.sub(rf"(^|[_ .-])({_ROLES})$", "", part.casefold()) for part in relative.parts)
    return tuple(filter(None, parts))
