"""One player for each clip, with the truth and every run's forecasts as compressed pictures."""

import base64
import io
import math
from collections.abc import Mapping, Sequence

import attrs
import numpy as np
from PIL import Image

from vpcore.media.lead_times import lead_time
from vpcore.media.pictures import Panel, fitting_zoom, panels
from vpcore.reporting.examples import CLIPS, MAIN, SHOWN, Example, HeadExample, Track, thinned
from vpcore.reporting.variants import Member, Variant

PAGE_BYTES = 6_000_000
"""About the most that all pictures of a page take."""
PAGE_PIXELS = 60_000_000
"""And the most pixels that they have, which a browser holds in memory."""
MIN_SIDE, MAX_SIDE = 48, 320
MAX_SHEET_SIDE = 16_000
"""WebP's limit."""
FIRST_STRIPS = 4
"""Further heads and variables are shown on request."""
RUNS_WITH_SAMPLES = 6
"""Beside more runs than this, each shows one forecast."""


@attrs.frozen
class Tile:
    """The truth or one forecast, at each of its times."""

    caption: str
    variant: Variant | None
    """None for the truth."""
    run: str
    is_extra: bool
    """Whether it is shown only on request."""
    times: list[int]
    uri: str
    """A sheet with all its steps, row by row."""
    columns: int
    size: tuple[int, int]
    """Of one step."""


@attrs.define
class Strip:
    """One head, or one of its variables."""

    title: str
    panel: Panel
    truth: Tile
    forecasts: list[Tile] = attrs.Factory(list)


@attrs.define
class Player:
    """One clip."""

    name: str
    labels: dict[int, str] = attrs.Factory(dict)
    """Each time at which a tile has a picture, in words."""
    strips: dict[tuple[str, int | None, str], Strip] = attrs.Factory(dict)
    runs: list[str] = attrs.Factory(list)

    @property
    def has_extra_tiles(self) -> bool:
        """Whether some forecasts are shown only on request."""
        return any(tile.is_extra for strip in self.strips.values() for tile in strip.forecasts)


@attrs.define
class Players:
    """Collects the examples of several runs. Runs that forecast the same clip share its player."""

    run_count: int
    by_clip: dict[tuple[str, str, int], Player] = attrs.Factory(dict)

    def add(self, example: Example, variant: Variant, member: Member) -> None:
        """Render one run's forecasts of one clip."""
        key = (example.name, example.digest, example.stride)
        player = self.by_clip.setdefault(key, Player(example.name))
        player.runs.append(member.name)
        steps = sum(
            len(panels(head.signal))
            * (len(thinned(head.truth)) + len(self._shown(head)) * len(thinned(head.times)))
            for head in example.heads
        )
        share = 1 / (CLIPS * self.run_count * steps)
        for head in example.heads:
            for panel in panels(head.signal):
                renderer = _Renderer(example, panel, share)
                place = (head.name, panel.channel, str(head.signal))
                strip = player.strips.get(place)
                if strip is None or not set(thinned(head.truth)) <= set(strip.truth.times):
                    truth = renderer.tile("truth", head.truth, None, "", is_extra=False)
                    forecasts = strip.forecasts if strip else []
                    strip = Strip(panel.title(head.name), panel, truth, forecasts)
                    player.strips[place] = strip
                for track in self._shown(head):
                    values = dict(zip(head.times, track.values, strict=True))
                    is_extra = track.rank > (SHOWN if self.run_count == 1 else MAIN)
                    tile = renderer.tile(track.caption, values, variant, member.name, is_extra)
                    strip.forecasts.append(tile)
            for time in (*thinned(head.truth), *thinned(head.times)):
                player.labels[time] = lead_time(time, example.fps, example.stride)

    def _shown(self, head: HeadExample) -> list[Track]:
        if self.run_count == 1:
            return head.tracks
        last_rank = SHOWN if self.run_count <= RUNS_WITH_SAMPLES else MAIN
        return [track for track in head.tracks if track.rank <= last_rank]


@attrs.frozen
class _Renderer:
    example: Example
    panel: Panel
    share: float
    """The fraction of the page's bytes and pixels that one step may take."""

    def tile(
        self,
        caption: str,
        values: Mapping[int, np.ndarray],
        variant: Variant | None,
        run: str,
        is_extra: bool,
    ) -> Tile:
        times = thinned(values)
        images = [self._image(values[time], time) for time in times]
        size, max_bytes = images[0].size, PAGE_BYTES * self.share * len(images)
        columns = min(len(images), max(1, round(math.sqrt(len(images) * size[1] / size[0]))))
        while True:  # shrink the pictures until the sheet fits its bytes
            data = _encoded(_packed(images, columns, size), max_bytes)
            if len(data) <= max_bytes or max(size) <= MIN_SIDE:
                break
            size = (math.ceil(0.7 * size[0]), math.ceil(0.7 * size[1]))
        uri = f"data:image/webp;base64,{base64.b64encode(data).decode()}"
        return Tile(caption, variant, run, is_extra, times, uri, columns, size)

    def _image(self, values: np.ndarray, time: int) -> Image.Image:
        example, signal = self.example, self.panel.signal
        side = int(min(MAX_SIDE, max(MIN_SIDE, math.sqrt(PAGE_PIXELS * self.share))))
        # The browser enlarges pixels, but stripes and points must be painted at their final size.
        has_marks = signal.missing or signal.kind == "points"
        zoom = fitting_zoom(signal, min(side, 224)) if has_marks else 1
        zoom = min(max(zoom, 1), fitting_zoom(signal, side))
        under = None
        if signal.kind in ("points", "labels") and example.frames_signal.is_map:
            frame = example.frames[example.context - 1 + time]
            under = panels(example.frames_signal)[0].render(frame)
        image = self.panel.render(values, zoom, under)
        limit = side if signal.size is None else MAX_SHEET_SIDE // 8
        image.thumbnail((limit, limit))
        return image


def _packed(images: Sequence[Image.Image], columns: int, size: tuple[int, int]) -> Image.Image:
    """The images at one size, row by row."""
    width, height = size
    sheet = Image.new("RGB", (columns * width, math.ceil(len(images) / columns) * height))
    for index, image in enumerate(images):
        sheet.paste(image.resize(size), (index % columns * width, index // columns * height))
    return sheet


def _encoded(sheet: Image.Image, max_bytes: float) -> bytes:
    """As WebP: exact if that fits, and otherwise in the best quality that does, or the last."""
    # For a lossless WebP, Pillow's `quality` is the effort of the compression.
    for lossless, quality in ((True, 25), (False, 90), (False, 70)):
        file = io.BytesIO()
        sheet.save(file, "WEBP", lossless=lossless, quality=quality, method=2)
        if file.tell() <= max_bytes:
            break
    return file.getvalue()
