"""Score one split of a run, over all processes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from vpcore.components import Batch, Dataset, EnsembleMetric, Split
from vpcore.data import Clips, move, open_dataset
from vpcore.devices import Hardware, ProcessGroup
from vpcore.errors import UserError
from vpcore.graph import Graph, Noise
from vpcore.progress import progress
from vpcore.runs import Run
from vpcore.runs.building import differences
from vpcore.runs.tensors import load_tensors, save_tensors
from vpcore.scoring.baselines import training_means
from vpcore.scoring.findings import findings
from vpcore.scoring.latents import latent_curves
from vpcore.scoring.results import Result, store
from vpcore.scoring.scorer import Scorer, make_metrics
from vpcore.spec import Spec


def clip_count(spec: Spec, clips: Clips) -> int:
    """How many clips of a split are scored."""
    limit = spec.train.validation_clips if clips.split == "val" else clips.size
    return min(clips.size, limit, spec.eval.clips or limit)


def own_batches(
    spec: Spec, clips: Clips, group: ProcessGroup, hardware: Hardware
) -> Iterator[tuple[Batch, Noise]]:
    """This process's share of the clips that are scored, on its device."""
    mine, most = group.shard(range(clip_count(spec, clips))), spec.eval.batch_size
    for start in range(0, len(mine), most):
        indices = mine[start : start + most]
        noise = Noise.of(spec.eval.seed, 0, indices).to(hardware.device)
        yield move(clips.batch(indices), hardware.device), noise


def open_run_data(run: Run, spec: Spec) -> Dataset:
    """The run's data, which must still be what its model was built for."""
    dataset = open_dataset(spec, run.facts)
    for name, signal in run.streams.items():
        now = dataset.streams.get(name)
        if now and (now.shape, now.range, now.names) != (signal.shape, signal.range, signal.names):
            raise UserError(
                f"the stream {name!r} was {signal} with the range {signal.range} when {run.path} "
                f"was built, and is now {now} with {now.range}. Build a new run for this data."
            )
    for head in spec.heads_without(dataset.streams):
        raise UserError(f"the data has no target for {head!r} now. Add --set head.{head}=false")
    return dataset


@torch.no_grad()
def score_run(
    run: Run, spec: Spec, split: Split, group: ProcessGroup, dataset: Dataset | None = None
) -> Result:
    """Score the test split by the spec's protocol, or the validation split with one sample."""
    validation, options = split == "val", spec.eval
    hardware = Hardware.choose(spec.train.device, options.precision)
    graph, weights = run.trained_graph(spec)
    graph.to(hardware.device)
    metrics = make_metrics(spec, graph, validation=validation)
    dataset = dataset or open_run_data(run, spec)
    horizon = graph.horizon if validation else options.horizon or graph.horizon
    samples = 1 if validation else options.samples
    clips = Clips(dataset, split, graph.window(horizon))
    count, most = clip_count(spec, clips), options.batch_size
    steps_at = {head: _steps_at(spec, graph, head, horizon) for head in metrics}

    means = _means(run, spec, graph, dataset, group)
    scorer = Scorer(graph, hardware, metrics, means, horizon, samples, most, options.posterior)
    with progress(f"Scoring {split}") as update:
        for done, (batch, noise) in enumerate(own_batches(spec, clips, group, hardware), 1):
            scorer.add(batch, noise)
            update(min(1, done * most * group.size / count))
    scorer.pool(group)

    scores: dict[str, Any] = defaultdict(lambda: {head: {} for head in metrics})
    for (source, head, name), tally in scorer.tallies.items():
        if tally.parts:
            best = not isinstance(metrics[head][name], EnsembleMetric)
            scores[source][head][name] = tally.result(
                graph.results[head], steps_at[head], best=best
            )

    result: Result = {
        "clips": count,
        "samples": samples,
        "scores": scores["model"],
        "baselines": {name: scores[name] for name in ("copy_last", "mean")},
        "times": {head: list(graph.topology.times(head, horizon)) for head in metrics},
        "latents": latent_curves(graph, hardware, clips, count, horizon, options.seed, most),
        "protocol": {
            "dataset": spec.data.use,
            "split": split,
            "context": graph.topology.context,
            "horizon": horizon,
            "stride": spec.data.options.stride,
            "shapes": {head: str(signal) for head, signal in graph.results.items()},
            "stochastic": graph.stochastic,
            "seed": options.seed,
            "precision": options.precision,
            **weights,
            "overridden": differences(run.spec, spec),
            "conventions": {
                h: {n: m.convention for n, m in ms.items()} for h, ms in metrics.items()
            },
        },
        "notes": [*dataset.notes, *filter(None, [clips.left_out])],
    }
    if "posterior" in scores:
        result["posterior"] = {"saw_the_future": True, "scores": scores["posterior"]}
    result["findings"] = list(findings(result, metrics, scorer.signs))
    if group.is_main_rank:
        store(run, spec, result)
    return result


def _steps_at(spec: Spec, graph: Graph, head: str, horizon: int) -> dict[int, int]:
    """For each of `eval.milliseconds` at which this head has a step, the step's index."""
    fps = graph.streams[graph.topology.heads[head]].fps
    if spec.eval.milliseconds and not fps:
        place = spec.document.place("eval", "milliseconds")
        raise UserError(f"{place}: the data has no frame rate. Set data.fps, or remove this key.")
    stride, times = spec.data.options.stride, graph.topology.times(head, horizon)
    steps = {round(1000 * t * stride / fps): index for index, t in enumerate(times) if fps}
    return {ms: steps[ms] for ms in spec.eval.milliseconds if ms in steps}


def _means(
    run: Run, spec: Spec, graph: Graph, dataset: Dataset, group: ProcessGroup
) -> dict[str, Tensor]:
    """The mean baseline. The run keeps it, to be scored on data without a train split."""
    path = run.path / "means.safetensors"
    reshaped = any(key.startswith("head.") for key in differences(run.spec, spec))
    if path.exists() and run.started and not reshaped:
        return load_tensors(path)
    means = training_means(graph, Clips(dataset, "train", graph.window()))
    if group.is_main_rank and run.started and spec.data == run.spec.data and not reshaped:
        save_tensors(path, means, {})
    return means
