"""Data augmentation for clips: a random shift, contrast and brightness, seeded by the view."""

import numpy as np

VIEWS = 1024
MAX_SHIFT = 1 / 14
"""As a fraction of a frame's side."""


def shifted(clip: np.ndarray, view: int) -> np.ndarray:
    """All frames shifted by the same whole number of pixels, with replicate padding."""
    random = np.random.default_rng([view, 0])
    height, width = clip.shape[-2:]
    down, right = (round(random.uniform(-1, 1) * MAX_SHIFT * side) for side in (height, width))
    kept = clip[..., max(0, down) : height + min(0, down), max(0, right) : width + min(0, right)]
    margins = [(max(0, -shift), max(0, shift)) for shift in (down, right)]
    return np.pad(kept, [(0, 0)] * (clip.ndim - 2) + margins, mode="edge")


def relit(clip: np.ndarray, view: int) -> np.ndarray:
    """With a random contrast and brightness, relative to the first frame's mean and deviation."""
    gain, offset = np.random.default_rng([view, 1]).uniform([0.7, -0.8], [1.3, 0.8]).tolist()
    mean, std = float(clip[0].mean()), float(clip[0].std())
    shift = (1 - gain) * mean + offset * std
    if clip.dtype != np.uint8:
        return gain * clip.astype(np.float32) + shift
    table = (gain * np.arange(256, dtype=np.float32) + shift).round().clip(0, 255).astype(np.uint8)
    # `translate` looks bytes up about twice as fast as NumPy does.
    return np.frombuffer(clip.tobytes().translate(table.tobytes()), np.uint8).reshape(clip.shape)
