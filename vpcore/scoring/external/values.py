"""What the values of a forecast and its truth mean: their shapes, scale, range and gaps."""

import math

import attrs
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vpcore.components import Scored
from vpcore.errors import UserError
from vpcore.scoring.external.options import DataKeys
from vpcore.signals import UNLABELLED, Kind, Signal, Variable

MAX_CLASSES = 4096
MIN_SPAN_OF_EACH, MIN_SPAN_OF_WIDEST = 0.1, 0.5
"""Floats within 0 to 1 are a picture, as for `vpcore init`, if each channel that varies spans the
first of these, and one spans the second."""


@attrs.frozen
class Values:
    """Turns the clips of a `Scored` into tensors in the units of scores."""

    signal: Signal
    marker: float | None
    divisors: dict[str, float]
    """What the `"forecast"`, the `"truth"` and the `"context"` are divided by."""
    forecast_has_gaps: bool
    """Whether the forecast is missing somewhere."""
    notes: list[str]

    def tensor(self, values: np.ndarray, role: str) -> Tensor:
        """Of frames `[..., height, width, channels]` or poses, with the channels first."""
        dtype = np.float64 if self.signal.needs_float64 else np.float32
        floats = _floats(values, self.marker, role, dtype)
        tensor = torch.from_numpy(floats) / self.divisors.get(role, 1.0)
        if self.signal.kind == "labels":
            return tensor[..., 0].nan_to_num(UNLABELLED).long().clamp(min=UNLABELLED)
        if self.signal.kind == "points" and tensor.shape[-1] == 2:
            return functional.pad(tensor, (0, 1), value=1.0)  # the confidence
        return tensor.movedim(-1, -3).contiguous() if self.signal.is_map else tensor


def _floats(values: np.ndarray, marker: float | None, role: str, dtype: type) -> np.ndarray:
    """A copy with NaN for what is missing. Infinity counts as missing, except in a forecast."""
    floats: np.ndarray = np.array(np.ma.getdata(values), dtype, order="C")
    if np.ma.is_masked(values):
        floats[np.ma.getmaskarray(values)] = np.nan
    if marker is not None:
        floats[np.ma.getdata(values) == marker] = np.nan
    if role != "forecast" and values.dtype.kind == "f":
        floats[np.isinf(floats)] = np.nan
    return floats


@attrs.define
class _Survey:
    """The shape, type and range of the forecast, the truth or the context, over all clips."""

    shape: tuple[int, ...]
    dtype: np.dtype
    low: np.ndarray
    high: np.ndarray
    """For each index of the last axis; NaN if it has no value."""
    has_gaps: bool = False

    @property
    def full_scale(self) -> float | None:
        """The largest value of a picture of this type, if it is one of integers."""
        is_picture = self.dtype.kind == "u" and self.dtype.itemsize <= 2
        return float(np.iinfo(self.dtype).max) if is_picture else None


def _survey(scored: Scored, role: str, marker: float | None) -> _Survey:
    clips = getattr(scored, role)
    if len(clips) != len(scored.truth):
        raise UserError(
            f"the {role} has {len(clips):,} clips, but the truth has {len(scored.truth):,}. "
            "Give both the same clips."
        )
    first = clips[0]
    blank = np.full(first.shape[-1], np.nan)
    survey = _Survey(first.shape, first.dtype, blank, blank)
    for index in range(len(clips)):
        clip = clips[index] if index else first
        if (clip.shape, clip.dtype) != (survey.shape, survey.dtype):
            name = scored.names[index] if scored.names else f"clip {index}"
            raise UserError(
                f"the {role} of {name} is {clip.dtype} {clip.shape}, but that of the first clip "
                f"is {survey.dtype} {survey.shape}. Give all clips the same length and size."
            )
        for part in clip:
            values = _floats(part, marker, role, np.float64).reshape(-1, part.shape[-1]).T.copy()
            survey.low = np.fmin(survey.low, np.fmin.reduce(values, 1))
            survey.high = np.fmax(survey.high, np.fmax.reduce(values, 1))
            survey.has_gaps = survey.has_gaps or bool(np.isnan(values).any())
    if role != "context" and np.isnan(survey.low).all():
        raise UserError(f"the {role} has no values: all are missing")
    return survey


