"""Nodes that treat each time step on its own, and so get all their steps in one call."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor

from vpcore.components.base import Node
from vpcore.components.metrics import Score
from vpcore.signals import Signal


class Encoder(Node):
    """Turns frames or poses into features: `forward(*inputs)`.

    An encoder with several outputs sets `ports` and returns a dict with the same keys. A wire
    picks one as `"node.port"`; the node's bare name means the last.
    """

    ports: dict[str, Signal]


class Stage(Node):
    """A piece of a decoder, without a target: `forward(*inputs)`."""


class Head(Stage, ABC):
    """A stage whose output is a forecast of one of the data's streams.

    The core crops the padding off the output before it calls the methods below. `truth` is the
    stream at the forecast times, in the model's units, with NaN where a value is missing.
    """

    result: Signal
    """What `readout` gives. This decides which metrics apply, and how it is drawn."""

    @abstractmethod
    def loss(self, output: Tensor, truth: Tensor) -> Score:
        """The error for each clip and step. Both arguments are float32, or class ids."""

    def readout(self, output: Tensor) -> Tensor:
        """The forecast as users get it. The core converts it to the data's units."""
        return output

    def expected(self, truth: Tensor) -> Tensor:
        """What a perfect `readout` would be."""
        return truth

    def training_forward(
        self, target: Tensor, *inputs: Any, **noise: Any
    ) -> tuple[Tensor, Score | None]:
        """For a sampler: what stands in for `forward` wherever a loss is taken.

        `target` is the true stream, padded, with zeros for missing values. Returns the output, and
        any loss of its own, which is added to the head's.
        """
        raise NotImplementedError


class Loss(Node, ABC):
    """A term of the training loss that reads any wires, and runs in no forecast.

    The wire `"true:NAME"` is a stream or an encoder on the true future. Inputs are padded and in
    the model's units. A loss can have parameters and `noise_signals`.
    """

    samples: ClassVar[int] = 1
    """The fewest futures of each clip that it needs."""

    @abstractmethod
    def forward(self, *inputs: Any, **noise: Any) -> Score:
        """The loss of each clip and step. Inputs and noise are `[samples, batch, time, ...]`."""
