"""Reading single images and masks through Pillow."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence

from vpcore.errors import UserError
from vpcore.media.orientation import Orientation

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (
        OSError,
        SyntaxError,
        EOFError,
        ValueError,
        TypeError,
        Image.DecompressionBombError,
    ) as error:
        raise UserError(f"{path} cannot be read as an image: {error}. Mend or remove it.") from None


def read_image(path: Path) -> np.ndarray:
    """Upright `[height, width, 1 or 3]`: uint8, or uint16 or float32 if the file has more bits."""
    with _opened(path) as image:
        return _pixels(image, path)


def _pages(image: Image.Image) -> list[int]:
    """The indices of a file's pages, without the smaller previews that a TIFF can have."""
    if image.format != "TIFF":
        return list(range(getattr(image, "n_frames", 1)))
    size = image.size
    return [page.tell() for page in ImageSequence.Iterator(image) if page.size == size]


def count_pages(path: Path) -> int:
    """How many pictures a file has."""
    with _opened(path) as image:
        return len(_pages(image))


def has_pages(path: Path) -> bool:
    """Whether a file has several pictures."""
    with _opened(path) as image:
        several = getattr(image, "is_animated", False)
        return several and (image.format != "TIFF" or len(_pages(image)) > 1)


def read_pages(path: Path, first: int = 0) -> Iterator[np.ndarray]:
    """A file's pictures from this one on, each as `read_image` gives it."""
    with _opened(path) as image:
        pages = _pages(image)
        _check_one_series(image, path)
        for page in pages[first:]:
            image.seek(page)
            yield _pixels(image, path)


def _check_one_series(image: Image.Image, path: Path) -> None:
    """ImageJ and OME interleave channels and depths with time, and say so on the first page."""
    image.seek(0)
    text = str(image.getexif().get(ExifTags.Base.ImageDescription, ""))
    axes = re.findall(r'\b(channels|slices|frames|Size[CZT])="?([0-9]+)', text)
    long = {name: count for name, count in axes if int(count) > 1}
    if image.mode.startswith("RGB"):
        long.pop("SizeC", None)
    if len(long) > 1:
        counts = ", ".join(f"{name}={count}" for name, count in long.items())
        raise UserError(
            f"{path} has more axes than time ({counts}). Save one channel and depth on its own, "
            "or save it as an array."
        )


def orientation(path: Path) -> Orientation:
    """How its EXIF tag turns a file's pixels."""
    with _opened(path) as image:
        return Orientation.of_exif(image.getexif().get(ExifTags.Base.Orientation, 1))


def _pixels(image: Image.Image, path: Path) -> np.ndarray:
    if image.mode.startswith("RGB") and ";16" in str(getattr(image, "tile", "")):
        if image.tell():
            raise UserError(f"{path} has pages of 16-bit colour. Save each as a file of its own.")
        return orientation(path).upright(_read_deep_colour(path))
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I;16"):
        return np.asarray(upright).astype(np.uint16)[..., None]
    if upright.mode in ("F", "I"):
        values = np.asarray(upright).astype(np.float32)[..., None]
        if not np.isfinite(values).all():
            raise UserError(f"{path} holds NaN or infinity. Save such data as an array or NetCDF.")
        return values
    mode = "L" if upright.mode in ("1", "L", "LA") else "RGB"
    return np.atleast_3d(np.asarray(upright.convert(mode)))


def _read_deep_colour(path: Path) -> np.ndarray:
    # Pillow would keep only 8 of the 16 bits.
    import av

    with path.open("rb") as file, av.open(file, mode="r") as container:
        return next(container.decode(video=0)).to_ndarray(format="rgb48le")


def fit(pixels: np.ndarray, size: tuple[int, int], channels: int) -> np.ndarray:
    """Bring an image to a size, and to 1 or 3 channels, keeping its type."""
    if pixels.shape == (*size, channels):
        return pixels
    planes = pixels.astype(np.float32)
    if channels == 1 and planes.shape[-1] == 3:
        planes = (planes @ _LUMA)[..., None]
    if planes.shape[:2] != size:
        shrinks = size[0] <= planes.shape[0] and size[1] <= planes.shape[1]
        method = Image.Resampling.BOX if shrinks else Image.Resampling.BILINEAR
        layers = [
            Image.fromarray(plane).resize(size[::-1], method) for plane in planes.transpose(2, 0, 1)
        ]
        planes = np.stack([np.asarray(layer) for layer in layers], axis=-1)
    planes = planes if pixels.dtype.kind == "f" else planes.round()
    return np.broadcast_to(planes.astype(pixels.dtype), (*size, channels))


def upright_size(path: Path) -> tuple[int, int]:
    """Height and width of an image."""
    with _opened(path) as image:
        width, height = ImageOps.exif_transpose(image).size
        return height, width


def read_mask(path: Path, size: tuple[int, int]) -> np.ndarray:
    """The stored ids of a palette or grey mask, upright `[height, width]`, never blended."""
    with _opened(path) as image:
        resized = ImageOps.exif_transpose(image).resize(size[::-1], Image.Resampling.NEAREST)
        ids = np.asarray(resized).astype(np.int32)
    if ids.ndim == 3:
        if ids.shape[-1] >= 3 and np.ptp(ids[..., :3], axis=-1).any():
            raise UserError(
                f"{path} holds colours, not class ids. Save it as a palette or grey PNG."
            )
        ids = ids[..., 0]
    return ids
