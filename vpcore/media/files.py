"""Finding files as people keep them."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from vpcore.errors import UserError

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
        # A run that is kept beside the data has pictures of its own.
        if (real := os.path.realpath(folder)) in visited or {"run.json", "spec.toml"} <= set(names):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if deep and not _is_litter(name))
        paths = (Path(folder, name) for name in names if not _is_litter(name))
        found += (path for path in paths if path.suffix.lower() in suffixes)
    return sorted(found, key=natural)


def sequence(images: Sequence[Path]) -> list[Path]:
    """The numbered frames among one folder's images, without strays such as `cover.png`."""
    series = defaultdict(list)
    for path in images:
        if re.search(r"[0-9]", path.stem):
            series[re.sub(r"[0-9]+", "#", path.stem.casefold())].append(path)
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
