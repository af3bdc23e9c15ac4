"""The nodes that carry a model forward in time."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor

from vpcore.components.base import Node
from vpcore.components.metrics import Score
from vpcore.signals import Signal

State = Any
"""Tensors with the batch first, in any nest of tuples, lists and dicts; `None` at the start."""


class Predictor(Node):
    """Its output at one tick is about the next tick."""

    takes_conditions: ClassVar[bool] = False
    """Whether it reads further wires, such as actions. `site.conditions` describes them, and they
    follow the other arguments of its methods."""


class RecurrentPredictor(Predictor, ABC):
    """Reads one tick and predicts the next. The core runs its clock and its feedback.

    A condition has a step for each tick: the actions that lead to the predicted frame, side by
    side, or the known inputs that describe it.
    """

    takes_latent: bool = False
    """Whether a latent model may drive this predictor; `site.latent` then describes `z`."""

    @abstractmethod
    def advance(
        self, x: Tensor, z: Tensor | None, state: State, *conditions: Any, **noise: Any
    ) -> tuple[Tensor, State]:
        """Run one tick or many. Output `t` may depend on inputs up to `t` and no later."""

    def skim(
        self, x: Tensor, z: Tensor | None, state: State, keep: int, *conditions: Any, **noise: Any
    ) -> tuple[Tensor, State]:
        """As `advance`, when only the last `keep` outputs are read. Override it to save work."""
        output, state = self.advance(x, z, state, *conditions, **noise)
        return (output[:, -keep:] if keep < x.shape[1] else output), state

    def prepare(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        """What the prior reads, causally, with a state of its own. By default the input."""
        return x, state

    @classmethod
    def prepared(cls, options: Any, signal: Signal) -> Signal:
        """What `prepare` makes of this input."""
        return signal


class SkimmingPredictor(RecurrentPredictor, ABC):
    """A recurrent predictor that implements `skim` alone."""

    def advance(
        self, x: Tensor, z: Tensor | None, state: State, *conditions: Any, **noise: Any
    ) -> tuple[Tensor, State]:
        return self.skim(x, z, state, x.shape[1], *conditions, **noise)

    @abstractmethod
    def skim(
        self, x: Tensor, z: Tensor | None, state: State, keep: int, *conditions: Any, **noise: Any
    ) -> tuple[Tensor, State]:
        """Run one tick or many, and give the last `keep` outputs."""


class DirectPredictor(Predictor, ABC):
    """Reads the whole context and answers with many steps at once.

    An observed condition has the context's steps, and a latent's sample has one. An action, known
    or static one has `context + steps`, of which step `i` leads to frame `i` or describes it.
    A forecast frame must not depend on later steps of an action or a known input.
    """

    block: int | None = None
    """The most steps of one call. Past it, the core feeds the forecast back as a new context."""
    notes_feedback: ClassVar[bool] = False
    """Whether `encode_context` gets the keyword `fed_back=True` for every block after the first."""

    @abstractmethod
    def forecast(self, context: Any, steps: int, *conditions: Any, **noise: Any) -> Tensor:
        """The next `steps` steps. A longer forecast must begin with a shorter one."""

    def encode_context(self, context: Tensor, *conditions: Any, **unused: Any) -> State:
        """Work that all samples of a clip share, and that so runs once.

        If this is overridden, its result takes the place of `context` in the other methods.
        """
        return context

    def training_forward(
        self, context: Any, target: Tensor, *conditions: Any, **noise: Any
    ) -> tuple[Tensor, Score | None]:
        """For a sampler: what stands in for `forecast` wherever a loss is taken.

        `target` is the true future of the input. Returns the output, on which the heads are
        trained, and any loss of its own.
        """
        raise NotImplementedError
