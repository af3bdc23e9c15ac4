"""Save each clip's scores, and all the forecasts as arrays that `vpcore score` reads."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from torch import Tensor

from vpcore.components import Task
from vpcore.devices import ProcessGroup
from vpcore.errors import UserError
from vpcore.media.files import ARRAYS
from vpcore.runs.outputs import check_output, output
from vpcore.scoring.results import Result
from vpcore.scoring.scorer import Forecast, Truth
from vpcore.scoring.tables import per_clip_csv
from vpcore.signals import UNLABELLED, Signal

FORECASTS, TABLE = "set of forecasts", "table of clips"
"""What messages call the two outputs."""


def check_outputs(
    save: str | Path | None, per_clip: str | Path | None, sources: Sequence[Path | None]
) -> None:
    """Refuse these places before the work of scoring. `sources` are the paths that are read."""
    if save is not None:
        if Path(save).suffix.lower() in ARRAYS or Path(save).is_file():
            raise UserError(f"{save} names a file, but the forecasts are several. Name a folder.")
        check_output(Path(save), FORECASTS, sources)
    if per_clip is not None:
        if Path(per_clip).suffix.lower() != ".csv" or Path(per_clip).is_dir():
            raise UserError(f"each clip's scores are saved as CSV, not as {per_clip}. Name a .csv.")
        check_output(Path(per_clip), TABLE, sources)


def save_per_clip(result: Result, path: str | Path | None) -> None:
    """Write each clip's scores as CSV, if there is a path."""
    if path is not None and result.per_clip:
        with output(Path(path), TABLE) as draft:
            draft.write_text(per_clip_csv(result.per_clip), encoding="utf-8")


class ForecastFiles:
    """`HEAD-forecast.npy`, `HEAD-truth.npy` and `HEAD-context.npy`, with the channels last.

    Each process writes its own clips straight to their places, so that nothing piles up.
    """

    def __init__(self, folder: Path, tasks: Mapping[str, Task], clips: int, samples: int) -> None:
        self.folder, self.tasks, self.clips, self.samples = folder, tasks, clips, samples

    def create(self) -> None:
        """Make the files, at their full size."""
        self.folder.mkdir()
        for head, task in self.tasks.items():
            shape = task.signal.shape
            step = (*shape[1:], shape[0]) if task.signal.is_map else shape
            leading = {
                "forecast": (self.clips, self.samples, len(task.times)),
                "truth": (self.clips, len(task.times)),
                "context": (self.clips, len(task.context)),
            }
            for kind, axes in leading.items():
                path, dtype = self.folder / f"{head}-{kind}.npy", _dtype(task.signal)
                np.lib.format.open_memmap(path, "w+", dtype, (*axes, *step))

    def write_truth(self, truth: Truth, contexts: Mapping[str, Tensor]) -> None:
        """Of one batch. A clip that is too short for a head is missing from that head's truth."""
        places = [clip.position for clip in truth.clips]
        for head, values in truth.values.items():
            if head in truth.rows:
                blank = UNLABELLED if self.tasks[head].signal.kind == "labels" else math.nan
                known = truth.scored(head, values)
                values = values.new_full(values.shape, blank)
                values[truth.rows[head]] = known
            self._write(head, "truth", places, self.clips, values)
            self._write(head, "context", places, self.clips, contexts[head])

    def write_forecasts(self, truth: Truth, forecasts: Iterable[Forecast]) -> Iterator[Forecast]:
        """Write each sample and yield it. Nothing is written until the result is iterated."""
        for sample, forecast in enumerate(forecasts):
            places = [clip.position * self.samples + sample for clip in truth.clips]
            for head, values in forecast.items():
                self._write(head, "forecast", places, self.clips * self.samples, values)
            yield forecast

    def _write(
        self, head: str, kind: str, places: Sequence[int], count: int, values: Tensor
    ) -> None:
        signal = self.tasks[head].signal
        rows = (values.movedim(2, -1) if signal.is_map else values).cpu().numpy()
        with (self.folder / f"{head}-{kind}.npy").open("rb+") as file:
            for place, row in zip(places, rows.astype(_dtype(signal)), strict=True):
                # The file is a header and then `count` rows, so seek back from its end.
                file.seek((place - count) * row.nbytes, os.SEEK_END)
                file.write(row.tobytes())


def _dtype(signal: Signal) -> type:
    if signal.kind == "labels":
        return np.int16
    return np.float64 if signal.needs_float64 else np.float32


@contextmanager
def forecast_files(
    place: str | Path | None,
    tasks: Mapping[str, Task],
    shape: tuple[int, int],
    group: ProcessGroup,
) -> Iterator[ForecastFiles | None]:
    """Files for `shape`, `(clips, samples)`. They appear at `place` once all ranks are done."""
    if place is None:
        yield None
        return
    folder = Path(place)
    with ExitStack() as stack:
        if group.is_main_rank:
            folder = stack.enter_context(output(folder, FORECASTS))
            ForecastFiles(folder, tasks, *shape).create()
        # Every rank writes into the main rank's draft folder.
        yield ForecastFiles(group.gather(folder)[0], tasks, *shape)
        group.gather(None)  # a barrier: the draft is moved only after every rank has written
