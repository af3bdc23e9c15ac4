"""Metrics give a value and a weight for each clip and step. The core does the averaging."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from vpcore.components.base import Component
from vpcore.errors import UserError
from vpcore.signals import Kind, Signal


class DownloadError(UserError):
    """A metric cannot fetch its default weights. `eval` leaves it out, with this message."""


class Score(NamedTuple):
    """Both `[batch, time]`, or `[batch, time, classes]` for a score that is a mean over classes."""

    value: Tensor
    """Finite, even where the weight is 0."""
    weight: Tensor
    """0 where there is nothing to score."""


_ROW_WEIGHTS: dict[tuple[object, ...], Tensor] = {}
"""They stay on their device, since a CUDA graph cannot copy from the host."""


def row_weights(signal: Signal, like: Tensor) -> Tensor | None:
    """`[height, 1]`: the area of each row's cells over the mean, on a latitude-longitude grid."""
    if not signal.latitudes:
        return None
    key = signal.latitudes, like.dtype, like.device
    if key not in _ROW_WEIGHTS:
        with torch.inference_mode(False):  # training may use them later
            areas = torch.tensor(signal.latitudes, dtype=torch.float64).deg2rad().cos().clamp(min=0)
            weights = (areas / areas.mean()).to(like.dtype)[:, None]
            _ROW_WEIGHTS[key] = weights.to(like.device, non_blocking=like.is_cuda)
    return _ROW_WEIGHTS[key]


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
    usual: ClassVar[bool] = False
    """Whether `vpcore score` gives it when no metric is named. Subclasses do not inherit this."""
    ranked: ClassVar[bool] = True
    """False if neither a higher nor a lower value is better, as for a bias."""
    ideal: ClassVar[float | None] = None
    """The value to aim for, if the metric is not ranked."""
    differentiable: ClassVar[bool] = True
    """False for a metric that is of no use as a loss."""
    scores_one_sample: ClassVar[bool] = True
    """Whether `score` judges each sample of each clip, so that there is a best of N."""
    stepwise: ClassVar[bool] = True
    """False if a step's score depends on the clip's other steps, as that of a velocity does."""
    weighs_by_area: ClassVar[bool] = False
    """Whether it takes `row_weights` into account, which results then say."""
    unit: ClassVar[str] = ""
    """The units of its values, in which `{}` stands for the data's: `"{}²"` or `"dB"`."""

    reported_thresholds: Sequence[float] = ()
    """With several, a score's last axis has an entry for each, and each is reported too."""

    def __init__(self, options: Any, signal: Signal) -> None:
        self.options = options
        self.signal = signal

    @property
    def convention(self) -> str:
        """Exactly what is computed, stored with every result: the class's docstring by default."""
        return " ".join((self.__doc__ or "").split())

    @property
    def direction(self) -> int | None:
        """1 if higher is better, -1 if lower is, and None if the metric is not ranked."""
        if not self.ranked:
            return None
        return 1 if self.higher_is_better else -1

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

    def summarise(self, means: Tensor, weights: Tensor) -> Tensor:
        """The reported value, from the weighted means `[..., classes]` of any clips and steps.

        By default it is the mean over the classes that occur. A root or a ratio that is taken
        here is pooled over all those clips and steps.
        """
        occurs = weights > 0
        return torch.where(occurs, means, 0).sum(-1) / occurs.sum(-1)


class EnsembleMetric(Metric):
    """A score of all samples of a clip together, such as the CRPS."""

    scores_one_sample = False
    needs_two_samples: ClassVar[bool] = False
    """Whether it is left out when a stochastic model has given only one sample."""

    @abstractmethod
    def score_ensemble(self, samples: Tensor, target: Any) -> Score:
        """Score `[samples, batch, time, ...]`. A single sample is a deterministic forecast."""

    def score(self, forecast: Tensor, target: Any) -> Score:
        return self.score_ensemble(forecast[None], target)


class PairMetric(EnsembleMetric):
    """A property of the forecast distribution, estimated from successive pairs of samples."""

    ranked = False
    needs_two_samples = True

    @abstractmethod
    def score_pair(self, first: Tensor, second: Tensor, target: Any) -> Score:
        """Score two independent samples of each clip."""

    def score_ensemble(self, samples: Tensor, target: Any) -> Score:
        pairs = pairwise(samples) if len(samples) > 1 else [(samples[0], samples[0])]
        scores = [self.score_pair(first, second, target) for first, second in pairs]
        return Score(*(torch.stack(parts).mean(0) for parts in zip(*scores, strict=True)))


class PooledMetric(Metric):
    """A score of a whole split that no single clip has, such as a distance between distributions.

    Its state is a dict of tensors. The core merges the states of batches and of processes in any
    order, on the CPU.
    """

    differentiable = False
    scores_one_sample = False

    @abstractmethod
    def update(self, forecast: Tensor, target: Any) -> dict[str, Tensor]:
        """The state of one sample of some clips."""

    def merge(self, first: dict[str, Tensor], second: dict[str, Tensor]) -> dict[str, Tensor]:
        """The state of the clips of both. By default states are sums."""
        return {name: first[name] + second[name] for name in first}

    @abstractmethod
    def compute(self, state: dict[str, Tensor]) -> float:
        """The score; NaN if there are too few clips for one."""

    def score(self, forecast: Tensor, target: Any) -> Score:
        raise TypeError(f"{type(self).__name__} scores whole splits, not clips")
