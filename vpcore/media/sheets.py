"""Pictures with captions and colour bars, laid out on one sheet."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import attrs
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from vpcore.media.pictures import Panel, fitting_zoom, missing_mark, panels, render, tiled
from vpcore.signals import Signal

PAPER, INK, QUIET, BORDER = (255, 255, 255), (27, 33, 40), (92, 102, 114), (190, 196, 204)
EMPTY = (240, 242, 245)
GAP, MARGIN = 6, 12
BAR_WIDTH, BAR_HEIGHT = 256, 12
MAX_CAPTION = 40
"""Characters. A longer caption loses its middle."""


@attrs.frozen(eq=False)
class Grid:
    """Steps of one stream or head, in rows and columns. Each variable gets a grid of its own."""

    name: str
    values: np.ndarray | Sequence[Sequence[np.ndarray | None]]
    """`[rows, columns, *signal.shape]` in the units of scores, with NaN where they are missing.
    A step that is None leaves its place empty."""
    signal: Signal
    rows: Sequence[str] = attrs.field(default=(), kw_only=True)
    """A caption for each row, or none."""
    columns: Sequence[str] = attrs.field(default=(), kw_only=True)
    """A caption for each column, or none."""
    under: "Grid | None" = attrs.field(default=None, kw_only=True)
    """Frames in the same rows and columns, which points and masks are laid over."""
    wrap: int | None = attrs.field(default=None, kw_only=True)
    """A row with more columns than this goes on in the next line."""
    note: str = attrs.field(default="", kw_only=True)
    """Follows the name, such as a lead time."""


def sheet(
    grids: Sequence[Grid], title: str = "", *, side: int = 160, shrink: bool = True
) -> Image.Image:
    """The grids on one sheet. Each picture has about the area of a square of `side` pixels.

    Without `shrink`, larger ones keep their size. Neither values nor a short title or note change
    the sheet's size, so sheets can be the frames of a video.
    """
    blocks = [
        _block(grid, panel, fitting_zoom(grid.signal, side, shrink=shrink))
        for grid in grids
        for panel in panels(grid.signal)
    ]
    width, height = max(b.width for b in blocks), sum(b.height for b in blocks)
    across = max(1, round(math.sqrt(height / width)))  # for a sheet that is about square
    lines = [_join(blocks[i : i + across], "x", 2 * MARGIN) for i in range(0, len(blocks), across)]
    body = _join(lines, "y", MARGIN)
    if title:
        body = _join([_text(title, 16, INK, body.width, bold=True), body], "y", GAP)
    page = Image.new("RGB", (body.width + 2 * MARGIN, body.height + 2 * MARGIN), PAPER)
    page.paste(body, (MARGIN, MARGIN))
    return page


def forecast_picture(samples: np.ndarray, signal: Signal, name: str, title: str) -> Image.Image:
    """One time of a forecast, `[samples, *signal.shape]`, under a title such as its lead time.

    Quantities get colour bars, and the mean of several samples. Other signals stay bare and
    keep their size, with the samples side by side.
    """
    if not any(panel.scale for panel in panels(signal)):
        return tiled([[render(sample, signal) for sample in samples]])
    captions: list[str] = []
    if len(samples) > 1:
        captions = [f"mean of {len(samples)}", *(f"sample {i + 1}" for i in range(len(samples)))]
        samples = np.concatenate([samples.mean(0, np.float64, keepdims=True), samples])
    height, width = samples.shape[-2:]
    lines = math.ceil(len(samples) / math.ceil(math.sqrt(2 * len(samples) * height / width)))
    wrap = math.ceil(len(samples) / lines)
    grid = Grid(name, samples[None], signal, columns=captions, wrap=wrap)
    return sheet([grid], title, side=256, shrink=False)


def _block(grid: Grid, panel: Panel, zoom: float) -> Image.Image:
    """One panel's heading, pictures and legend."""
    lines, labels = [], []
    for row, steps in enumerate(grid.values):
        cells = []
        for column, step in enumerate(steps):
            cell = _framed(_picture(panel, step, zoom, _under(grid, row, column)))
            if grid.columns and (row == 0 or grid.wrap):
                cell = _join([_text(grid.columns[column], 12, QUIET, cell.width), cell], "y", 1)
            cells.append(cell)
        wrap = grid.wrap or len(cells)
        parts = [_join(cells[i : i + wrap], "x", GAP) for i in range(0, len(cells), wrap)]
        lines.append(_join(parts, "y", GAP))
        if grid.rows:
            labels.append(_text(grid.rows[row], 12, QUIET))
    indent = max((label.width + GAP for label in labels), default=0)
    for row, label in enumerate(labels):
        line = Image.new("RGB", (indent + lines[row].width, lines[row].height), PAPER)
        line.paste(label, (0, (line.height - label.height) // 2))
        line.paste(lines[row], (indent, 0))
        lines[row] = line
    body = _join([*lines, *_legend(panel, indent, lines[0].width - indent)], "y", GAP)
    heading = f"{panel.title(grid.name)}  {grid.note}".strip()
    return _join([_text(heading, 13, INK, body.width, bold=True), body], "y", 2)


def _picture(
    panel: Panel, step: np.ndarray | None, zoom: float, under: Image.Image | None
) -> Image.Image:
    if step is None:
        return Image.new("RGB", panel.render(np.zeros(panel.signal.shape), zoom).size, EMPTY)
    return panel.render(step, zoom, under)


def _under(grid: Grid, row: int, column: int) -> Image.Image | None:
    if grid.under is None or grid.signal.kind not in ("points", "labels"):
        return None
    frame = grid.under.values[row][column]
    return None if frame is None else panels(grid.under.signal)[0].render(frame)


def _legend(panel: Panel, indent: int, width: int) -> list[Image.Image]:
    """Lines with the colour bar, the classes' colours and the mark for missing cells."""
    swatch = (BAR_HEIGHT + 6, BAR_HEIGHT)
    keys = [(name, Image.new("RGB", swatch, colour)) for name, colour in panel.classes()]
    if panel.signal.missing and panel.signal.is_map:
        keys.append(("missing", missing_mark(swatch)))
    items = _colour_bar(panel)
    items += [_join([_framed(mark), _text(name, 11, INK)], "x", 4) for name, mark in keys]
    lines: list[list[Image.Image]] = []
    for item in items:
        if not lines or sum(x.width + MARGIN for x in lines[-1]) + item.width > width:
            lines.append([])
        lines[-1].append(item)
    spacer = Image.new("RGB", (indent, 1), PAPER)
    return [_join([spacer, _join(line, "x", MARGIN)], "x", 0) for line in lines]


def _colour_bar(panel: Panel) -> list[Image.Image]:
    scale = panel.scale
    if scale is None or panel.variable is None:
        return []
    bar = Image.new("RGB", (BAR_WIDTH + 2, BAR_HEIGHT + 21), PAPER)
    bar.paste(_framed(Image.fromarray(scale.palette[None]).resize((BAR_WIDTH, BAR_HEIGHT))))
    pen, font = ImageDraw.Draw(bar), _font(11, bold=False)
    for position, label in scale.ticks():
        x, half = 1 + position * (BAR_WIDTH - 1), font.getlength(label) / 2
        pen.line((x, BAR_HEIGHT + 1, x, BAR_HEIGHT + 5), QUIET)
        centre = min(max(x, half), bar.width - half)
        pen.text((centre, BAR_HEIGHT + 6), label, INK, font, anchor="ma")
    return [_join([bar, _text(panel.variable.units, 12, INK)], "x", GAP)]


def _framed(image: Image.Image) -> Image.Image:
    framed = Image.new("RGB", (image.width + 2, image.height + 2), BORDER)
    framed.paste(image, (1, 1))
    return framed


def _join(images: Sequence[Image.Image], axis: Literal["x", "y"], gap: int) -> Image.Image:
    """Side by side or one below the other, aligned at the top left."""
    widths, heights = [x.width for x in images], [x.height for x in images]
    gaps = gap * (len(images) - 1)
    size = (sum(widths) + gaps, max(heights)) if axis == "x" else (max(widths), sum(heights) + gaps)
    joined, offset = Image.new("RGB", size, PAPER), 0
    for image in images:
        joined.paste(image, (offset, 0) if axis == "x" else (0, offset))
        offset += gap + (image.width if axis == "x" else image.height)
    return joined


def _text(
    text: str,
    size: int,
    colour: tuple[int, int, int],
    width: int | None = None,
    *,
    bold: bool = False,
) -> Image.Image:
    """One line of text. It loses its middle if it is wider than `width`."""
    font, text = _font(size, bold=bold), "".join(c if c.isprintable() else "?" for c in text)
    kept = len(text) if width else min(len(text), MAX_CAPTION)

    def shortened() -> str:
        tail = text[len(text) - kept // 2 :]
        return text if kept == len(text) else f"{text[: kept - kept // 2]}…{tail}"

    while width and kept and font.getlength(shortened()) > width:
        kept -= 1
    image = Image.new("RGB", (width or math.ceil(font.getlength(shortened())), size + 4), PAPER)
    ImageDraw.Draw(image).text((0, 0), shortened(), colour, font)
    return image


@functools.cache
def _font(size: int, *, bold: bool) -> ImageFont.FreeTypeFont:
    """Pillow's own font lacks accents and Greek letters, which names and units have."""
    import matplotlib

    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", name), size)
