"""Forecasts and their truth as arrays, in memory or in files."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import torch

from vpcore.components import Scored
from vpcore.errors import UserError, at
from vpcore.media import arrays
from vpcore.scoring.external.options import DataKeys

USUAL_CHANNELS = 4
"""A longer axis is more likely a height or a width than the channels."""


@attrs.frozen
class Lazy(Sequence[np.ndarray]):
    """Clips that are read when they are asked for."""

    length: int
    read: Callable[[int], np.ndarray]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return self.read(range(self.length)[index])


def read_arrays(forecast: object, truth: object, context: object, keys: DataKeys) -> Scored:
    """`[clips, samples, steps, ...]` and `[clips, steps, ...]`.

    The axis of the samples can be left out, and for a single clip of frames that of the clips.
    """
    ours, true = _array(forecast, "forecast", keys.key), _array(truth, "truth", keys.key)
    layout = keys.layout or _layout(ours.shape, true.shape, true.dtype)
    with at("data.layout"):
        arrays.check_layout(layout, true.shape)
    if ours.ndim not in (true.ndim, true.ndim + 1):
        raise _shape_error(ours.shape, true.shape)
    samples_at = layout.find("N") + 1
    own = layout if ours.ndim == true.ndim else f"{layout[:samples_at]}S{layout[samples_at:]}"
    step = "JD" if "J" in layout else "HWC"
    scored = Scored(forecast=_clips(ours, own, "ST" + step), truth=_clips(true, layout, "T" + step))
    if context is None:
        return scored
    seen = _array(context, "context", keys.key)
    if seen.ndim != true.ndim:
        raise UserError(
            f"the context is {tuple(seen.shape)}, and the truth {tuple(true.shape)}. "
            "Give it the truth's axes."
        )
    return attrs.evolve(scored, context=_clips(seen, layout, "T" + step))


def _array(source: object, role: str, key: str | None) -> Any:
    """Something with a `shape` that can be indexed, mapped rather than loaded where it can be."""
    if isinstance(source, Path):
        source = arrays.sequences_in(source, key)
    if isinstance(source, Mapping):
        if key not in source and len(source) != 1:
            raise UserError(
                f"the {role} has several arrays. Set data.key to one of: {list(source)}."
            )
        source = source[key] if key in source else next(iter(source.values()))
    if isinstance(source, torch.Tensor):
        source = source.detach().cpu()
        source = (source.float() if source.dtype == torch.bfloat16 else source).numpy()
    try:
        is_array = hasattr(source, "dtype") and hasattr(source, "__getitem__")
        values: Any = source if is_array else np.asarray(source)
    except ValueError:
        raise UserError(f"the {role} is ragged. Give all clips the same shape.") from None
    if values.dtype.kind not in "biuf" or 0 in values.shape:
        raise UserError(
            f"the {role} must be an array of real numbers, but is {values.dtype} of the shape "
            f"{tuple(values.shape)}"
        )
    return values


def _layout(forecast: Sequence[int], truth: Sequence[int], dtype: np.dtype) -> str:
    """Guess the truth's axes from the two shapes."""
    if len(truth) == 5:
        if truth[2] in (1, 3) and min(truth[3:]) > USUAL_CHANNELS:
            raise UserError(
                f"the truth is {tuple(truth)}, which may have its channels first. Say which "
                'with --set data.layout="NTCHW" or "NTHWC".'
            )
        return "NTHWC"
    if len(truth) != 4:
        raise _shape_error(forecast, truth)
    one_clip = tuple(forecast[1:]) == tuple(truth) and forecast[0] != truth[0]
    is_picture = truth[-1] == 1 or (truth[-1] == 3 and dtype == np.uint8)
    if one_clip or is_picture:
        return "THWC"
    return "NTJD" if truth[-1] in (2, 3) else "NTHW"


def _shape_error(forecast: Sequence[int], truth: Sequence[int]) -> UserError:
    return UserError(
        f"the forecast is {tuple(forecast)}, and the truth {tuple(truth)}. Give "
        "[clips, samples, steps, ...] and [clips, steps, ...] with the channels last, or name "
        "the truth's axes with data.layout."
    )


def _clips(values: Any, layout: str, wanted: str) -> Lazy:
    axis = layout.find("N")

    def read(index: int) -> np.ndarray:
        clip = values[(*[slice(None)] * axis, index)] if axis >= 0 else values[...]
        return arrays.arranged(np.asanyarray(clip), layout.replace("N", ""), wanted)

    return Lazy(values.shape[axis] if axis >= 0 else 1, read)
