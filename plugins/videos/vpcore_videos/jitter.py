"""Showing a clip as another camera might have seen it, so that little footage goes further."""

import numpy as np

VIEWS = 1024
FARTHEST_SHIFT = 1 / 14
"""Of a frame's side."""


def shifted(clip: np.ndarray, view: int) -> np.ndarray:
    """All frames moved alike by whole pixels, with their edges drawn out."""
    random = np.random.default_rng([view, 0])
    for axis in (-2, -1):
        side = clip.shape[axis]
        shift = round(random.uniform(-1, 1) * FARTHEST_SHIFT * side)
        clip = clip.take(np.arange(side) + shift, axis, mode="clip")
    return clip


def relit(clip: np.ndarray, view: int) -> np.ndarray:
    """With another contrast and brightness, in step with the clip's own, however dim that is."""
    gain, lift = np.random.default_rng([view, 1]).uniform([0.7, -0.8], [1.3, 0.8]).tolist()
    mean, spread = float(clip[0].mean()), float(clip[0].std())
    values: np.ndarray = gain * clip.astype(np.float32) + ((1 - gain) * mean + lift * spread)
    return values.round().clip(0, 255).astype(np.uint8) if clip.dtype == np.uint8 else values
