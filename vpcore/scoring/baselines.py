"""The two forecasts that need no model: the last context frame, and the training data's mean."""

import torch
from torch import Tensor

from vpcore.data import Clips
from vpcore.graph import Graph
from vpcore.signals import UNLABELLED, Signal

MOST_CLIPS = 512
AT_ONCE = 16


def training_means(graph: Graph, clips: Clips) -> dict[str, Tensor]:
    """For each head, its mean target over a seeded draw of training clips; for labels, the mode."""
    totals: dict[str, Tensor] = {}
    positions = range(min(clips.size, MOST_CLIPS))
    for start in positions[::AT_ONCE]:
        batch = clips.drawn(positions[start : start + AT_ONCE], seed=0)
        for head, stream in graph.topology.heads.items():
            times = graph.topology.times(head, graph.horizon)
            values = graph.expected(head, batch.streams[stream], times).flatten(0, 1)
            totals[head] = totals.get(head, 0) + _sums(values, graph.results[head])
    return {
        head: sums.argmax(0) if graph.results[head].kind == "labels" else _ratio(sums)
        for head, sums in totals.items()
    }


def _sums(values: Tensor, signal: Signal) -> Tensor:
    if signal.kind == "labels":
        return torch.stack([(values == label).sum(0) for label in range(len(signal.names))])
    return torch.stack([values.nansum(0), (~values.isnan()).sum(0)]).double()


def _ratio(sums: Tensor) -> Tensor:
    overall = sums[0].sum() / sums[1].sum().clamp(min=1)
    return torch.where(sums[1] > 0, sums[0] / sums[1], overall).float()


def trivial_forecasts(last: Tensor, mean: Tensor, steps: int) -> dict[str, Tensor]:
    """Both baselines, from the last context step `[batch, 1, ...]`. The mean fills its gaps."""
    gaps = last.isnan() if last.is_floating_point() else last == UNLABELLED
    shape = (len(last), steps, *mean.shape)
    return {"copy_last": torch.where(gaps, mean, last).expand(shape), "mean": mean.expand(shape)}
