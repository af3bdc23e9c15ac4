"""Which files below a path are clips."""

from collections import defaultdict
from pathlib import Path

from vpcore import UserError
from vpcore.errors import some
from vpcore.media import files
from vpcore.media.footage import Footage, is_frame
from vpcore.recordings.reader import OTHER_DATA
from vpcore_videos.names import MASK_WORDS, has_role


def find_footage(
    root: Path, time_format: str | None, *, labels: bool, gaps: bool, format_1: bool
) -> list[Footage]:
    """Every clip at or below a path. Masks are not footage, nor is a lone picture.

    Format 1 went by suffixes and by the natural order of names, and its splits count in that.
    """
    found, folders = [], defaultdict(list)
    for path in files.find(root, files.IMAGES | files.VIDEOS):
        is_image = path.suffix.lower() in files.IMAGES
        if is_image and labels and has_role(path.relative_to(root), MASK_WORDS):
            continue
        is_single_frame = is_image if format_1 else is_frame(path)
        if is_single_frame:
            folders[path.parent].append(path)
        else:
            found.append(Footage(path))
    for folder, paths in folders.items():
        frames = files.sequence(paths)
        if frames and format_1:
            found.append(Footage(folder, tuple(frames)))
        elif len(frames) > 1:
            found.append(Footage.series(frames, time_format, gaps=gaps))
    if found:
        return sorted(found, key=lambda clip: files.natural(clip.path))
    if stills := [path for paths in folders.values() for path in paths]:
        raise UserError(
            f"{root} has no clip, only single images: {some((path.name for path in stills), 3)}. "
            "Give a video, or a folder of images whose names have numbers or dates."
        )
    kinds = some(sorted(files.VIDEOS | files.IMAGES), 20)
    raise UserError(f"{root} has no videos or images ({kinds}). {OTHER_DATA}")
