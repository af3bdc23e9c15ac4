"""Metrics give a value and a weight for each clip and step. The core does the averaging."""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from vpcore.components.base import Component
from vpcore.signals import Kind, Signal


class Score(NamedTuple):
    """Both `[batch, time]`, or `[batch, time, classes]` for a score that is a mean over classes."""

    value: Tensor
    """Finite, even where the weight is 0."""
    weight: Tensor
    """0 where there is nothing to score."""


def masked_mean(values: Tensor, known: Tensor | None = None) -> Score:
    """The mean of each step's known values; a step without any has no weight."""
    if known is None:
        mean = values.mean(tuple(range(2, values.ndim)))
        return Score(mean, torch.ones_like(mean))
    count = known.flatten(2).sum(2)
    total = torch.where(known, values, 0).flatten(2).sum(2)
    return Score(total / count.clamp(min=1), (count > 0).to(total.dtype))


class Metric(Component, ABC):
    """Compares a head's readout with the truth, both in the units in which they are scored."""

    kinds: ClassVar[tuple[Kind, ...]]
    """The kinds of result that it applies to."""
    higher_is_better: ClassVar[bool] = False
    in_validation: ClassVar[bool] = True
    """False for a metric that is slow or needs a download: only `eval` then computes it."""

    def __init__(self, options: Any, signal: Signal) -> None:
        self.options = options
        self.signal = signal

    @property
    def convention(self) -> str:
        """Exactly what is computed, stored with every result: the class's docstring by default."""
        return " ".join((self.__doc__ or "").split())

    @classmethod
    def objection(cls, options: Any, signal: Signal) -> str | None:
        """Why a signal of a fitting kind cannot be scored, such as "needs 3 channels"."""
        return None

    def prepare(self, target: Tensor) -> Any:
        """Work on the target that all samples and baselines share; `score` gets the result."""
        return target

    @abstractmethod
    def score(self, forecast: Tensor, target: Any) -> Score:
        """Score one sample of each clip."""


class EnsembleMetric(Metric):
    """A score of all samples of a clip together, such as the CRPS."""

    @abstractmethod
    def score_ensemble(self, samples: Tensor, target: Any) -> Score:
        """Score `[samples, batch, time, ...]`. A single sample is a deterministic forecast."""

    def score(self, forecast: Tensor, target: Any) -> Score:
        return self.score_ensemble(forecast[None], target)


class PairMetric(EnsembleMetric):
    """A property of the forecast distribution, estimated from successive pairs of samples."""

    @abstractmethod
    def score_pair(self, first: Tensor, second: Tensor, target: Any) -> Score:
        """Score two independent samples of each clip."""

    def score_ensemble(self, samples: Tensor, target: Any) -> Score:
        pairs = pairwise(samples) if len(samples) > 1 else [(samples[0], samples[0])]
        scores = [self.score_pair(first, second, target) for first, second in pairs]
        return Score(*(torch.stack(parts).mean(0) for parts in zip(*scores, strict=True)))
