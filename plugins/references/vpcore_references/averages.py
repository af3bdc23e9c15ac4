"""Baselines that know the training data, and nothing of the context."""

import math
from collections.abc import Iterator, Mapping
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from vpcore.components import Baseline, Task, TrainingData
from vpcore.signals import Signal

MAX_CLIPS = 512
MAX_VALUES = 2**30
"""Of large frames, the mean takes only as many clips as have this many values, or 32."""
MAX_MEMBERS = 64
MAX_STORED_VALUES = 2**26
"""A climatology has fewer members where it would hold more values than this."""

_means: WeakKeyDictionary[TrainingData, Tensor] = WeakKeyDictionary()


def training_mean(data: TrainingData, task: Task) -> Tensor:
    """The mean target, or for labels the most common class. Baselines share one pass over it."""
    if data not in _means:
        signal = task.signal
        limit = min(MAX_CLIPS, max(32, MAX_VALUES // (len(task.times) * math.prod(signal.shape))))
        batches = (_sums(batch.flatten(0, 1), signal) for batch in data.clips(limit))
        sums = sum(batches, torch.zeros(()))
        _means[data] = sums.argmax(0) if signal.kind == "labels" else _ratio(sums, signal)
    return _means[data]


def _sums(values: Tensor, signal: Signal) -> Tensor:
    """Of each element: the count of each class, or the total and the count of known values."""
    if signal.kind == "labels":
        return torch.stack([(values == label).sum(0) for label in range(len(signal.names))])
    return torch.stack([values.nansum(0).double(), (~values.isnan()).sum(0)])


def _ratio(sums: Tensor, signal: Signal) -> Tensor:
    """An element that is never known gets the mean of its variable, or else of all."""
    totals, counts = sums
    axes = tuple(range(1 if signal.variables else 0, totals.ndim))
    overall = totals.sum(axes, keepdim=True) / counts.sum(axes, keepdim=True).clamp(min=1)
    mean = torch.where(counts > 0, totals / counts, overall)
    return mean if signal.needs_float64 else mean.float()


class Mean(Baseline):
    """The mean target of up to 512 training clips; for masks, each pixel's most common class."""

    order = 20

    def learn(self, data: TrainingData) -> dict[str, Tensor]:
        return {"mean": training_mean(data, self.task)}

    def is_ready(self, learnt: Mapping[str, Tensor]) -> bool:
        return "mean" in learnt

    def forecast(
        self, context: Tensor, phases: Tensor | None, learnt: Mapping[str, Tensor]
    ) -> list[Tensor]:
        mean = learnt["mean"].to(context.dtype)
        return [mean.expand(len(context), len(self.task.times), *mean.shape)]


class Climatology(Baseline):
    """The training frames at the same phase of the cycle, as an ensemble of up to 64.

    All phases have as many members as the rarest one. A missing value is the phase's mean.
    """

    order = 50

    @classmethod
    def applies(cls, task: Task) -> bool:
        return task.signal.kind != "labels" and _max_members(task.signal) > 1

    def learn(self, data: TrainingData) -> dict[str, Tensor]:
        signal, limit = self.task.signal, _max_members(self.task.signal)
        by_phase: list[list[Tensor]] = [[] for _ in range(signal.cycle or 0)]
        seen = 0
        for frames, phases in data.frames():
            seen += len(frames)
            for frame, phase in zip(frames, phases.tolist(), strict=True):
                if len(by_phase[phase]) < limit and not frame.isnan().all():
                    by_phase[phase].append(frame.clone())
            # The second test ends the search for a phase that is rare or absent.
            if min(map(len, by_phase)) == limit or seen > 4 * limit * len(by_phase):
                break
        count = min(map(len, by_phase))
        if not count:
            return {}
        members = torch.stack([torch.stack(found[:count]) for found in by_phase], dim=1)
        if signal.missing:
            members = torch.where(members.isnan(), members.nanmean(0), members)
            members = torch.where(members.isnan(), training_mean(data, self.task), members)
        return {"members": members}

    def is_ready(self, learnt: Mapping[str, Tensor]) -> bool:
        return "members" in learnt

    def forecast(
        self, context: Tensor, phases: Tensor | None, learnt: Mapping[str, Tensor]
    ) -> Iterator[Tensor]:
        if phases is None:
            return
        members = learnt["members"]  # [members, phases, ...]
        ahead = torch.stack([phases + time for time in self.task.times], dim=1) % members.shape[1]
        for member in members:
            yield member[ahead]


def _max_members(signal: Signal) -> int:
    if not signal.cycle:
        return 0
    return min(MAX_MEMBERS, MAX_STORED_VALUES // (signal.cycle * math.prod(signal.shape)))
