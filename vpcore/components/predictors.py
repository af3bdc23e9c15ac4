"""The nodes that carry a model forward in time."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor

from vpcore.components.base import Node
from vpcore.signals import Signal

State = Any
"""Tensors with the batch first, in any nest of tuples, lists and dicts; `None` at the start."""


class Predictor(Node):
    """Its output at one tick is about the next tick."""


class RecurrentPredictor(Predictor, ABC):
    """Reads one tick and predicts the next. The core runs its clock and its feedback."""

    takes_latent: bool = False
    """Whether a latent model may drive this predictor; `site.latent` then describes `z`."""

    @abstractmethod
    def advance(self, x: Tensor, z: Tensor | None, state: State) -> tuple[Tensor, State]:
        """Run one tick or many. Output `t` may depend on inputs up to `t` and no later."""

    def skim(self, x: Tensor, z: Tensor | None, state: State, keep: int) -> tuple[Tensor, State]:
        """As `advance`, when only the last `keep` outputs are read. Override it to save work."""
        output, state = self.advance(x, z, state)
        return (output[:, -keep:] if keep < x.shape[1] else output), state

    def prepare(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        """What the prior reads, causally, with a state of its own. By default the input."""
        return x, state

    @classmethod
    def prepared(cls, options: Any, signal: Signal) -> Signal:
        """What `prepare` makes of this input."""
        return signal


class DirectPredictor(Predictor, ABC):
    """Reads the whole context and answers with many steps at once."""

    block: int | None = None
    """The most steps of one call. Past it, the core feeds the forecast back as a new context."""

    @abstractmethod
    def forecast(self, context: Tensor, steps: int) -> Tensor:
        """The next `steps` steps. A longer forecast must begin with a shorter one."""
