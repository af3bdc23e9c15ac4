"""One clip of a user's, brought to the form that a trained model expects."""

from collections import deque
from pathlib import Path

import numpy as np

from vpcore.errors import UserError, at
from vpcore.media import arrays, files, images, video
from vpcore.signals import Signal


def read_clip(path: Path, signal: Signal, layout: str | None, frames: int) -> np.ndarray:
    """At least the last `frames` steps of a video, image folder or array, as `[time, *shape]`."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    if path.suffix.lower() in files.ARRAYS:
        found = arrays.sequences_in(path)
        if len(found) > 1:
            raise UserError(f"{path} has several arrays, {list(found)}. Save the clip on its own.")
        with at(path):
            return arrange_clip(np.asarray(found.popitem()[1]), signal, layout)
    channels, size = signal.channels, signal.size
    if signal.kind != "image" or size is None or channels not in (1, 3):
        raise UserError(f"{path}: this model forecasts {signal}. Give it an array of that.")
    if path.is_dir():
        names = files.sequence(files.find(path, files.IMAGES, deep=False))[-frames:]
        steps = [images.fit(images.read_image(name), size, channels) for name in names]
    elif path.suffix.lower() in files.VIDEOS:
        steps = list(deque(video.decode(path, size, channels, signal.fps), maxlen=frames))
    else:
        kinds = ", ".join(sorted(files.VIDEOS | files.ARRAYS))
        raise UserError(f"{path} is no clip. Give a folder of images, or one of: {kinds}.")
    if not steps:
        raise UserError(f"{path} has no frames. Give a video, or a folder of numbered images.")
    if len({step.dtype for step in steps}) > 1:
        raise UserError(f"{path} mixes 8-bit and 16-bit images. Save them all alike.")
    return np.stack(steps).transpose(0, 3, 1, 2)


def arrange_clip(values: np.ndarray, signal: Signal, layout: str | None) -> np.ndarray:
    """An array in the run's layout without `N`, as `[time, *shape]`."""
    axes = "JD" if signal.kind == "pose" else "CHW"
    grey = axes == "CHW" and values.ndim == 3
    own = (layout or ("TJD" if axes == "JD" else "THWC")).replace("N", "")
    if "C" not in own and axes == "CHW" and values.ndim == 4:
        own += "C"  # as a forecast has it
    own = own.replace("C", "") if grey else own
    if values.ndim == len(own):
        clip = arrays.arranged(values, own, "T" + axes)
        if clip.shape[1:] == signal.shape:
            return clip
        if signal.is_picture and clip.shape[1:] == (1, *signal.shape[1:]):
            return np.broadcast_to(clip, (len(clip), *signal.shape))
    lengths = dict(zip(axes, map(str, signal.shape), strict=True))
    full = (layout or ("TJD" if axes == "JD" else "THWC")).replace("N", "")
    wanted = ", ".join(lengths.get(axis, "time") for axis in full)
    raise UserError(f"the clip has the shape {values.shape}, but the model takes ({wanted})")


def check_clip(values: np.ndarray, signal: Signal) -> np.ndarray:
    """A writable copy in a type that torch has, if the values can be what the signal says."""
    if values.dtype.kind not in "biuf":
        raise UserError(f"the clip must hold real numbers, not {values.dtype}")
    if signal.is_picture and values.dtype.kind == "u" and values.dtype.itemsize <= 2:
        return values.astype(values.dtype.newbyteorder("="))
    floats = values.astype(np.float32)
    floats[~np.isfinite(floats)] = np.nan
    if not signal.missing and np.isnan(floats).any():
        raise UserError(
            "the clip holds NaN or infinity, which this run has not learnt. Fill them in."
        )
    low, high = np.nanmin(floats, initial=0), np.nanmax(floats, initial=0)
    if signal.is_picture and (low < -0.01 or high > 1.01):
        raise UserError(
            f"the clip holds {values.dtype} values from {low:g} to {high:g}. "
            "Give pictures as uint8, as uint16, or as floats from 0 to 1."
        )
    _check_units(floats, signal)
    return floats


def _check_units(values: np.ndarray, signal: Signal) -> None:
    if signal.kind == "image" and signal.range and np.isfinite(values).any():
        low, high = signal.range
        if not low - signal.peak <= (typical := np.nanmedian(values)) <= high + signal.peak:
            raise UserError(
                f"the clip's values are around {typical:g}, but the model knows {low:g} to "
                f"{high:g}. Give it an array in the units that it was trained on."
            )
