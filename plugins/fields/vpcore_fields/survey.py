"""What `vpcore init` says of quantities, and the choices that it writes into the spec."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vpcore.errors import some
from vpcore.media.lead_times import duration
from vpcore.recordings import Recording
from vpcore.signals import Signal, Variable
from vpcore_fields.scan import Summary

CROP_SIDE = 96
MAX_UNCROPPED_CELLS = 128 * 128
MAX_CONTEXT = 48
"""The longest cycle that becomes the default context."""
MAX_LISTED = 24
METRICS = ("crps", "mse", "mae", "rmse_pooled", "bias", "spread_skill")
THRESHOLD_METRICS = ("csi", "pod", "far", "fss", "brier")
SAMPLES = 20


def crop_for(signal: Signal, preset: tuple[int, int] | None) -> tuple[int, int] | None:
    """The size of training crops, if the grid is large or the `preset` has one."""
    _, height, width = signal.shape
    if preset:
        return min(height, preset[0]), min(width, preset[1])
    if height * width <= MAX_UNCROPPED_CELLS:
        return None
    return min(height, CROP_SIDE), min(width, CROP_SIDE)


def time_lines(recordings: Sequence[Recording], stream: str, signal: Signal) -> list[str]:
    """The period, the step of each file, the gaps and the cycle."""
    timed = [(r, r.streams[stream].timeline) for r in recordings if r.streams[stream].timeline]
    if not timed:
        return [f"frame rate: {signal.fps or 'unknown'}"]
    names = defaultdict(list)
    for recording, timeline in timed:
        names[timeline.describe_step()].append(recording.name)
    first = min((timeline for _, timeline in timed), key=lambda t: t.values[0])
    last = max((timeline for _, timeline in timed), key=lambda t: t.values[-1])
    lines = [f"times: {first.label(0)} to {last.label(-1)}"]
    if len(names) == 1:
        lines.append(f"time step: {next(iter(names))}")
    else:
        steps = "; ".join(f"{step} in {some(files, 3)}" for step, files in names.items())
        lines.append(f"time steps differ between files, and each counts as one frame: {steps}")
    gaps = [
        f"{timeline.label(frame - 1)} to {timeline.label(frame)}"
        for recording, timeline in timed
        for frame in recording.gaps.tolist()
    ]
    lines.append(f"gaps in time: {some(gaps, 3) or 'none'}")
    if signal.cycle:
        length = f" ({duration(signal.cycle, signal.fps)})" if signal.fps else ""
        lines.append(f"cycle: {signal.cycle} frames{length}")
    return lines


def _span(low: float, high: float, units: str) -> str:
    """Two numbers, with enough digits to tell them apart."""
    ratio = max(abs(low), abs(high)) / (high - low) if high > low else 1
    digits = max(4, 3 + math.ceil(math.log10(ratio)))
    if 1e4 <= max(abs(low), abs(high)) < 1e9:
        digits = max(digits, math.ceil(math.log10(max(abs(low), abs(high)))))
    return f"{low:.{digits}g} to {high:.{digits}g} {units}".rstrip()


def variable_lines(signal: Signal, summary: Summary) -> list[str]:
    """A line for each variable, with its scale and its coverage."""
    lines = ["variables, with their usual values in the training split:"]
    for variable, missing in zip(signal.variables[:MAX_LISTED], summary.missing.T, strict=False):
        facts = [_span(*variable.range, variable.units)]
        if variable.knee:
            facts.append("skewed, so learnt as a logarithm")
        if variable.floor is not None:
            facts.append(f"never below {variable.floor:g}")
        if variable.ceiling is not None:
            facts.append(f"never above {variable.ceiling:g}")
        share = math.floor(1000 * (1 - missing.mean())) / 10
        facts.append(f"coverage {share:g}%")
        if empty := int(np.sum(missing == 1)):
            facts.append(f"{empty} {'frame' if empty == 1 else 'frames'} without any value")
        lines.append(f"  {variable.name}: {'; '.join(facts)}")
    if len(signal.variables) > MAX_LISTED:
        lines.append(f"  and {len(signal.variables) - MAX_LISTED} more")
    return lines


def input_lines(streams: Mapping[str, Signal]) -> list[str]:
    """A line for each stream that is read and not forecast."""
    return [
        f"{signal.role} input {name}: a {'map' if signal.is_map else 'vector'} of "
        + some(variable.name for variable in signal.variables)
        for name, signal in streams.items()
        if signal.role != "observed"
    ]


def range_notes(
    variables: Sequence[Variable], extremes: np.ndarray, declared: Sequence[bool]
) -> list[str]:
    """Notes on values outside a `declared` range, or that span a tiny part of any range."""
    notes = []
    for variable, (lowest, highest), is_declared in zip(variables, extremes, declared, strict=True):
        low, high = variable.range
        outside = max(low - lowest, highest - high) > 0.01 * (high - low)
        if (outside and is_declared) or 0 < highest - lowest < 1e-3 * (high - low):
            notes.append(
                f"{variable.name} has values from {_span(lowest, highest, variable.units)}, but "
                f"its range is {_span(low, high, variable.units)}. PSNR, SSIM and colours go by it."
            )
    return notes


def suspect_note(value: float) -> str:
    """A note on a number that may mark missing values."""
    return (
        f"{value:g} lies apart from all other values. If it marks missing ones, "
        f"add --set data.missing={value:g}."
    )


def variable_keys(variables: Sequence[Variable]) -> dict[str, Any]:
    """The choices that do not depend on the unit, as keys of `[data]`."""
    tables = {
        "transform": {v.name: "log" for v in variables if v.knee},
        "floor": {v.name: v.floor for v in variables if v.floor is not None},
        "ceiling": {v.name: v.ceiling for v in variables if v.ceiling is not None},
    }
    return {key: table for key, table in tables.items() if table}


def _round_number(value: float) -> float:
    """The nearest of 1, 2 and 5 times a power of ten."""
    power = math.floor(math.log10(value))
    numbers = [float(f"{digit}e{power}") for digit in (1, 2, 5, 10)]
    return min(numbers, key=lambda number: abs(math.log(number / value)))


def scoring_tables(signal: Signal) -> dict[str, Any]:
    """The metrics for quantities; for one like rain, also at light, moderate and heavy values."""
    if not signal.variables:
        return {}
    tables: dict[str, Any] = {"eval": {"metrics": [*METRICS, "psnr", "ssim"], "samples": SAMPLES}}
    rain = next((v for v in signal.variables if v.knee and v.floor == 0), None)
    if rain is None or rain.knee is None:
        return tables
    is_hourly = rain.units.replace(" ", "").lower() in ("mm/h", "mm/hr", "mmh-1", "mmhr-1")
    levels = rain.knee * (rain.range[1] / rain.knee) ** np.array([0, 0.3, 0.6])
    thresholds = [0.1, 1.0, 5.0] if is_hourly else sorted(set(map(_round_number, levels)))
    keys: dict[str, Any] = {"thresholds": thresholds}
    if len(signal.variables) > 1:
        keys["variable"] = rain.name
    tables["eval"]["metrics"] = [*METRICS, "mass", *THRESHOLD_METRICS]
    return tables | {"metric": {name: dict(keys) for name in THRESHOLD_METRICS}}
