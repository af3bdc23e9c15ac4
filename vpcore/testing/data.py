"""The contracts of data sets and metrics."""

import json
from collections.abc import Mapping
from typing import Any

import torch

from vpcore.components import Batch, Dataset, Metric, PairMetric, Split, Window
from vpcore.signals import Signal
from vpcore.testing.rules import BATCH, STEPS, options_of, random_clips, require, same

SPLITS: tuple[Split, ...] = ("train", "val", "test")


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
            shape = (2, length, *signal.shape)
            require(values.shape == shape, f"shapes: {name} is {tuple(values.shape)}, not {shape}")
            require(
                signal.missing or values.isfinite().all(),
                f"missing: {name} has NaN, but does not declare it",
            )
            require(
                same(values[1:], alone.streams[name]),
                f"index: a clip of {name} depends on more than its index",
            )
        first = next(iter(dataset.streams))
        repeats = any(same(batch.streams[first][0], other.streams[first][0]) for other in batches)
        require(not repeats, f"splits: {split} starts with a clip of another split")
        batches.append(batch)


def check_metric(
    cls: type[Metric], signal: Signal, options: Mapping[str, Any] | None = None
) -> None:
    """Check a metric: a finite score for each clip and step on its own, in its direction."""
    metric = cls(options_of(cls, options), signal)
    require(signal.kind in cls.kinds, f"kinds: {signal.kind} is not among {cls.kinds}")
    require(metric.convention, "convention: write a docstring that says exactly what is computed")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        forecast, target = random_clips(signal), random_clips(signal)
    score, perfect = (metric.score(x, metric.prepare(target)) for x in (forecast, target))
    for part in (*score, *perfect):
        require(
            part.shape[:2] == (BATCH, STEPS),
            f"shapes: scores are {tuple(part.shape)}, not [batch, time]",
        )
        require(part.isfinite().all(), "finite: a score is not, perhaps that of a perfect forecast")
    alone = metric.score(forecast[:1, :1], metric.prepare(target[:1, :1]))
    require(
        same(alone.value, score.value[:1, :1]), "batch-mates: other clips or steps change a score"
    )
    gain = (perfect.value - score.value).mean() * (1 if cls.higher_is_better else -1)
    require(
        gain > 0 or isinstance(metric, PairMetric),
        "direction: a perfect forecast does not score best",
    )
