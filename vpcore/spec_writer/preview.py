"""The picture of what a model will see."""

import math
import os
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from vpcore.components import Dataset
from vpcore.data import Clips
from vpcore.errors import UserError
from vpcore.graph import units
from vpcore.graph.summary import outline
from vpcore.media.lead_times import duration, lead_time
from vpcore.media.sheets import Grid, sheet
from vpcore.runs import outputs
from vpcore.spec import Spec

PREVIEW_CLIPS, PREVIEW_STEPS, PREVIEW_CHANNELS = 4, 8, 8


def write_preview(spec: Spec, dataset: Dataset, output: Path) -> Path:
    """A few training clips of each stream, under a name that no file of the user's has."""
    clips = Clips(dataset, "train", outline(spec, dataset.streams).window())
    size = next(iter(dataset.streams.values())).size or (1, 1)
    batch = clips.drawn(range(min(PREVIEW_CLIPS if max(size) <= 1024 else 1, clips.size)), seed=0)
    # Evenly spaced steps, of which one is `now`, the last of the context.
    now = clips.window.context - 1
    hop = math.ceil(clips.window.length / PREVIEW_STEPS)
    times = range(now % hop, clips.window.length, hop)
    stride = spec.data.options.stride
    rates = list(batch.fps) or [next(iter(dataset.streams.values())).fps]
    fps, rows = rates[0], list(batch.names)
    if len(set(rates)) > 1:
        fps = None
        rows = [f"{duration(1, rate)}: {row}" for rate, row in zip(rates, rows, strict=True)]
    grids: list[Grid] = []
    for name, signal in dataset.streams.items():
        values, columns = batch.streams[name], []
        if signal.role != "static":
            values, columns = values[:, times], [lead_time(t - now, fps, stride) for t in times]
        if signal.variables or signal.role == "action":
            signal = signal.select(range(min(signal.channels, PREVIEW_CHANNELS)))
            values = values[:, :, : signal.channels]
        steps, under = units.as_scored(values, signal).numpy(), next(iter(grids), None)
        grids.append(Grid(name, steps, signal, rows=rows, columns=columns, under=under))
    path = next(filter(_is_free, _preview_names(output)))
    with outputs.output(path, "preview") as draft:
        sheet(grids, side=128).save(draft)
    return path


def _preview_names(output: Path) -> Iterator[Path]:
    yield output.with_suffix(".preview.png")
    yield from (output.with_suffix(f".preview-{number}.png") for number in count(2))


def _is_free(path: Path) -> bool:
    """Whether nothing is there, or an earlier preview."""
    try:
        outputs.check_output(path, "preview")
    except UserError:
        return not os.path.lexists(path)
    return not path.is_dir()
