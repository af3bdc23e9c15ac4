"""One step of any signal as an RGB picture."""

import colorsys

import numpy as np
from PIL import Image, ImageChops, ImageDraw

from vpcore.signals import UNLABELLED, Signal

POSE_SIDE = 192
FAINTEST_POINT = 0.03
_HEAT = np.array([[0, 0, 0], [90, 20, 110], [220, 70, 60], [255, 200, 50], [255, 255, 220]])


def colour(index: int) -> tuple[int, int, int]:
    """A bright colour that is far from those of the indices next to it."""
    red, green, blue = colorsys.hsv_to_rgb((0.08 + index * 0.618) % 1, 0.7, 255)
    return int(red), int(green), int(blue)


def intensities(values: np.ndarray, signal: Signal) -> np.ndarray:
    """An image's step as `[height, width, 3]` from 0 to 1: three channels, or the first."""
    low = signal.range[0] if signal.range else 0.0
    planes = values if len(values) == 3 else values[[0, 0, 0]]
    return np.nan_to_num((planes.transpose(1, 2, 0) - low) / signal.peak).clip(0, 1)


def draw(
    values: np.ndarray, signal: Signal, zoom: int = 1, under: Image.Image | None = None
) -> Image.Image:
    """A step in the units of scores. Points and masks are laid over `under`, if it is given."""
    if signal.kind == "pose":
        return _pose(values, signal)
    height, width = signal.size or (1, 1)
    size = (width * zoom, height * zoom)
    backdrop = under.resize(size, Image.Resampling.NEAREST) if under else Image.new("RGB", size)
    backdrop = backdrop.point(lambda level: level // 3)  # dim, as it is not part of the forecast
    if signal.kind == "points":
        seen = np.isfinite(values[:, :2]).all(1) & (values[:, 2:] >= FAINTEST_POINT).all(1)
        return _skeleton(backdrop, (values[:, :2] + 0.5) * zoom, seen, signal)
    if signal.kind == "labels":
        palette = np.array([(0, 0, 0), *map(colour, range(len(signal.names) - 1)), (90, 90, 90)])
        pixels = palette[np.where(values == UNLABELLED, -1, values).astype(int)]
    elif signal.kind == "heatmap":
        level = np.nan_to_num(values).max(0) * (len(_HEAT) - 1)
        pixels = np.stack([np.interp(level, range(len(_HEAT)), part) for part in _HEAT.T], axis=-1)
    else:
        pixels = intensities(values, signal) * 255
    image = Image.fromarray(pixels.round().astype(np.uint8)).resize(size, Image.Resampling.NEAREST)
    return ImageChops.screen(backdrop, image) if signal.kind == "labels" else image


def _pose(joints: np.ndarray, signal: Signal) -> Image.Image:
    if joints.shape[1] == 3:
        # Y is up. Seen from a little to the side and above, so that depth shows.
        x, y, z = joints.T
        depth = 0.77 * z - 0.64 * x
        joints = np.stack([0.77 * x + 0.64 * z, 0.2 * depth - y], axis=1)
    spots = POSE_SIDE * (0.5 + 0.45 * joints / (signal.peak / 2))
    canvas = Image.new("RGB", (POSE_SIDE, POSE_SIDE))
    return _skeleton(canvas, spots, np.isfinite(spots).all(1), signal)


def _skeleton(
    image: Image.Image, spots: np.ndarray, seen: np.ndarray, signal: Signal
) -> Image.Image:
    pen, spots = ImageDraw.Draw(image), spots.clip(-1e4, 1e4)
    for start, end in signal.bones:
        if seen[start] and seen[end]:
            pen.line([*spots[start], *spots[end]], fill=(225, 225, 225), width=2)
    for index in np.flatnonzero(seen):
        pen.circle(spots[index].tolist(), 2.5, fill=colour(int(index)))
    return image


def tiled(rows: list[list[Image.Image]]) -> Image.Image:
    """Pictures of one size in a grid."""
    return Image.fromarray(np.vstack([np.hstack([np.asarray(x) for x in row]) for row in rows]))
