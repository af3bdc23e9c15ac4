"""One step of any signal as an RGB picture, without text. `sheets` adds captions and colour bars.

Values are in the units of scores, channels first: a quantity's own, or 0 to 1 for pictures.
"""

import math
from collections.abc import Sequence

import attrs
import numpy as np
from PIL import Image, ImageChops, ImageDraw

from vpcore.media.colours import ColourScale, class_colour
from vpcore.media.poses import POSE_KINDS, POSE_SIDE, add_skeleton, render_pose
from vpcore.signals import UNLABELLED, Signal, Variable

MIN_CONFIDENCE = 0.03
"""A point that is less certain is left out."""
MAX_UNNAMED_PANELS = 8
"""Of channels that are not variables, such as learnt features, only the first are shown."""
MISSING_COLOURS = ((176, 176, 176), (128, 128, 128))
"""Missing cells are striped in these greys, which no colour scale of a quantity has."""
VECTOR_SIZE = (64, 128)
_HEAT = np.array([[0, 0, 0], [90, 20, 110], [220, 70, 60], [255, 200, 50], [255, 255, 220]])


@attrs.frozen
class Panel:
    """A part of a signal that makes one picture: one variable, or else all of it."""

    signal: Signal
    """The whole signal."""
    channel: int | None = None
    variable: Variable | None = None

    @property
    def scale(self) -> ColourScale | None:
        """Its colour scale, if it is a quantity."""
        return ColourScale.of(self.variable) if self.variable else None

    def title(self, stream: str) -> str:
        """What to call it, given the name of its stream or head."""
        if self.variable and self.variable.name:
            return self.variable.name
        several = self.channel is not None and self.signal.channels > 1
        return f"{stream}, channel {self.channel}" if several else stream

    def classes(self) -> list[tuple[str, tuple[int, int, int]]]:
        """The name and colour of each class of a mask, but for the background."""
        names = self.signal.names[1:] if self.signal.kind == "labels" else ()
        return [(name, class_colour(index)) for index, name in enumerate(names)]

    def render(
        self, values: np.ndarray, zoom: float = 1, under: Image.Image | None = None
    ) -> Image.Image:
        """Its part of one step of the signal. Points and masks are laid over `under`."""
        signal = self.signal
        if signal.kind in POSE_KINDS:
            return render_pose(values, signal)
        if signal.size is None and signal.kind != "points":
            return _bars(values, signal)
        height, width = signal.size or (1, 1)
        size = (max(1, round(width * zoom)), max(1, round(height * zoom)))
        if signal.kind == "points":
            visible = np.isfinite(values[:, :2]).all(1) & (values[:, 2:] >= MIN_CONFIDENCE).all(1)
            spots = (values[:, :2] + 0.5) * zoom
            if signal.origin == "lower":
                spots[:, 1] = size[1] - spots[:, 1]
            return add_skeleton(_backdrop(under, size), spots, visible, signal)
        values = values if self.channel is None else values[self.channel : self.channel + 1]
        values = values[..., ::-1, :] if signal.origin == "lower" else values
        image = _resized(Image.fromarray(self._pixels(values)), size)
        if signal.kind == "labels":
            return ImageChops.screen(_backdrop(under, size), image)
        missing = np.isnan(values).all(0) if signal.kind == "heatmap" else np.isnan(values).any(0)
        if missing.any():
            mask = Image.fromarray(missing).resize(size, Image.Resampling.NEAREST)
            image.paste(missing_mark(size), mask=mask)
        return image

    def _pixels(self, values: np.ndarray) -> np.ndarray:
        signal = self.signal
        if scale := self.scale:
            return scale(values[0])
        if signal.kind == "labels":
            # The background is first, and the colour of unlabelled cells is last.
            colours = [(0, 0, 0), *(colour for _, colour in self.classes()), (90, 90, 90)]
            pixels = np.array(colours)[np.where(values == UNLABELLED, -1, values).astype(int)]
        elif signal.kind == "heatmap":
            level = np.nan_to_num(values).max(0) * (len(_HEAT) - 1)
            pixels = np.stack([np.interp(level, range(len(_HEAT)), part) for part in _HEAT.T], -1)
        else:
            low = signal.range[0] if signal.range else 0.0
            planes = values if len(values) == 3 else values[[0, 0, 0]]
            pixels = 255 * np.nan_to_num((planes.transpose(1, 2, 0) - low) / signal.peak).clip(0, 1)
        return pixels.round().astype(np.uint8)


