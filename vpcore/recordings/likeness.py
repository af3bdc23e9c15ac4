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


def sketch(recording: Recording) -> str:
    """How a few frames differ from their mean, on a coarse grid, as a direction."""
    values, stored = next(iter(recording.streams.values())), recording.stored_frames
    rows, frames = (np.linspace(0, n - 1, FRAMES).astype(int) for n in hashes_of(recording).shape)
    if not recording.times or not recording.rows:
        return ""
    times = frames if stored is None else stored.searchsorted(frames).clip(max=len(stored) - 1)
    cells = []
    for row, time in zip(rows.tolist(), times.tolist(), strict=True):
        frame = torch.from_numpy(np.array(values[row, time : time + 1], float)).nan_to_num(0, 0, 0)
        plane = frame.reshape(1, -1, *torch.atleast_2d(frame[0]).shape[-2:]).mean(1)
        cells.append(functional.adaptive_avg_pool2d(plane, CELLS).numpy())
    change = np.array(cells) - np.mean(cells, axis=0)
    octets = np.round(127 * change / (np.abs(change).max() or 1)).astype(np.int8)
    return base64.b64encode(octets.tobytes()).decode()


def _direction(text: str) -> np.ndarray:
    vector = np.frombuffer(base64.b64decode(text), np.int8).astype(np.float32)
    return np.asarray(vector / (np.linalg.norm(vector) or 1))


def lookalikes(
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
        if (shape := hashes_of(recording).shape) in directions and (own := sketch(recording)):
            correlations = directions[shape] @ _direction(own)
            if correlations.max() >= MIN_CORRELATION:
                found[recording] = by_shape[shape][correlations.argmax()]
    return found
