"""One clip of a user's, brought to the form that a trained model expects."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vpcore.errors import UserError, at
from vpcore.media import arrays, files, footage
from vpcore.signals import Signal, Variable

MAX_SPANS_OUTSIDE = 3
"""Values that typically lie this many times their range outside it are taken for other units."""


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
    if not footage.is_footage(path):
        kinds = ", ".join(sorted(files.VIDEOS | files.ARRAYS))
        raise UserError(f"{path} is no clip. Give a folder of images, or one of: {kinds}.")
    return footage.read_end(footage.footage_at(path), signal, frames)[0]


def as_array(values: Any) -> np.ndarray:
    """An array, a tensor or nested lists as a plain array. Masked values become NaN."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if str(values.dtype) == "torch.bfloat16" else values
    if np.ma.is_masked(values):
        return values.astype(np.result_type(values.dtype, np.float32)).filled(np.nan)
    try:
        return np.asarray(values)
    except (ValueError, TypeError) as error:
        raise UserError(f"expected an array of numbers: {error}") from None


def clip_layout(shape: Sequence[int], signal: Signal, layout: str | None, parts: int = 1) -> str:
    """The axes of a clip: the run's without `N`, with or without `C`. A grid can have any size.

    With several `parts`, this array holds only some of the channels.
    """
    axes = "JD" if signal.kind in ("pose", "skeleton") else "CHW"
    full = (layout or ("TJD" if axes == "JD" else "THWC")).replace("N", "")
    own = full
    if axes == "CHW" and len(shape) == 3:
        own = full.replace("C", "")
    elif axes == "CHW" and "C" not in full:
        own = full + "C"  # as a forecast has it
    given, wanted = dict(zip(own, shape, strict=False)), dict(zip(axes, signal.shape, strict=True))
    channels = given.get("C", 1)
    if axes == "JD":
        fits = all(given.get(axis) == wanted[axis] for axis in axes)
    else:
        fits = channels == signal.channels or parts > 1 or (signal.is_picture and channels == 1)
    if fits and len(shape) == len(own):
        return own
    described = ", ".join(str(wanted.get(axis, "time")) for axis in full)
    raise UserError(f"the clip has the shape {tuple(shape)}, but the model takes ({described})")


def arrange_clip(values: Any, signal: Signal, layout: str | None) -> np.ndarray:
    """An array in the run's layout without `N`, as `[time, *shape]`; a grid at its own size."""
    values = as_array(values)
    wanted = "TJD" if signal.kind in ("pose", "skeleton") else "TCHW"
    clip = arrays.arranged(values, clip_layout(values.shape, signal, layout), wanted)
    return np.broadcast_to(clip, (len(clip), signal.channels, *clip.shape[2:]))


def check_clip(values: np.ndarray, signal: Signal) -> np.ndarray:
    """A writable copy in a type that torch has, if the values can be what the signal says."""
    values = as_array(values)
    if values.dtype.kind not in "biuf":
        raise UserError(f"the clip must hold real numbers, not {values.dtype}")
    if signal.is_picture and values.dtype.kind == "u" and values.dtype.itemsize <= 2:
        return values.astype(values.dtype.newbyteorder("="))
    with np.errstate(over="ignore"):
        floats = values.astype(np.float64 if signal.needs_float64 else np.float32)
    floats[~np.isfinite(floats)] = np.nan
    if not signal.missing and np.isnan(floats).any():
        raise UserError(
            "the clip holds missing values, NaN or infinity, which this run has not learnt. "
            "Fill them in, or train with data.missing = true."
        )
    low, high = np.nanmin(floats, initial=0), np.nanmax(floats, initial=0)
    if signal.is_picture and (low < -0.01 or high > 1.01):
        raise UserError(
            f"the clip holds {values.dtype} values from {low:g} to {high:g}. "
            "Give pictures as uint8, as uint16, or as floats from 0 to 1."
        )
    remedy = "Give it an array in the units that it was trained on."
    if signal.variables and signal.role == "observed":
        for variable, channel in zip(signal.variables, floats.swapaxes(0, 1), strict=True):
            check_typical_value(channel, variable, remedy)
    elif signal.kind == "image" and signal.range and not signal.variables:
        check_typical_value(floats, Variable.spanning("the clip", *signal.range), remedy, spans=1)
    return floats


def check_typical_value(
    values: np.ndarray, variable: Variable, remedy: str, spans: float = MAX_SPANS_OUTSIDE
) -> None:
    """Refuse values whose median is far outside a variable's range."""
    values, (low, high) = values[np.isfinite(values)], variable.range
    if not values.size:
        return
    typical = np.median(values)
    if max(low - typical, typical - high) > spans * (high - low):
        units = f" {variable.units}" if variable.units else ""
        raise UserError(
            f"{variable.name} has values around {typical:.7g}, far outside the model's range of "
            f"{low:.7g} to {high:.7g}{units}. {remedy}"
        )
