"""Latent models give distributions. The core draws the samples and computes the KL."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple

from torch import Tensor

from vpcore.components.base import Node
from vpcore.components.predictors import State


class Gaussian(NamedTuple):
    """Independent normal distributions, one for each element."""

    mean: Tensor
    log_variance: Tensor

    def sample(self, noise: Tensor) -> Tensor:
        """Shape standard normal noise to this distribution."""
        return self.mean + noise * (0.5 * self.log_variance).exp()

    def kl(self, other: "Gaussian") -> Tensor:
        """KL(self || other) for each element."""
        log_ratio = self.log_variance - other.log_variance
        distance = (self.mean - other.mean).square() * (-other.log_variance).exp()
        return 0.5 * (log_ratio.exp() + distance - 1 - log_ratio)


class Prior(Node):
    """A latent model without a posterior or a KL: noise that any node can read as a wire.

    `__init__` sets `noise_signals`, and `forward(noise)` shapes that noise into its `output`.
    """

    per_tick: bool = True
    """False for one draw that holds for the whole future, and is zero in the context."""


class Latent(Node, ABC):
    """A prior and a posterior over `z`, whose signal is `output`.

    It has the clock and the input of the predictor that it drives.
    """

    lookahead: Literal["tick", "clip"] = "tick"
    """What the posterior reads: the true input one tick later, or the whole true clip."""
    during_context: Literal["posterior", "prior", "zero"] = "posterior"
    """Where `z` comes from before the last context frame. A whole-clip posterior cannot serve."""

    @abstractmethod
    def prior(self, x: Tensor, parents: Sequence[Tensor], state: State) -> tuple[Gaussian, State]:
        """One distribution for each tick of `x`, the output of the predictor's `prepare`."""

    @abstractmethod
    def posterior(
        self, future: Tensor, parents: Sequence[Tensor], state: State
    ) -> tuple[Gaussian, State]:
        """One distribution for each tick. A whole clip has one step more than it has ticks."""
