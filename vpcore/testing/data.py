"""The contracts of data sets and metrics."""

import json
import math
from collections.abc import Mapping
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from vpcore.components import (
    Batch,
    Dataset,
    EnsembleMetric,
    Metric,
    PairMetric,
    PooledMetric,
    Score,
    Split,
    Window,
)
from vpcore.scoring.tally import summarised, weighted_sums
from vpcore.signals import Signal
from vpcore.testing.rules import BATCH, STEPS, options_of, random_clips, require, same

SPLITS: tuple[Split, ...] = ("train", "val", "test")
SAMPLES = 3


def check_dataset(cls: type[Dataset], options: Mapping[str, Any] | None = None) -> None:
    """Check a data set: shapes are true, a clip depends on its index alone, and splits differ."""
    settings = options_of(cls, options)
    length = settings.context + settings.horizon
    window = Window(settings.context, length, length)
    dataset = cls(settings, {})
    reopened = cls(settings, json.loads(json.dumps(dataset.facts)))
    batches: list[Batch] = []
    for split in SPLITS:
        size = dataset.size(split, window)
        require(size > 0, f"splits: {split} is empty")
        batch = dataset.batch(split, [0, size - 1], window)
        alone = reopened.batch(split, [size - 1], window)
        for name, signal in dataset.streams.items():
            values = batch.streams[name]
            shape = (2, 1 if signal.role == "static" else length, *signal.shape)
            require(values.shape == shape, f"shapes: {name} is {tuple(values.shape)}, not {shape}")
            require(
                signal.missing or values.isfinite().all(),
                f"missing: {name} has NaN, but does not declare it",
            )
            require(
                same(values[1:], alone.streams[name]),
                f"index: a clip of {name} depends on more than its index",
            )
        for field in ("names", "categories", "blocks", "phases"):
            own = list(getattr(batch, field))
            require(len(own) in (0, 2), f"shapes: {field} must be empty, or have one for each clip")
            require(
                own[1:] == list(getattr(alone, field)),
                f"index: a clip's entry in {field} depends on more than its index",
            )
        first = next(name for name, x in dataset.streams.items() if x.role == "observed")
        repeats = any(same(batch.streams[first][0], other.streams[first][0]) for other in batches)
        require(not repeats, f"splits: {split} starts with a clip of another split")
        batches.append(batch)


def check_metric(
    cls: type[Metric], signal: Signal, options: Mapping[str, Any] | None = None
) -> None:
    """Check a metric: finite scores in its direction, however the clips are put in batches."""
    metric = cls(options_of(cls, options), signal)
    require(signal.kind in cls.kinds, f"kinds: {signal.kind} is not among {cls.kinds}")
    require(metric.convention, "convention: write a docstring that says exactly what is computed")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        target, *samples = (_in_range(random_clips(signal), signal) for _ in range(SAMPLES + 1))
    forecast, perfect = torch.stack(samples), torch.stack([target] * SAMPLES)
    if signal.missing and target.is_floating_point():
        target[0, 0] = torch.nan  # a whole step
        torch.atleast_2d(target[1, 1])[..., 0, :] = torch.nan  # a row of another
    check = _check_pooled if isinstance(metric, PooledMetric) else _check_clips
    ordinary, best = check(metric, forecast, target), check(metric, perfect, target)
    if metric.direction is not None:
        gain = metric.direction * (best - ordinary)
        require(gain > 0, "direction: a perfect forecast does not score best")


def _in_range(values: Tensor, signal: Signal) -> Tensor:
    """Values from 0 to 1, stretched to each variable's range."""
    if not (signal.variables and signal.is_map):
        return values
    low, high = torch.tensor([x.range for x in signal.variables], dtype=torch.float64).T
    values = values * (high - low)[:, None, None] + low[:, None, None]
    return values if signal.needs_float64 else values.float()


def _check_clips(metric: Metric, samples: Tensor, target: Tensor) -> float:
    """Check a metric that scores each clip and step. Returns its value for all of them."""

    def scored(samples: Tensor, target: Tensor) -> Score:
        if isinstance(metric, EnsembleMetric):
            return metric.score_ensemble(samples, metric.prepare(target))
        return metric.score(samples[0], metric.prepare(target))

    score = scored(samples, target)
    for values in (*score, *scored(samples[:1], target)):
        require(
            values.shape[:2] == (BATCH, STEPS) and values.ndim <= 3,
            f"shapes: scores are {tuple(values.shape)}, not [batch, time]",
        )
        require(
            values.isfinite().all(),
            "finite: a score is not; perhaps for a perfect forecast, one sample or a missing value",
        )
    if len(metric.reported_thresholds) > 1:
        require(
            score.value.shape[2:] == (len(metric.reported_thresholds),),
            "shapes: scores need a last axis with one entry for each threshold",
        )
    # The first and the last clip are each scored alone; for a stepwise metric, at one step only.
    for end in (slice(1), slice(-1, None)):
        part = (end, end if metric.stepwise else slice(None))
        alone = scored(samples[:, *part], target[part])
        require(
            same(alone.value, score.value[part]) and same(alone.weight, score.weight[part]),
            "batch-mates: other clips or steps change a score",
        )
    if isinstance(metric, EnsembleMetric) and not isinstance(metric, PairMetric):
        require(
            same(scored(samples.roll(1, 0), target).value, score.value),
            "order: the order of the samples changes a score",
        )
    return float(summarised(metric, weighted_sums(score).sum((1, 2))))


def _check_pooled(metric: Metric, samples: Tensor, target: Tensor) -> float:
    """Check a metric that pools over a split. Returns its value for all the clips."""
    assert isinstance(metric, PooledMetric)

    def state(clips: slice) -> dict[str, Tensor]:
        found = metric.update(samples[0, clips], metric.prepare(target[clips]))
        require(
            isinstance(found, dict) and all(isinstance(x, Tensor) for x in found.values()),
            "state: update must give a dict of tensors",
        )
        return found

    whole = metric.compute(state(slice(None)))
    require(math.isfinite(whole), "finite: the score is not, perhaps that of a perfect forecast")
    merged = reduce(metric.merge, [state(slice(i, i + 1)) for i in reversed(range(BATCH))])
    require(
        math.isclose(metric.compute(merged), whole, rel_tol=1e-3, abs_tol=1e-4),
        "merge: clips that are merged score otherwise than in one batch",
    )
    return whole
