"""The streams of one forecast, from a user's clip and from further arrays."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from vpcore import media
from vpcore.components import Clip
from vpcore.errors import UserError, at, suggest
from vpcore.media import arrays, footage
from vpcore.signals import Signal
from vpcore.spec import Spec

Inputs = Mapping[str, Any]
"""Arrays, or files of them, by the name of their stream."""


def detailed_size(source: Any, signal: Signal, longest_side: int) -> tuple[int, int]:
    """A picture's size, enlarged towards that of the footage at `source`, if it is such a path."""
    _, height, width = signal.shape
    if not isinstance(source, str | PathLike) or not footage.is_footage(Path(source)):
        return height, width
    own = footage.frame_size(Path(source))
    zoom = max(1, min(own[0] / height, own[1] / width, longest_side / max(height, width)))
    return round(zoom * height), round(zoom * width)


def read_inputs(
    source: Any, inputs: Inputs, streams: Mapping[str, Signal], spec: Spec, ahead: int
) -> Clip:
    """The end of a clip, with every stream that the model reads, up to `ahead` frames on."""
    first, options = next(iter(streams)), spec.data.options
    span = (options.context - 1) * options.stride + 1
    if isinstance(source, dict):
        if first not in source:
            raise UserError(f"the clip has no stream {first!r}. It has: {', '.join(source)}.")
        others = {name: values for name, values in source.items() if name != first}
        source, inputs = source[first], others | dict(inputs)
    source = Path(source) if isinstance(source, str | PathLike) else source
    wanted = {
        name: signal for name, signal in streams.items() if name not in inputs or name == first
    }
    clip = spec.data.cls.read_context(source, wanted, options, span, ahead)
    frames = len(clip.streams[first])
    if frames < span:
        raise UserError(f"a forecast needs {span} frames, and there are {frames}. Give more.")
    return with_inputs(clip, inputs, streams, spec, ahead)


def with_inputs(
    clip: Clip, inputs: Inputs, streams: Mapping[str, Signal], spec: Spec, ahead: int
) -> Clip:
    """A clip with further streams, whose rows start at the first frame of its source."""
    first, *others = streams
    found, options = dict(clip.streams), spec.data.options
    for name, values in inputs.items():
        if name not in others:
            raise UserError(f"the model reads no input named {name!r}. {suggest(name, others)}")
        signal = streams[name]
        rows = len(found[first]) + (0 if signal.role == "observed" else ahead)
        with at(f"the input {name!r}"):
            steps = spec.data.cls.read_input(values, name, signal, options, clip, rows)
            if steps is None:
                span = slice(clip.skipped, clip.skipped + rows)
                steps = _arranged(_rows(values, name, signal, span), signal, options.layout)
        found[name] = steps
    if lacking := [name for name in others if name not in found]:
        name, signal = lacking[0], streams[lacking[0]]
        raise UserError(
            f"the model also reads {name!r} ({signal.role}, {signal}), which the clip lacks. "
            f"Give it with --input {name}=FILE, or from Python with inputs={{{name!r}: array}}."
        )
    return attrs.evolve(clip, streams=found)


def _rows(values: Any, name: str, signal: Signal, span: slice) -> np.ndarray:
    if isinstance(values, str | PathLike):
        found = arrays.open_arrays(Path(values))
        if name not in found and len(found) != 1:
            raise UserError(
                f"{values} has several arrays, and none is named {name!r}: {list(found)}"
            )
        values = np.asarray(found[name] if name in found else next(iter(found.values())))
    return np.asanyarray(values)[None] if signal.role == "static" else np.asanyarray(values[span])


def _arranged(rows: np.ndarray, signal: Signal, layout: str | None) -> np.ndarray:
    """Rows as `[time, *shape]`. Maps are as the frames are, and a vector of one can be a number."""
    if signal.kind != "features":
        return media.arrange_clip(rows, signal, layout)
    are_scalars = rows.ndim == 1 and signal.shape == (1,)
    if rows.shape[1:] != signal.shape and not are_scalars:
        raise UserError(f"a row has the shape {rows.shape[1:]}, but the model takes {signal.shape}")
    return rows.reshape(len(rows), *signal.shape)
