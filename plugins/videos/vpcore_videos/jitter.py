"""Data augmentation for clips: a random shift, contrast and brightness, seeded by the view."""

import numpy as np

VIEWS = 1024
MAX_SHIFT = 1 / 14
"""As a fraction of a frame's side."""


def shifted(clip: np.ndarray, view: int) -> np.ndarray:
    """All frames shifted by the same whole number of pixels, with replicate padding."""
    random = np.random.default_rng([view, 0])
    for axis in (-2, -1):
        side = clip.shape[axis]
        shift = round(random.uniform(-1, 1) * MAX_SHIFT * side)
        clip = clip.take(np.arange(side) + shift, axis, mode="clip")
    return clip


def relit(clip: np.ndarray, view: int) -> np.ndarray:
    """With a random contrast and brightness, relative to the first frame's mean and deviation."""
    gain, offset = np.random.default_rng([view, 1]).uniform([0.7, -0.8], [1.3, 0.8]).tolist()
    mean, std = float(clip[0].mean()), float(clip[0].std())
    values: np.ndarray = gain * clip.astype(np.float32) + ((1 - gain) * mean + offset * std)
    return values.round().clip(0, 255).astype(np.uint8) if clip.dtype == np.uint8 else values
