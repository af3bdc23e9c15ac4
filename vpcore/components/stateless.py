"""Nodes that treat each time step on its own, and so get all their steps in one call."""

from abc import ABC, abstractmethod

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
