"""What plugs into the training loop: optimisers and callbacks."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import attrs
import torch
from torch import Tensor, nn

from vpcore.components.base import Component
from vpcore.components.datasets import Batch
from vpcore.signals import Signal

ParameterGroups = list[dict[str, Any]]


class Optimizer(Component, ABC):
    """Makes a torch optimiser. Its `Options` are the table `train.optimizer_options`."""

    def __init__(self, options: Any) -> None:
        self.options = options

    @abstractmethod
    def create(
        self, groups: ParameterGroups, betas: tuple[float, float], dtype: torch.dtype
    ) -> torch.optim.Optimizer:
        """An optimiser whose state for each parameter is tensors, which checkpoints then hold.

        Args:
            groups: Each has `params`, `lr` and `weight_decay`. The core sets `lr` at every step.
            betas: `train.betas`.
            dtype: The type of the model's matrix products.
        """


@attrs.frozen(kw_only=True)
class Training:
    """What a callback may know of the training that it is part of."""

    model: nn.Module
    weights: Mapping[str, Tensor]
    """The entries of its `state_dict` that are not frozen. Training changes them in place."""
    streams: Mapping[str, Signal]
    """As training sees them, after any crop."""
    context: int
    """Frames seen."""
    folder: Path
    """The run's."""
    step: int
    """Steps done before this start."""
    is_main_rank: bool
    """Callbacks run in every process. Only this one should write files."""


class Callback(Component):
    """Follows a training. `train.NAME` is `true`, the value of its first option, or a table."""

    changes_weights: ClassVar[bool] = False
    """Whether it has a say in the weights. If so, it cannot change once a run has started."""

    def __init__(self, options: Any, training: Training) -> None:
        self.options, self.training = options, training

    def on_batch(self, batch: Batch, seeds: Sequence[int]) -> Batch:
        """The clips to learn from in place of these. Draw at random from each clip's own seed."""
        return batch

    def on_step(self, step: int) -> None:
        """After the optimiser has made this step, counted from 1."""

    def on_log(self, row: Mapping[str, Any]) -> None:
        """After a row is added to `log.jsonl`, on the main rank."""

    def weights(self) -> Mapping[str, Tensor]:
        """Entries of the model's `state_dict` to validate and to forecast with, in their place."""
        return {}

    def state_dict(self) -> Mapping[str, Tensor]:
        """What checkpoints must hold for a resumed run to be the same."""
        return {}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Take back what `state_dict` gave."""

    def close(self) -> None:
        """At the end of training, however it ends."""
