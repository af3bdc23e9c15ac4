"""Read forecasts that were made elsewhere, and score them as a run's are scored."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import attrs
import torch
from torch import Tensor

from vpcore.components import Scored, Task
from vpcore.discovery import Plugins
from vpcore.errors import UserError, at
from vpcore.media import files
from vpcore.progress import progress
from vpcore.scoring.assembly import assemble, steps_at
from vpcore.scoring.baselines import Baselines
from vpcore.scoring.capacity import Capacity, cpu_capacity, task_bytes
from vpcore.scoring.external.arrays import Lazy, read_arrays
from vpcore.scoring.external.options import DataKeys, Options
from vpcore.scoring.external.values import Values, read_values
from vpcore.scoring.external.videos import read_videos
from vpcore.scoring.results import Result
from vpcore.scoring.saving import check_outputs, save_per_clip
from vpcore.scoring.scorer import MODEL, ClipInfo, Scorer, Source, Truth, digest
from vpcore.spec import Overrides
from vpcore.spec.document import assignments


@torch.no_grad()
def score_forecasts(
    forecast: object,
    truth: object,
    context: object,
    metrics: str | Sequence[str],
    overrides: Overrides,
    plugins: Plugins,
    per_clip: str | Path | None = None,
) -> Result:
    """Each of the three is a path or an object. Without the context there are no baselines."""
    settings = dict(assignments(overrides))
    options = Options.of(settings, [metrics] if isinstance(metrics, str) else metrics)
    sources = [_as_path(x) for x in (forecast, truth, context)]
    check_outputs(None, per_clip, [x for x in sources if isinstance(x, Path)])
    scored = _read(sources, options.data, plugins)
    scored = _with_context(scored, options.data.context)
    values = read_values(scored, options.data, options.kinds(plugins))
    signal, (samples, steps) = values.signal, scored.forecast[0].shape[:2]
    head = "pose" if signal.kind in ("pose", "points") else "frames"
    context_length = 0 if scored.context is None else len(scored.context[0])
    task = Task(
        signal=signal,
        context=tuple(range(1 - context_length, 1)),
        times=tuple(map(int, scored.times or range(1, steps + 1))),
    )
    with at("eval.milliseconds"):
        steps_at(task, options.eval.milliseconds)
    if options.eval.baselines and not context_length:
        raise UserError("eval.baselines: baselines need the frames before. Give the context.")
    with at("eval.baselines"):
        wanted = options.eval.baselines if context_length else ()
        baselines = Baselines(plugins, {head: task}, wanted)
    scorer = Scorer({head: signal}, {head: options.metrics(plugins, signal)})
    capacity = cpu_capacity(options.eval.batch_size, task_bytes(task), samples)
    job = _Job(scored, values, head, scorer, baselines, capacity)
    count = len(scored.truth)
    with progress("Scoring") as update:
        for start in range(0, count, capacity.clips):
            job.add(range(count)[start : start + capacity.clips])
            update(len(scorer.clips) / count)
    protocol = {
        "dataset": None,
        "split": None,
        "context": context_length,
        "horizon": steps,
        "stride": 1,
        "stochastic": samples > 1,
        "seed": None,
        "train_seed": None,
        "precision": "float64" if signal.needs_float64 else "float32",
        "weights": None,
        "step": 0,
        "overridden": sorted(settings),
        "overrides": settings,
        "code": {},
    }
    result = assemble(
        scorer,
        {head: task},
        baselines,
        samples=samples,
        milliseconds=options.eval.milliseconds,
        protocol=protocol,
        notes=[*values.notes, *job.notes(), *baselines.notes()],
    )
    save_per_clip(result, per_clip)
    return result


def _as_path(source: object) -> object:
    if not isinstance(source, str | os.PathLike):
        return source
    path = Path(source).expanduser()
    if not path.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    return path


def _read(sources: list[object], keys: DataKeys, plugins: Plugins) -> Scored:
    forecast, truth, context = sources
    scored = _read_by_plugin(sources, plugins)
    footage = [x for x in sources if isinstance(x, Path) and x.suffix.lower() not in files.ARRAYS]
    if scored is None and not footage:
        return read_arrays(forecast, truth, context, keys)
    if keys.layout or keys.key:
        raise UserError("data.layout and data.key are for plain arrays. Leave them out.")
    if scored is not None:
        return scored
    if len(footage) < sum(source is not None for source in sources):
        raise UserError(
            f"{footage[0]} is no file of arrays. Give the forecast and the truth in one form: "
            "arrays, videos, or gridded files."
        )
    return read_videos(footage[0], footage[1], footage[2] if context else None)


def _read_by_plugin(sources: list[object], plugins: Plugins) -> Scored | None:
    for entry in plugins.entries("dataset"):
        reader = None
        with suppress(UserError):  # a broken plugin spoils only itself
            reader = getattr(plugins.load("dataset", entry.name), "read_scored", None)
        if reader and (scored := reader(*sources)) is not None:
            return scored
    return None


def _with_context(scored: Scored, frames: int | None) -> Scored:
    """Take the first `frames` of the truth as the context."""
    if frames is None:
        return scored
    if scored.context is not None:
        raise UserError("data.context takes the context from the truth. Give no other beside it.")
    whole = scored.truth
    length = len(whole[0])
    if length <= frames:
        raise UserError(f"data.context is {frames}, but the truth has {length} steps. Lower it.")
    return attrs.evolve(
        scored,
        truth=Lazy(len(whole), lambda index: whole[index][frames:]),
        context=Lazy(len(whole), lambda index: whole[index][:frames]),
    )


@attrs.define
class _Job:
    scored: Scored
    values: Values
    head: str
    scorer: Scorer
    baselines: Baselines
    capacity: Capacity
    known: int = 0
    """Values that the truth has."""
    unanswered: int = 0
    """Those of them that some sample lacks."""

    def add(self, indices: range) -> None:
        """Score these clips."""
        scored, values, head = self.scored, self.values, self.head
        truth = torch.stack([values.tensor(scored.truth[i], "truth") for i in indices])
        clips = [scored.forecast[i] for i in indices]

        def samples() -> Iterator[Tensor]:
            for each in zip(*clips, strict=True):
                yield torch.stack([values.tensor(sample, "forecast") for sample in each])

        if values.forecast_has_gaps:
            # Where any sample is missing, the truth is marked as missing too.
            known = int((~truth.isnan()).sum())
            for sample in samples():
                truth[sample.isnan()] = torch.nan
            self.known += known
            self.unanswered += known - int((~truth.isnan()).sum())
        # No score counts those places, but a NaN there would spread through a metric's window.
        forecasts = ({head: torch.where(x.isnan(), 0, x)} for x in samples())
        sources = [Source(MODEL, forecasts, varies=len(clips[0]) > 1)]
        if scored.context is not None:
            context = torch.stack([values.tensor(scored.context[i], "context") for i in indices])
            sources += self.baselines.sources({head: context}, None)
        infos = [
            ClipInfo(
                index,
                scored.names[index] if scored.names else "",
                scored.blocks[index] if scored.blocks else "",
                digests={head: digest(own)},
            )
            for index, own in zip(indices, truth, strict=True)
        ]
        self.scorer.add(Truth(infos, {head: truth}), sources, self.capacity)

    def notes(self) -> list[str]:
        """On what was left out."""
        if not self.unanswered:
            return []
        return [
            f"The forecast is missing at {self.unanswered:,} of the truth's {self.known:,} values "
            f"({self.unanswered / self.known:.1%}). No score counts those, for a baseline either."
        ]
