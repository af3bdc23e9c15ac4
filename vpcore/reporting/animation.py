"""A GIF of the context, then the truth beside the forecasts, with a row for each head."""

from pathlib import Path

import attrs
import numpy as np
from PIL import Image

from vpcore.atomic import replacing
from vpcore.media.lead_times import lead_time
from vpcore.media.sheets import PAPER, Grid, sheet
from vpcore.reporting.examples import SHOWN, Example, HeadExample, thinned

SIDE = 160
CONTEXT_MS, FUTURE_MS, HOLD_MS = 100, 2000, 800
"""Each context frame, the whole future, and the pause after a clip."""


@attrs.define
class Animation:
    """Plays examples one after another. Each head moves on by one of its own ticks a frame."""

    frames: list[Image.Image] = attrs.Factory(list)
    durations: list[int] = attrs.Factory(list)

    def add(self, example: Example) -> None:
        """Append one clip."""
        horizon = len(example.heads[0].times)
        past = thinned(range(1 - example.context, 1))
        future = thinned(range(1, horizon + 1))
        for tick in (*past, *future):
            grids = [_grid(example, head, tick) for head in example.heads]
            self.frames.append(_quantized(sheet(grids, example.name, side=SIDE)))
        self.durations += [CONTEXT_MS] * len(past)
        self.durations += [max(CONTEXT_MS, min(500, FUTURE_MS // len(future)))] * len(future)
        self.durations[-1] += HOLD_MS

    def save(self, path: Path) -> None:
        """Write the GIF."""
        first, *rest = self.frames
        with replacing(path) as draft:
            first.save(
                draft, "GIF", save_all=True, append_images=rest, duration=self.durations, loop=0
            )


def _quantized(frame: Image.Image) -> Image.Image:
    """With a palette in which the background stays white, so that it does not flicker."""
    frame = frame.quantize()
    palette = frame.getpalette() or []  # flat: red, green and blue of each entry
    start = 3 * int(np.asarray(frame)[0, 0])  # the top left pixel is background
    frame.putpalette([*palette[:start], *PAPER, *palette[start + 3 :]])
    return frame


def _grid(example: Example, head: HeadExample, tick: int) -> Grid:
    """Ticks up to 0 are the context's frames, during which the forecasts' places stay empty."""
    time = head.times[tick - 1] if tick > 0 else tick
    tracks = [track for track in head.tracks if track.rank <= SHOWN]
    cells = [head.truth.get(time), *(x.values[tick - 1] if tick > 0 else None for x in tracks)]
    under = None
    if example.frames_signal.is_map:
        frame: np.ndarray = example.frames[example.context - 1 + time]
        under = Grid("", [[frame] * len(cells)], example.frames_signal)
    is_wide = head.signal.size and head.signal.size[1] > 4 * head.signal.size[0]
    return Grid(
        head.name,
        [cells],
        head.signal,
        columns=["truth" if tick > 0 else "context", *(track.caption for track in tracks)],
        under=under,
        wrap=1 if is_wide else None,
        note=lead_time(time, example.fps, example.stride),
    )
