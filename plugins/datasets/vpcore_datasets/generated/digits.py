"""MNIST's images, from a folder or through torchvision's download."""

import gzip
import sys
import tempfile
import zlib
from contextlib import redirect_stdout, suppress
from http.client import HTTPException
from pathlib import Path

import numpy as np

from vpcore import UserError
from vpcore.recordings.cache import cache_folder

SIDE = 28
_HEADER_BYTES = 16


def read_digits(root: Path | None, part: str) -> np.ndarray:
    """`[digits, 28, 28]` of the part `"train"` or `"t10k"`, packed or unpacked."""
    name = f"{part}-images-idx3-ubyte"
    if root is None:
        root = cache_folder()
        with suppress(UserError):
            return _read(root, name)
        _download(root)  # it is not there, or an earlier download broke off
    return _read(root, name)


def _read(root: Path, name: str) -> np.ndarray:
    path = _find(root, name)
    if path is None:
        raise UserError(
            f"{root} has no {name} or {name}.gz, by itself or in MNIST/raw. "
            "Set data.path to the folder of MNIST's files, or leave it out to download them."
        )
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        count = int.from_bytes(data[4:8], "big")
        return np.frombuffer(data, np.uint8, offset=_HEADER_BYTES).reshape(count, SIDE, SIDE)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise UserError(f"{path} is damaged ({error}). Get MNIST again.") from None


def _find(root: Path, name: str) -> Path | None:
    folders = [root, root / "raw", root / "MNIST" / "raw"]
    names = [name, name.replace("-idx", ".idx"), f"{name}.gz"]
    return next((folder / n for folder in folders for n in names if (folder / n).is_file()), None)


def _download(root: Path) -> None:
    from torchvision.datasets import MNIST

    folder = root / "MNIST" / "raw"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Only whole files reach the cache.
        with tempfile.TemporaryDirectory(dir=root) as draft, redirect_stdout(sys.stderr):
            MNIST(draft, download=True)
            for path in Path(draft, "MNIST", "raw").glob("*-ubyte"):
                path.replace(folder / path.name)
    except (OSError, EOFError, RuntimeError, HTTPException):
        raise UserError(
            "MNIST could not be downloaded. "
            "Try again, or give its folder with --set data.path=FOLDER."
        ) from None