def panels(signal: Signal) -> list[Panel]:
    """One for each variable of a map. A grey or colour picture, a mask or a pose has one."""
    if not signal.is_map or signal.kind == "heatmap":
        return [Panel(signal)]
    if signal.variables:
        return [Panel(signal, index, variable) for index, variable in enumerate(signal.variables)]
    if signal.channels in (1, 3) and not signal.units:
        return [Panel(signal)]
    shared = Variable.spanning("", *signal.range, units=signal.units) if signal.range else None
    return [Panel(signal, i, shared) for i in range(min(signal.channels, MAX_UNNAMED_PANELS))]


def render(
    values: np.ndarray, signal: Signal, zoom: float = 1, under: Image.Image | None = None
) -> Image.Image:
    """One step, with its panels side by side. Points and masks are laid over `under`."""
    return tiled([[panel.render(values, zoom, under) for panel in panels(signal)]])


def fitting_zoom(signal: Signal, side: int, *, shrink: bool = True) -> float:
    """The zoom that gives a step about the area of a square. It enlarges by whole factors."""
    zoom = side / math.sqrt(math.prod(signal.size or (POSE_SIDE, POSE_SIDE)))
    return zoom if zoom < 1 and shrink else max(1, round(zoom))


def missing_mark(size: tuple[int, int]) -> Image.Image:
    """Diagonal grey stripes of this width and height."""
    stripes = np.add.outer(np.arange(size[1]), np.arange(size[0])) % 6 < 2
    return Image.fromarray(np.array(MISSING_COLOURS, np.uint8)[stripes.astype(int)])


def tiled(rows: Sequence[Sequence[Image.Image]]) -> Image.Image:
    """Pictures of one size in a grid."""
    return Image.fromarray(np.vstack([np.hstack([np.asarray(x) for x in row]) for row in rows]))


def _resized(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    smaller = size[0] < image.width
    return image.resize(size, Image.Resampling.BOX if smaller else Image.Resampling.NEAREST)


def _backdrop(under: Image.Image | None, size: tuple[int, int]) -> Image.Image:
    """It is dim and grey, so that nothing in it passes for a part of the forecast."""
    if under is None:
        return Image.new("RGB", size)
    return _resized(under, size).convert("L").point(lambda level: level * 2 // 5).convert("RGB")


def _bars(values: np.ndarray, signal: Signal) -> Image.Image:
    """A vector as a bar for each entry, which stands on zero or on the low end of its range."""
    height, width = VECTOR_SIZE
    values = values.reshape(len(values), -1).mean(1)
    ranges = [variable.range for variable in signal.variables] or [signal.range or (-1.0, 1.0)]
    low, high = np.array(ranges).T
    ends = (np.stack([np.zeros_like(values), values]) - low) / np.where(high > low, high - low, 1)
    tops, bottoms = np.sort((height - 1) * (1 - ends.clip(0, 1)), axis=0)
    image = Image.new("RGB", (width, height), (240, 242, 245))
    pen, pitch = ImageDraw.Draw(image), width / len(values)
    for index, value in enumerate(values):
        left, right = (index + 0.1) * pitch, (index + 0.9) * pitch
        if np.isnan(value):
            pen.rectangle((left, 0, right, height), MISSING_COLOURS[0])
        else:
            pen.rectangle((left, tops[index], right, bottoms[index]), (43, 127, 196))
    return image