def read_values(scored: Scored, keys: DataKeys, kinds: set[Kind]) -> Values:
    """Look through all clips. They are masks or keypoints if the metrics' `kinds` say so."""
    roles = ["truth", "forecast", *(["context"] if scored.context is not None else [])]
    surveys = {role: _survey(scored, role, keys.missing) for role in roles}
    truth, forecast = surveys["truth"], surveys["forecast"]
    _check_shapes(surveys)
    signal, notes = scored.signal or _signal(truth), []
    if signal.kind == "image" and "labels" in kinds and "image" not in kinds:
        signal = _labels(surveys)
    elif signal.kind == "pose" and "points" in kinds and "pose" not in kinds:
        signal = Signal(kind="points", shape=(signal.shape[0], 3))
    if keys.range:
        signal = _with_range(signal, keys.range)
    elif signal.kind == "image" and len(signal.variables) == 1:
        low, high = signal.variables[0].range
        notes.append(f"The range is taken to be {low:g} to {high:g}; data.range sets it.")
    elif signal.kind == "image" and signal.variables:
        notes.append("Each variable's range is taken from the truth.")
    divisors = {}
    if signal.is_picture:
        divisors = {role: _divisor(survey, truth) for role, survey in surveys.items()}
        if not forecast.full_scale and truth.full_scale:
            notes.append(
                f"The forecast's values are taken to be from 0 to {divisors['forecast']:g}."
            )
    signal = attrs.evolve(
        signal,
        missing=any(survey.has_gaps for survey in surveys.values()),
        cycle=keys.period or signal.cycle,
        fps=keys.fps or signal.fps,
    )
    return Values(signal, keys.missing, divisors, forecast.has_gaps, notes)


def _check_shapes(surveys: dict[str, _Survey]) -> None:
    truth, forecast = surveys["truth"].shape, surveys["forecast"].shape[1:]
    if forecast[1:] == truth[1:] and forecast[0] < truth[0]:
        raise UserError(
            f"the forecast has {forecast[0]} steps, but the truth has {truth[0]}. If the truth "
            f"starts with the context, add --set data.context={truth[0] - forecast[0]}."
        )
    if forecast != truth:
        raise UserError(
            f"a sample of the forecast is {forecast}, but a clip of the truth is {truth}. Give "
            "[clips, samples, steps, ...] and [clips, steps, ...] with the same steps and size."
        )
    if "context" in surveys and (seen := surveys["context"].shape[1:]) != truth[1:]:
        raise UserError(
            f"a step of the context is {seen}, and of the truth {truth[1:]}. Save them alike."
        )


def _signal(truth: _Survey) -> Signal:
    if len(truth.shape) == 3:
        return Signal(kind="pose", shape=truth.shape[1:])
    _, height, width, channels = truth.shape
    picture = Signal(kind="image", shape=(channels, height, width))
    highs = np.nan_to_num(truth.high)
    spans = np.nan_to_num(truth.high - truth.low)
    fits = np.nanmin(truth.low) >= 0 and highs.max() <= 1
    narrowest, widest = spans[spans > 0].min(initial=1), spans.max()
    spans_enough = narrowest >= MIN_SPAN_OF_EACH and widest >= MIN_SPAN_OF_WIDEST
    if truth.full_scale or (fits and spans_enough):
        return picture
    names = [f"channel_{index}" for index in range(channels)] if channels > 1 else ["value"]
    variables = map(_variable, names, truth.low.tolist(), highs.tolist())
    return attrs.evolve(picture, variables=tuple(variables))


def _labels(surveys: dict[str, _Survey]) -> Signal:
    truth, forecast = surveys["truth"], surveys["forecast"]
    _, height, width, channels = truth.shape
    classes = 1 + int(max(np.nanmax(survey.high, initial=0) for survey in surveys.values()))
    are_ids = all(survey.dtype.kind in "biu" for survey in surveys.values())
    if channels > 1 or not are_ids or classes > MAX_CLASSES:
        raise UserError(
            f"these metrics score masks, but a clip of the truth is {truth.dtype} {truth.shape}, "
            f"and of the forecast {forecast.dtype}. Give integer class ids under {MAX_CLASSES}, "
            "as [clips, steps, height, width]."
        )
    if forecast.has_gaps or forecast.low.min() < 0:
        raise UserError("the forecast has pixels without a class. Give each a class id from 0.")
    return Signal(kind="labels", shape=(height, width), names=tuple(map(str, range(classes))))


def _variable(name: str, low: float, high: float) -> Variable:
    low = 0.0 if math.isnan(low) else low
    high = high if high > low else low + max(1.0, abs(low))
    return Variable.spanning(name, low, high, floor=0.0 if low == 0 else None)


def _with_range(signal: Signal, span: tuple[float, float]) -> Signal:
    variables = tuple(attrs.evolve(variable, range=span) for variable in signal.variables)
    return attrs.evolve(signal, range=span, variables=variables)


def _divisor(own: _Survey, truth: _Survey) -> float:
    """Floats beside a picture of integers are on its scale, unless they stay near 0 to 1."""
    if own.full_scale or not truth.full_scale:
        return own.full_scale or 1.0
    return truth.full_scale if np.nanmax(own.high, initial=0) > 2 else 1.0
