"""Python objects as data.

An object is copied into the cache, in a folder named after its content, and is then read as a
user's file is. So it gets the same splits and checks, and any process can open it.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sized
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from torch.utils.data import Dataset, IterableDataset

from vpcore.atomic import writing
from vpcore.discovery import Plugins
from vpcore.errors import UserError, at
from vpcore.media.clips import as_array
from vpcore.recordings.cache import cache_folder
from vpcore.recordings.splitting import SPLITS

FOLDER = "python-objects"


def data_path(data: Any, plugins: Plugins) -> Path:
    """The value for `data.path`."""
    if isinstance(data, str | os.PathLike):
        return Path(data).expanduser().resolve()
    root = cache_folder().resolve() / FOLDER
    with at("data="), writing(root):
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root, prefix=".") as temporary:
            draft = Path(temporary, "data")
            draft.mkdir()
            inner = _save(data, draft, plugins).relative_to(draft)
            folder = root / _digest(draft)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.is_dir():
                    raise
                # This object was given before. Its copy may have lost a file since.
                if _digest(folder) != folder.name:
                    shutil.copytree(draft, folder, dirs_exist_ok=True)
    return folder / inner


def is_copy(path: Path) -> bool:
    """Whether a `data.path` is the copy of an object."""
    return FOLDER in path.parts


def layout_of_clips(path: Path) -> str | None:
    """`data.layout` for the copy of a `Dataset`, where only the place of the channels is open."""
    files = path.rglob("clips-of-*.npy") if is_copy(path) else iter(())
    if (file := next(files, None)) is None:
        return None
    match np.load(file, mmap_mode="r").shape[2:]:
        case (_, last):
            return "NTJD" if last in (2, 3) else "NTHW"
        case (first, _, last):
            return "NTHWC" if last <= 4 < first else "NTCHW"
    return None


def _save(data: Any, folder: Path, plugins: Plugins) -> Path:
    if isinstance(data, dict) and data and data.keys() <= set(SPLITS):
        for split, part in data.items():
            (folder / split).mkdir()
            _save(part, folder / split, plugins)
        return folder
    if _is_clips(data):
        _save_clips(data, folder)
        return folder
    for entry in plugins.entries("dataset"):
        try:
            save = getattr(plugins.class_of(entry), "save_data", None)
        except UserError:
            continue  # a broken plugin breaks nothing else
        if save and (path := save(data, folder)):
            return path
    raise UserError(
        f"got {type(data).__name__}. Give a path, an array, an xarray object or a torch Dataset."
    )


def _is_clips(data: Any) -> bool:
    return isinstance(data, Dataset | list | tuple)


def _save_clips(data: Any, folder: Path) -> None:
    """One `.npy` file for each length of clip, written a clip at a time."""
    files: dict[tuple[int, ...], BinaryIO] = {}
    counts: dict[tuple[int, ...], int] = {}
    first = None
    with ExitStack() as stack:
        for index, clip in enumerate(_clips(data)):
            first = clip if first is None else first
            if (clip.shape[1:], clip.dtype) != (first.shape[1:], first.dtype):
                raise UserError(
                    f"clip {index} is {clip.dtype} {clip.shape}, and the first {first.dtype} "
                    f"{first.shape}. Clips may differ only in their first axis, which is time."
                )
            if clip.shape not in files:
                path = folder / f"clips-of-{len(clip)}.npy"
                files[clip.shape] = stack.enter_context(path.open("wb"))
                _write_header(files[clip.shape], clip.dtype, (0, *clip.shape))
            files[clip.shape].write(clip.tobytes())
            counts[clip.shape] = counts.get(clip.shape, 0) + 1
        if first is None:
            raise UserError("it has no clips")
        for shape, file in files.items():
            # NumPy pads a header so that the first axis can grow in place.
            file.seek(0)
            _write_header(file, first.dtype, (counts[shape], *shape))


def _write_header(file: BinaryIO, dtype: np.dtype, shape: tuple[int, ...]) -> None:
    header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(file, header)


def _clips(data: Any) -> Iterator[np.ndarray]:
    if isinstance(data, IterableDataset):
        return map(_clip, data)
    if not isinstance(data, Sized):
        raise UserError(f"{type(data).__name__} has no length. Give it a __len__.")
    return (_clip(data[index]) for index in range(len(data)))  # type: ignore[index]


def _clip(item: Any) -> np.ndarray:
    """An item is a clip, or holds one beside its labels, or holds a context and its future."""
    parts = item.values() if isinstance(item, Mapping) else item
    if not isinstance(item, Mapping | tuple | list):
        parts = [item]
    found = [as_array(part) for part in parts if getattr(part, "ndim", 0) >= 3]
    is_pair = len(found) == 2 and isinstance(item, tuple | list)
    if is_pair and found[0].shape[1:] == found[1].shape[1:]:
        return np.concatenate(found)
    if len(found) != 1:
        raise UserError(
            f"an item holds {len(found)} arrays of three or more axes. Each must be one clip with "
            "time first, or a pair of a context and its future."
        )
    return found[0]


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        with path.open("rb") as file:
            digest.update(os.fsencode(path.relative_to(folder)))
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:24]
