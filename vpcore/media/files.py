"""Finding files as people keep them."""

import os
import re
from collections.abc import Collection
from pathlib import Path

VIDEOS = frozenset({".mp4", ".m4v", ".avi", ".mov", ".mkv", ".webm", ".gif", ".mpg", ".mpeg"})
IMAGES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"})
ARRAYS = frozenset({".npy", ".npz", ".h5", ".hdf5"})


def natural(path: Path | str) -> list[str | int]:
    """A sort key under which `frame10` comes after `frame9`."""
    parts = re.split(r"([0-9]+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def find(root: Path, suffixes: Collection[str], *, deep: bool = True) -> list[Path]:
    """The files of these types at or below `root`, in natural order, without hidden ones."""
    if root.is_file():
        return [root] if root.suffix.lower() in suffixes else []
    found: list[Path] = []
    visited = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if deep and not _is_litter(name))
        paths = (Path(folder, name) for name in names if not _is_litter(name))
        found += (path for path in paths if path.suffix.lower() in suffixes)
    return sorted(found, key=natural)
