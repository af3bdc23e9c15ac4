"""Recognising a recording that was scaled, converted or encoded again, which changes its hashes."""

import base64
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from vpcore.recordings.parts import hashes_of
from vpcore.recordings.recording import Recording

FRAMES, CELLS = 8, 4
MIN_CORRELATION = 0.99
MAX_NOISE = 0.2


def _sample(recording: Recording) -> np.ndarray:
    """A few frames from its start to its end, with zeros for missing values."""
    values, stored = next(iter(recording.streams.values())), recording.stored_frames
    rows, frames = (np.linspace(0, n - 1, FRAMES).astype(int) for n in hashes_of(recording).shape)
    times = frames if stored is None else stored.searchsorted(frames).clip(max=len(stored) - 1)
    places = zip(rows.tolist(), times.tolist(), strict=True)
    found = np.concatenate([values[row, time : time + 1] for row, time in places], dtype=float)
    return np.nan_to_num(found, posinf=0, neginf=0)


def sketch(recording: Recording) -> str:
    """How a few frames differ from their mean, on a coarse grid, as a direction."""
    if not recording.times or not recording.rows:
        return ""
    frames = torch.from_numpy(_sample(recording))
    planes = frames.reshape(FRAMES, -1, *torch.atleast_2d(frames[0]).shape[-2:]).mean(1)
    cells = functional.adaptive_avg_pool2d(planes, CELLS).numpy()
    change = cells - cells.mean(0)
    octets = np.round(127 * change / (np.abs(change).max() or 1)).astype(np.int8)
    return base64.b64encode(octets.tobytes()).decode()


def _direction(text: str) -> np.ndarray:
    vector = np.frombuffer(base64.b64decode(text), np.int8).astype(np.float32)
    return np.asarray(vector / (np.linalg.norm(vector) or 1))


def similar_recordings(
    recordings: Sequence[Recording], entries: Mapping[int, Mapping[str, Any]]
) -> dict[Recording, int]:
    """For each recording that has an entry's shape and looks as it did, that entry's key."""
    by_shape = defaultdict(list)
    for key, entry in entries.items():
        if entry.get("sketch"):
            by_shape[tuple(entry["shape"])].append(key)
    directions = {
        shape: np.stack([_direction(entries[key]["sketch"]) for key in keys])
        for shape, keys in by_shape.items()
    }
    found = {}
    for recording in recordings:
        shape = hashes_of(recording).shape
        if shape in directions and (own := sketch(recording)):
            correlations = directions[shape] @ _direction(own)
            if correlations.max() >= MIN_CORRELATION:
                found[recording] = by_shape[shape][correlations.argmax()]
    return found


def reencoded(recordings: Sequence[Recording], sketches: Mapping[Recording, str]) -> set[Recording]:
    """The files that differ from an earlier one of these only by a codec's noise."""
    by_shape = defaultdict(list)
    for recording in recordings:
        if recording.checksum and sketches[recording]:
            by_shape[hashes_of(recording).shape].append(recording)
    copies = set()
    for group in by_shape.values():
        directions = np.stack([_direction(sketches[recording]) for recording in group])
        for index, recording in enumerate(group[1:], 1):
            correlations = directions[:index] @ directions[index]
            closest = group[correlations.argmax()]
            if correlations.max() >= MIN_CORRELATION and _differ_by_noise(recording, closest):
                copies.add(recording)
    return copies


def _differ_by_noise(first: Recording, second: Recording) -> bool:
    """Whether the difference looks like a codec's noise.

    It must be small beside the motion, touch many values, and not be explained by a linear fit,
    which would be a change of brightness or contrast.
    """
    frames = _sample(first)
    error = (_sample(second) - frames).ravel()
    design = np.stack([np.ones(frames.size), frames.ravel()], axis=1)
    residual = error - design @ np.linalg.lstsq(design, error)[0]
    size, motion = np.linalg.norm(error), np.linalg.norm(frames - frames.mean(0))
    is_spread = np.mean(error != 0) > 0.2 and np.linalg.norm(residual) > size / 2
    return bool(size < MAX_NOISE * motion and is_spread)
