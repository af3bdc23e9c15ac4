"""Averaged weights."""

from collections.abc import Mapping
from typing import Annotated

import attrs
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from vpcore.bounds import Bounds
from vpcore.components import Callback, Training


class Ema(Callback):
    """An exponential moving average of the weights is validated, stored as best and last, and used.

    It starts from the weights after the first step. Running statistics are averaged too.
    """

    changes_weights = True

    @attrs.frozen(kw_only=True)
    class Options:
        decay: Annotated[float, Bounds(0, 0.999999)] = 0.999
        """The share of the average that each step keeps."""

    def __init__(self, options: Options, training: Training) -> None:
        super().__init__(options, training)
        self.update = get_ema_multi_avg_fn(options.decay)
        self.current = {name: x for name, x in training.weights.items() if x.is_floating_point()}
        self.average = {name: x.clone() for name, x in self.current.items()}

    def on_step(self, step: int) -> None:
        if step == 1:
            self.load_state_dict(self.current)
        self.update(list(self.average.values()), list(self.current.values()), step)

    def weights(self) -> Mapping[str, Tensor]:
        return self.average

    def state_dict(self) -> Mapping[str, Tensor]:
        return self.average

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for name, x in self.average.items():
            x.copy_(state[name])
