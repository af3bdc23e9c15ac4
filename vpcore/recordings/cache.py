"""Decoded data, kept outside the data folder and found again by its sources' size and time."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import platformdirs

from vpcore.atomic import replacing
from vpcore.media.cancelling import cancellable

VERSION = 3
"""Part of every key. Raise it when a reader starts to give other values."""


def cache_folder() -> Path:
    """`VPCORE_CACHE`, or the user's cache folder."""
    return Path(os.environ.get("VPCORE_CACHE") or platformdirs.user_cache_dir("vpcore"))


def entry(sources: Iterable[Path], *how: object) -> Path:
    """Where the result of reading these files in this way is kept."""
    digest = hashlib.sha256(repr((VERSION, how)).encode())
    for source in sources:
        stat = source.stat()
        identity = (str(source.absolute()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        digest.update(repr(identity).encode())
    return cache_folder() / "decoded" / digest.hexdigest()[:32]


def remembered(path: Path, compute: Callable[[], Any]) -> Any:
    """A small JSON value, computed once."""
    if not path.exists():
        value = json.dumps(compute())
        with replacing(path) as draft:
            draft.write_text(value)
    return json.loads(path.read_text())


@attrs.frozen
class Mapped:
    """An array in a file, mapped only while it is read: neither memory nor open files pile up."""

    path: Path
    dtype: np.dtype
    shape: tuple[int, ...]
    offset: int = 0
    order: Any = "C"

    def __getitem__(self, index: Any) -> np.ndarray:
        name = str(self.path)  # NumPy would resolve a Path at each read
        return np.memmap(name, self.dtype, "r", self.offset, self.shape, self.order)[index]


def stored(
    path: Path, steps: Callable[[], Iterable[np.ndarray]], dtype: Any, shape: tuple[int, ...]
) -> Mapped:
    """`[1, time, *shape]`, written one step at a time unless it is there already."""
    if not path.exists():
        with replacing(path) as draft, draft.open("wb") as file:
            file.writelines(np.asarray(step, dtype).tobytes() for step in cancellable(steps()))
    count = path.stat().st_size // (np.dtype(dtype).itemsize * int(np.prod(shape)))
    return Mapped(path, np.dtype(dtype), (1, count, *shape))
