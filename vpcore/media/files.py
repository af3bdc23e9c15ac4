"""Finding data files in a folder tree, and the numbered frames among a folder's images."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from vpcore.errors import UserError
from vpcore.media.times import series_of

VIDEOS = frozenset({".mp4", ".m4v", ".avi", ".mov", ".mkv", ".webm", ".gif", ".mpg", ".mpeg"})
IMAGES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"})
PAGED = frozenset({".tif", ".tiff", ".webp", ".gif"})
"""A file of these types is one picture, or a whole clip."""
ARRAYS = frozenset({".npy", ".npz", ".h5", ".hdf5"})
_SYSTEM_FOLDERS = ("__MACOSX", "lost+found", "System Volume Information", "$RECYCLE.BIN", "@eaDir")


def natural(path: Path | str) -> list[str | int]:
    """A sort key under which `frame10` comes after `frame9`."""
    parts = re.split(r"([0-9]+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def _unreadable(error: OSError) -> None:
    raise UserError(
        f"{error.filename} cannot be read: {error.strerror}. Mend its permissions, or move it away."
    )


def find(
    root: Path, suffixes: Collection[str], *, deep: bool = True, strict: bool = True
) -> list[Path]:
    """The files of these types at or below `root`, in natural order, without hidden ones.

    With `strict`, a folder that cannot be read and a link to nothing are errors.
    """
    if not root.is_dir():
        return [root] if root.is_file() and root.suffix.lower() in suffixes else []
    found: list[Path] = []
    visited = set()
    walk = os.walk(root, onerror=_unreadable if strict else None, followlinks=True)
    for folder, folders, names in walk:
        # Skip a folder that a link has already led to, and a run, whose pictures are not data.
        real = os.path.realpath(folder)
        if real in visited or {"run.json", "spec.toml"} <= set(names):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if deep and not _is_hidden(name))
        for path in (Path(folder, name) for name in names if not _is_hidden(name)):
            wanted = path.suffix.lower() in suffixes
            if strict and (wanted or (deep and not path.suffix)):  # the latter may be a folder
                _check_exists(path)
            if wanted:
                found.append(path)
    return sorted(found, key=natural)


def _check_exists(path: Path) -> None:
    try:
        path.stat()
    except OSError as error:
        if isinstance(error, FileNotFoundError) and path.is_symlink():
            raise UserError(
                f"{path} is a link to {path.readlink()}, which is not there. Mend or remove it."
            ) from None
        _unreadable(error)


def sequence(images: Sequence[Path]) -> list[Path]:
    """The numbered frames among one folder's images, without strays such as `cover.png`."""
    series = defaultdict(list)
    for path in images:
        if pattern := series_of(path):
            series[pattern].append(path)
    longest, *others = sorted(series.values(), key=len, reverse=True) or [[]]
    if others and len(others[0]) > 1:
        raise UserError(
            f"{longest[0].parent} has several series of images, such as {longest[0].name} and "
            f"{others[0][0].name}. Give each clip a folder of its own."
        )
    if others and len(longest) == 1:
        return []
    return longest


def frame_number(path: Path) -> int | None:
    """The last number in a file's name."""
    numbers = re.findall(r"[0-9]+", path.stem)
    return int(numbers[-1]) if numbers else None
