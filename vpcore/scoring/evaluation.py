"""Score one split of a run, over all processes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import torch

from vpcore.components import Dataset, Split
from vpcore.data import Clips, open_dataset
from vpcore.devices import Hardware, ProcessGroup
from vpcore.errors import UserError, at, some
from vpcore.graph import Graph
from vpcore.graph.sizes import zoom_graph
from vpcore.progress import progress, say
from vpcore.runs import Run
from vpcore.runs.folder import differences, flattened
from vpcore.scoring.assembly import assemble, steps_at
from vpcore.scoring.baselines import Baselines
from vpcore.scoring.batches import Loaded, Schedule, clip_count
from vpcore.scoring.capacity import Capacity, PeakMemory, cpu_capacity, gpu_capacity, scoring_on
from vpcore.scoring.latents import latent_curves
from vpcore.scoring.learning import fit_baselines
from vpcore.scoring.results import Result
from vpcore.scoring.saving import ForecastFiles, check_outputs, forecast_files, save_per_clip
from vpcore.scoring.scorer import (
    MODEL,
    POSTERIOR,
    Forecast,
    Metrics,
    Scorer,
    Source,
    make_metrics,
    sample_forecasts,
)
from vpcore.scoring.storage import store
from vpcore.signals import Signal
from vpcore.spec import Spec
from vpcore.spec.document import plain

VALIDATION_SAMPLES = 4
"""The most samples in the scores that end a training."""


def open_run_data(run: Run, spec: Spec) -> Dataset:
    """The run's data, which must still be what its model was built for."""
    dataset = open_dataset(spec, run.facts)
    run.check_data(spec, dataset)
    for name, signal in run.streams.items():
        now = dataset.streams.get(name)
        if now is None:
            continue
        before, after = _describe_stream(signal), _describe_stream(now)
        if before != after:
            raise UserError(
                f"the stream {name!r} was {before} when {run.path} was built, and is now {after}. "
                "Build a new run for this data."
            )
    if heads := spec.heads_without(dataset.streams):
        raise UserError(
            f"the data has no target for {heads[0]!r} now. Add --set head.{heads[0]}=false"
        )
    return dataset


def _describe_stream(signal: Signal) -> str:
    """All that must stay as it is, in words. A grid's height and width can change."""
    shape = signal.shape[:-2] if signal.size and not signal.canvas else signal.shape
    names = [*signal.names, *(f"{x.name} {x.units}".strip() for x in signal.variables)]
    words = [signal.kind, f"{list(shape)}", f"of {', '.join(names)}" if names else ""]
    if signal.range and not signal.variables:
        words.append("with the range {:g} to {:g}".format(*signal.range))
    return " ".join(filter(None, words))


def at_size_of(dataset: Dataset, graph: Graph, spec: Spec) -> Graph:
    """The model for the data's present grid and rate. Its scales stay as they were learnt."""
    streams = {}
    for name, learnt in graph.data_streams.items():
        now = dataset.streams.get(name, learnt)
        streams[name] = attrs.evolve(
            learnt.resized(now.size) if now.size else learnt,
            latitudes=now.latitudes,
            fps=now.fps,
            cycle=now.cycle,
        )
    return graph if streams == graph.data_streams else zoom_graph(graph, spec, streams)


@attrs.frozen
class _Model:
    """A run's model as a source of forecasts."""

    schedule: Schedule
    hardware: Hardware
    samples: int

    def forecasts(self, loaded: Loaded, rows: int, *, posterior: bool) -> Iterator[Forecast]:
        graph = self.schedule.graph
        request = graph.request(self.schedule.horizon, posterior=posterior)
        count = 1 if posterior else self.samples
        futures = sample_forecasts(
            graph, self.hardware, loaded.batch, request, loaded.noise, count, rows
        )
        return map(self.schedule.chosen, futures)

    def capacity(self, spec: Spec, scorer: Scorer, clips: Clips, count: int) -> Capacity:
        """How much to do at once, for `count` clips."""
        size = self.schedule.forecast_bytes()
        held = self.samples if scorer.holds_samples else 1
        if spec.eval.batch_size or self.hardware.device.type != "cuda":
            return cpu_capacity(spec.eval.batch_size, size, held)
        # Measure one forecast of one clip, to tell how many fit on the GPU.
        with PeakMemory() as memory:
            first = next(self.schedule.batches(clips, range(1), 1, 0, self.hardware))
            list(attrs.evolve(self, samples=1).forecasts(first, 1, posterior=False))
        return gpu_capacity(self.hardware.device, size, held, count, memory.peak)


