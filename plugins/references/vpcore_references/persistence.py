"""Baselines that repeat steps of the context."""

from collections.abc import Mapping

import torch
from torch import Tensor

from vpcore.components import Baseline, Task, TrainingData
from vpcore.signals import UNLABELLED
from vpcore_references.averages import training_mean


class FromContext(Baseline):
    """A baseline that reads the context, and fills its gaps with the training data's mean."""

    def learn(self, data: TrainingData) -> dict[str, Tensor]:
        has_gaps = self.task.signal.missing or self.task.signal.kind in ("labels", "points")
        return {"mean": training_mean(data, self.task)} if has_gaps else {}

    def filled(self, steps: Tensor, context: Tensor, learnt: Mapping[str, Tensor]) -> Tensor:
        """Some steps without gaps. Without training data, each channel's mean fills them."""
        if self.task.signal.kind == "labels":
            return torch.where(steps == UNLABELLED, learnt.get("mean", 0), steps)
        if "mean" in learnt:
            return torch.where(steps.isnan(), learnt["mean"].to(steps.dtype), steps)
        if not self.task.signal.missing:
            return steps
        axes = (1, 3, 4) if self.task.signal.is_map else (1,)
        return torch.where(steps.isnan(), context.nanmean(axes, keepdim=True).nan_to_num(), steps)


class CopyLast(FromContext):
    """The last context frame, or its label, at every step."""

    order = 10

    def forecast(
        self, context: Tensor, phases: Tensor | None, learnt: Mapping[str, Tensor]
    ) -> list[Tensor]:
        last = self.filled(context[:, -1:], context, learnt)
        return [last.expand(-1, len(self.task.times), *last.shape[2:])]


class Periodic(FromContext):
    """The latest context frame at the same phase of the cycle, such as the same hour yesterday."""

    order = 40

    @classmethod
    def applies(cls, task: Task) -> bool:
        return len(_same_phase(task)) == len(task.times)

    def forecast(
        self, context: Tensor, phases: Tensor | None, learnt: Mapping[str, Tensor]
    ) -> list[Tensor]:
        steps = torch.stack([context[:, step] for step in _same_phase(self.task)], dim=1)
        return [self.filled(steps, context, learnt)]


def _same_phase(task: Task) -> list[int]:
    """For each forecast step whose phase the context has, the latest context step with it."""
    cycle = task.signal.cycle
    if not cycle:
        return []
    latest = {time % cycle: step for step, time in enumerate(task.context)}
    return [latest[time % cycle] for time in task.times if time % cycle in latest]
