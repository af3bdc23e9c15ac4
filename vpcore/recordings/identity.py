"""Telling frames and recordings apart by what they hold."""

import base64
import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vpcore.media.cancelling import cancellable
from vpcore.recordings import cache

HASH_BYTES = 6
VALUES_AT_ONCE = 2**22
BLANK = 1
"""The bit of a hash that marks a frame of one colour."""
MIN_RECURRENCES = 3
"""A frame that one sequence shows so often is a still, or a state that the scene returns to."""
MIN_NEIGHBOURS = 4
"""A frame with so many different successors or predecessors is a common start or end."""


def frame_hash(pixels: Any, *, blank: bool) -> int:
    """The hash of one frame's bytes."""
    digest = int.from_bytes(hashlib.sha256(pixels).digest()[:HASH_BYTES], "little")
    return digest | BLANK if blank else digest & ~BLANK


def hash_block(frames: np.ndarray) -> np.ndarray:
    """A hash for each frame of `[time, *shape]`."""
    frames = np.ascontiguousarray(frames, frames.dtype.newbyteorder("="))
    planes = frames.reshape(len(frames), frames.shape[1] if frames.ndim == 4 else 1, -1)
    # Comparisons with NaN are false, so missing values do not make a frame less blank.
    varied = (np.fmin.reduce(planes, axis=2) < np.fmax.reduce(planes, axis=2)).any(axis=1)
    hashes = [
        frame_hash(frame, blank=not varies) for frame, varies in zip(planes, varied, strict=True)
    ]
    return np.array(hashes, np.int64)


def hash_frames(values: Any, files: Sequence[Path] = (), *how: object) -> np.ndarray:
    """`[rows, time]`: a hash of each whole frame of an array `[rows, time, ...]`.

    With `files`, the result is cached until one of them changes. `how` is whatever else decides
    the values, such as a key and a layout.
    """
    rows, length, *shape = values.shape
    steps = max(1, VALUES_AT_ONCE // math.prod(shape))

    def blocks() -> Iterator[np.ndarray]:
        for row in range(rows):
            for start in range(0, length, steps):
                yield hash_block(np.asarray(values[row, start : min(start + steps, length)]))

    if not files:
        return np.concatenate([np.zeros(0, np.int64), *blocks()]).reshape(rows, length)
    entry = cache.entry(files, "hashes", tuple(values.shape), *how)
    cache.stored(entry, blocks, np.int64, ())
    return np.fromfile(entry, np.int64).reshape(rows, length)


def fingerprint(hashes: np.ndarray) -> str:
    """The identity of a whole recording."""
    digest = hashlib.sha256(repr(hashes.shape).encode())
    digest.update(hashes.astype("<i8").tobytes())
    return digest.hexdigest()[:16]


def checksum(files: Iterable[Path]) -> str:
    """A hash of these files' bytes."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            for chunk in cancellable(iter(partial(file.read, 2**24), b"")):
                digest.update(chunk)
    return digest.hexdigest()[:16]


class FrameSet:
    """A set of frames' hashes."""

    def __init__(self, arrays: Iterable[np.ndarray] = ()) -> None:
        self.hashes = np.unique(np.concatenate([np.zeros(0, np.int64), *map(np.ravel, arrays)]))

    def __len__(self) -> int:
        return len(self.hashes)

    def __or__(self, other: "FrameSet") -> "FrameSet":
        return FrameSet([self.hashes, other.hashes])

    def __sub__(self, other: "FrameSet") -> "FrameSet":
        return FrameSet([self.hashes[~other.holds(self.hashes)]])

    def holds(self, hashes: np.ndarray) -> np.ndarray:
        """For each hash, whether it is in the set."""
        if not len(self):
            return np.zeros(hashes.shape, bool)
        return np.asarray(self.hashes.take(self.hashes.searchsorted(hashes), mode="clip") == hashes)

    def encode(self) -> str:
        """As text for a run's record."""
        octets = self.hashes.astype("<i8").view(np.uint8).reshape(-1, 8)
        return base64.b64encode(octets[:, :HASH_BYTES].tobytes()).decode()

    @classmethod
    def decode(cls, text: str) -> "FrameSet":
        """The inverse of `encode`."""
        octets = np.frombuffer(base64.b64decode(text), np.uint8).reshape(-1, HASH_BYTES)
        return cls([np.pad(octets, ((0, 0), (0, 8 - HASH_BYTES))).view("<i8")])


def common_frames(recordings: Sequence[np.ndarray]) -> FrameSet:
    """The frames that different recordings can share without being copies of each other."""
    found = []
    for hashes in recordings:
        found.append(hashes[hashes & BLANK == BLANK])
        # In a sorted row, a hash that occurs n times equals the one n - 1 places before it.
        ordered = np.sort(hashes, axis=1)
        later = ordered[:, MIN_RECURRENCES - 1 :]
        found.append(later[later == ordered[:, : later.shape[1]]])
    earlier = np.concatenate([hashes[:, :-1].ravel() for hashes in recordings])
    later = np.concatenate([hashes[:, 1:].ravel() for hashes in recordings])
    # The product wraps around, which mixes each pair into one number.
    _, distinct = np.unique(earlier * 0x2545F4914F6CDD1D + later, return_index=True)
    for side in (earlier, later):
        frames, neighbours = np.unique(side[distinct], return_counts=True)
        found.append(frames[neighbours >= MIN_NEIGHBOURS])
    return FrameSet(found)