@torch.no_grad()
def score_run(
    run: Run,
    spec: Spec,
    split: Split,
    group: ProcessGroup,
    dataset: Dataset | None = None,
    *,
    save: str | Path | None = None,
    per_clip: str | Path | None = None,
) -> Result:
    """Score the test split by the spec's protocol, or more briefly the validation split.

    The folder `save` gets all the forecasts, and the file `per_clip` each clip's scores.
    """
    validation, options = split == "val", spec.eval
    check_outputs(save, per_clip, [spec.data.options.path])
    hardware = Hardware.choose(spec.train.device, options.precision)
    graph, weights = run.trained_graph(spec)
    dataset = dataset or open_run_data(run, spec)
    graph = at_size_of(dataset, graph, spec).to(hardware.device)
    horizon = graph.horizon if validation else options.horizon or graph.horizon
    samples = min(options.samples, VALIDATION_SAMPLES) if validation else options.samples
    if validation and not graph.stochastic:
        samples = 1
    stride, place = spec.data.options.stride, spec.document.place
    with at(place("eval", "times")):
        schedule = Schedule.of(graph, horizon, stride, () if validation else options.times)
    tasks = schedule.tasks()
    with at(place("eval", "milliseconds")):
        for task in tasks.values():
            steps_at(task, options.milliseconds)
    metrics, left_out = _metrics(spec, graph, group, validation=validation)
    scorer = Scorer({h: graph.results[h] for h in tasks}, {h: metrics[h] for h in tasks})
    with at(place("eval", "baselines")):
        baselines = Baselines(spec.plugins, tasks, options.baselines)

    clips = Clips(dataset, split, graph.window(horizon))
    count, changed = clip_count(spec, clips), differences(run.spec, spec)
    own_data = not any(key.startswith(("data.", "head.")) for key in changed)
    notes = fit_baselines(
        baselines, run, spec, graph, dataset, store=group.is_main_rank and own_data
    )
    baselines.to(hardware.device)

    model = _Model(schedule, hardware, samples if graph.stochastic else 1)
    posterior = options.posterior and bool(graph.topology.latents)
    indices = group.shard(range(count))
    with (
        scoring_on(hardware),
        forecast_files(save, tasks, (count, model.samples), group) as files,
        progress(f"Scoring {split}") as update,
    ):
        capacity = model.capacity(spec, scorer, clips, len(indices))
        for loaded in schedule.batches(clips, indices, capacity.clips, options.seed, hardware):
            sources = _sources(model, baselines, loaded, capacity.rows, files, posterior=posterior)
            scorer.add(loaded.truth, sources, capacity)
            update(len(scorer.clips) / len(indices))
        latents = latent_curves(
            graph, hardware, clips, count, horizon, options.seed, capacity.clips
        )
    scorer.pool(group)

    for curves in latents.values():
        curves["times"] = [time * stride for time in curves["times"]]
    protocol = {
        "dataset": spec.data.use,
        "split": split,
        "context": graph.topology.context,
        "horizon": horizon,
        "stride": stride,
        "stochastic": graph.stochastic,
        "seed": options.seed,
        "train_seed": run.spec.train.seed,
        "precision": options.precision,
        **weights,
        "overridden": changed,
        "overrides": _values(spec, changed),
        "code": run.code_changes(),
    }
    notes = [*dataset.notes, *filter(None, [clips.left_out]), *notes, *baselines.notes(), *left_out]
    if protocol["code"]:
        notes.append(
            f"The code of {some(run.code_changes())} is not what made these weights. "
            "The scores are stored apart from those of that code."
        )
    if options.posterior and not posterior:
        notes.append("The model has no posterior for eval.posterior to score.")
    result = assemble(
        scorer,
        tasks,
        baselines,
        samples=samples,
        milliseconds=options.milliseconds,
        protocol=protocol,
        notes=notes,
        latents=latents,
    )
    if group.is_main_rank:
        store(run, spec, result)
        save_per_clip(result, per_clip)
    return result


def _metrics(
    spec: Spec, graph: Graph, group: ProcessGroup, *, validation: bool
) -> tuple[Metrics, list[str]]:
    """The metrics that every process could load, and a note on each whose download failed."""
    failed_here: dict[str, str] = {}
    metrics = make_metrics(spec, graph, validation=validation, offline=failed_here)
    offline = {name: note for failed in group.gather(failed_here) for name, note in failed.items()}
    for name, note in offline.items():
        say(note)
        for found in metrics.values():
            found.pop(name, None)
    return metrics, list(offline.values())


def _sources(
    model: _Model,
    baselines: Baselines,
    loaded: Loaded,
    rows: int,
    files: ForecastFiles | None,
    *,
    posterior: bool,
) -> Iterator[Source]:
    schedule, varies = model.schedule, model.schedule.graph.stochastic
    contexts = schedule.contexts(loaded.batch)
    forecasts = model.forecasts(loaded, rows, posterior=False)
    if files:
        files.write_truth(loaded.truth, contexts)
        forecasts = files.write_forecasts(loaded.truth, forecasts)
    yield Source(MODEL, forecasts, varies)
    if posterior:
        yield Source(POSTERIOR, model.forecasts(loaded, rows, posterior=True), varies)
    yield from baselines.sources(contexts, schedule.phases(loaded.batch, model.hardware.device))


def _values(spec: Spec, keys: list[str]) -> dict[str, Any]:
    """The spec's values at dotted keys, as JSON has them; `None` for one that it has dropped."""
    flat = dict(flattened(spec.table()))
    return {key: plain(flat.get(key)) for key in keys}
