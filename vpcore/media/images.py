"""Reading single images and masks through Pillow."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from vpcore.errors import UserError

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} cannot be read as an image: {error}. Mend or remove it.") from None


def read_image(path: Path) -> np.ndarray:
    """Upright `[height, width, 1 or 3]`, as uint8, or as uint16 if the file has 16 bits."""
    with _opened(path) as image:
        if image.mode in ("F", "I"):
            raise UserError(f"{path} has 32-bit values. Save such data as a .npy or HDF5 array.")
        if image.mode.startswith("RGB") and ";16" in str(getattr(image, "tile", "")):
            return _read_deep_colour(path)
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I;16"):
            return np.asarray(upright).astype(np.uint16)[..., None]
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
    return np.broadcast_to(planes.round().astype(pixels.dtype), (*size, channels))


def read_mask(path: Path, size: tuple[int, int]) -> np.ndarray:
    """The stored ids of a palette or grey mask, `[height, width]`, never blended."""
    with _opened(path) as image:
        ids = np.asarray(image.resize(size[::-1], Image.Resampling.NEAREST)).astype(np.int32)
    if ids.ndim == 3:
        if ids.shape[-1] >= 3 and np.ptp(ids[..., :3], axis=-1).any():
            raise UserError(
                f"{path} holds colours, not class ids. Save it as a palette or grey PNG."
            )
        ids = ids[..., 0]
    return ids
