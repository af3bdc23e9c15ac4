"""The baseline for what moves."""

from collections.abc import Mapping

import torch
from torch import Tensor

from vpcore.components import Baseline, Task


class ConstantVelocity(Baseline):
    """Each joint, or the root, goes on in a straight line as in the context's last step."""

    order = 15

    @classmethod
    def applies(cls, task: Task) -> bool:
        return task.signal.kind in ("pose", "path", "skeleton") and len(task.context) > 1

    def forecast(
        self, context: Tensor, phases: Tensor | None, learnt: Mapping[str, Tensor]
    ) -> list[Tensor]:
        task, last = self.task, context[:, -1]
        velocity = ((last - context[:, -2]) / -task.context[-2]).nan_to_num()
        velocity[..., 3:] = 0  # a skeleton's orientations stay
        if task.signal.missing:
            # A missing joint starts from where it was last seen.
            for earlier in reversed(context.unbind(1)):
                last = torch.where(last.isnan(), earlier, last)
        return [torch.stack([last.nan_to_num() + time * velocity for time in task.times], 1)]
