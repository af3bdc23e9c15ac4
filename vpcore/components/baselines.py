"""Baselines are forecasts without a model. They are scored beside it, on the same clips."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar, Protocol

import attrs
from torch import Tensor

from vpcore.components.base import Component
from vpcore.signals import Signal


@attrs.frozen(kw_only=True)
class Task:
    """What one head forecasts. Times are in the data's own frames, from the last of the context."""

    signal: Signal
    context: tuple[int, ...]
    """The time of each step that is seen. The last is 0."""
    times: tuple[int, ...]
    """The time of each step that is forecast."""


class TrainingData(Protocol):
    """A head's targets in the training split: on the CPU, in the units of scores, shuffled."""

    def clips(self, limit: int) -> Iterator[Tensor]:
        """Batches `[batch, time, ...]` of the forecast steps of up to `limit` clips."""

    def frames(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of single frames `[batch, ...]` with their phases in the signal's cycle.

        Each frame comes once. There are none if the data set gives no phases.
        """


class Baseline(Component, ABC):
    """Built as `Class(task)` for each head that it applies to."""

    order: ClassVar[int] = 100
    """Tables show baselines by this, the simplest first."""

    def __init__(self, task: Task) -> None:
        self.task = task

    @classmethod
    def applies(cls, task: Task) -> bool:
        """Whether it can make this forecast, and is worth its cost there."""
        return True

    def learn(self, data: TrainingData) -> dict[str, Tensor]:
        """What it needs of the training data. The run stores it until that data changes."""
        return {}

    def is_ready(self, learnt: Mapping[str, Tensor]) -> bool:
        """Whether it can forecast with this. Without training data, `learnt` is empty."""
        return True

    @abstractmethod
    def forecast(
        self, context: Tensor, phases: Tensor | None, learnt: Mapping[str, Tensor]
    ) -> Iterable[Tensor]:
        """Its members, each `[batch, time, ...]` without missing values; for most, a list of one.

        Args:
            context: `[batch, time, ...]` in the units of scores, with missing values as they are.
            phases: `[batch]`: where the last context frame lies in the signal's cycle, if known.
            learnt: What `learn` gave, on the context's device.
        """
