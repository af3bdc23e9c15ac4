"""What all components, and all nodes of a graph, have in common."""

from collections.abc import Mapping
from typing import Any, ClassVar

import attrs
from torch import Tensor, nn

from vpcore.errors import UserError
from vpcore.signals import Kind, Signal


@attrs.frozen(kw_only=True)
class _NoOptions:
    pass


class Component:
    """Anything that a spec can `use`.

    Its keys in the spec are the fields of its nested `Options`, a frozen attrs class. To have
    them type-checked, a subclass declares `options: Options`.
    """

    Options: ClassVar[type] = _NoOptions


@attrs.frozen(kw_only=True)
class Site:
    """Where a node sits in its graph: all that it may know of the rest."""

    inputs: tuple[Signal, ...]
    """One for each wire in `from`; for a predictor, its first. Frames are already padded."""
    context: int
    """Frames seen."""
    horizon: int
    """Ticks predicted in training."""
    period: int = 1
    """Frames from one of this node's ticks to the next."""
    size: tuple[int, int] | None = None
    """Height and width of the padded frames; for a head, of the map that it must give."""
    zoom: float = 1.0
    """How many times larger these pictures are than those that the weights were trained for."""
    stream: Signal | None = None
    """For a head, the stream that it forecasts."""
    latent: Signal | None = None
    """For a predictor with a latent model, its sample."""
    prepared: Signal | None = None
    """For a latent model, what its prior reads."""
    parents: tuple[Signal, ...] = ()
    """For a latent model, the samples that it is conditioned on."""
    conditions: tuple[Signal, ...] = ()
    """For a predictor, its further wires. Each has the `role` of the streams that it comes from."""

    @property
    def input(self) -> Signal:
        """The only input."""
        if len(self.inputs) != 1:
            raise UserError(f"takes one input, not {len(self.inputs)}")
        return self.inputs[0]

    @property
    def ticks(self) -> int:
        """How many ticks a recurrent node makes in one training clip."""
        return (self.context - 1) // self.period + self.horizon

    def maps(self) -> tuple[int, int, int]:
        """Channels, height and width of the inputs put side by side; they must be maps."""
        if not all(signal.is_map for signal in self.inputs):
            raise UserError("takes maps of channels x height x width")
        if len({signal.size for signal in self.inputs}) > 1:
            raise UserError("takes maps of one height and width")
        _, height, width = self.inputs[0].shape
        return sum(signal.channels for signal in self.inputs), height, width

    def target(self, kind: Kind) -> Signal:
        """A head's stream, which must be of this kind."""
        if self.stream is None or self.stream.kind != kind:
            raise UserError(f"forecasts a stream of the kind {kind!r}, not {self.stream}")
        return self.stream


class Node(Component, nn.Module):
    """A part of the model, built as `Class(options, site)`.

    `__init__` sets `output`, and raises `UserError` if the inputs do not fit.
    Nothing that changes from clip to clip is kept on the module.
    """

    output: Signal
    noise_signals: Mapping[str, Signal] = {}
    """The standard normal noise that it needs, by name. If there is any, its method for a step
    gets the keyword `noise`, with a tensor for each: `[batch, time, *shape]`, or `[batch, *shape]`
    for a `DirectPredictor`. `torch.randn` and dropout work too, but wait for a GPU, and cannot be
    inputs of an ONNX file."""
    channels_last: ClassVar[bool] = False
    """Whether the node works in any memory order, as `vpcore.layers` do. Its 4-D parameters are
    then stored channels-last, and its inputs are not copied to be contiguous."""
    zooms: ClassVar[bool] = False
    """Whether it follows `site.zoom`, and so forecasts a scene alike at any resolution. If all
    nodes with weights do, `predict` keeps more of a large video's detail than training saw."""
    renamed: ClassVar[Mapping[str, str]] = {}
    """The present name of each submodule that has had another, so that stored runs still open."""

    def __init__(self, options: Any = None, site: Site | None = None) -> None:
        super().__init__()

    @classmethod
    def multiple(cls, options: Any) -> int:
        """Frames are padded so that their sides are a multiple of this."""
        return 1

    def penalty(self) -> Tensor | None:
        """A term to add to the training loss."""
        return None

    def load_pretrained(self) -> None:
        """Load published weights. It is called once, before the first training step."""
