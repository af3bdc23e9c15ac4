"""The recurrent parts of SVG (Denton and Fergus, 2018). Maps are flattened, so any input fits."""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal

import attrs
import torch
from torch import Tensor, nn

from vpcore import layers
from vpcore.bounds import Count, Depth
from vpcore.components import Gaussian, Latent, RecurrentPredictor, Site, State
from vpcore.signals import Signal, features


def _width(*signals: Signal | None) -> int:
    return sum(math.prod(signal.shape) for signal in signals if signal)


class Layer(nn.Module):
    """An LSTM layer. The input's half of the gates is computed for all steps at once."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(width, 4 * width)
        self.from_hidden = nn.Linear(width, 4 * width)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        steps, state = layers.scan(self._step, layers.steps_of(self.from_input(x)), state)
        return layers.stack_steps(steps), state

    def _step(self, gates: Tensor, state: State) -> tuple[Tensor, State]:
        hidden, memory = state or (torch.zeros_like(gates.chunk(4, dim=1)[0]), None)
        hidden, memory = layers.lstm_gates(gates + self.from_hidden(hidden), memory)
        return hidden, (hidden, memory)


class Stack(nn.Module):
    """A linear map, LSTM layers, and a linear map."""

    def __init__(self, inputs: int, hidden: int, depth: int, outputs: int) -> None:
        super().__init__()
        self.in_proj = nn.Linear(inputs, hidden)
        self.layers = nn.ModuleList(Layer(hidden) for _ in range(depth))
        self.out_proj = nn.Linear(hidden, outputs)

    def forward(self, inputs: Sequence[Tensor | None], state: State) -> tuple[Tensor, State]:
        x = self.in_proj(layers.join(*(part.flatten(2) for part in inputs if part is not None)))
        states = []
        for layer, layer_state in zip(self.layers, state or [None] * len(self.layers), strict=True):
            x, layer_state = layer(x, layer_state)
            states.append(layer_state)
        return self.out_proj(x), states


class LSTM(RecurrentPredictor):
    """Predicts the next tick's features with stacked LSTM cells. Its output ends in tanh."""

    channels_last = True
    renamed: ClassVar = {"enter": "in_proj", "leave": "out_proj"}
    takes_latent = True
    takes_conditions = True

    @attrs.frozen(kw_only=True)
    class Options:
        hidden: Count = 256
        """The width of each cell."""
        cells: Depth = 2
        """How many cells are stacked."""

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        self.output = features(*site.input.shape)
        inputs = _width(site.input, site.latent, *site.conditions)
        self.stack = Stack(inputs, options.hidden, options.cells, _width(site.input))

    def advance(
        self, x: Tensor, z: Tensor | None, state: State, *conditions: Tensor
    ) -> tuple[Tensor, State]:
        output, state = self.stack([x, z, *conditions], state)
        return output.tanh().unflatten(2, self.output.shape), state


class LSTMGaussian(Latent):
    """An LSTM posterior over a vector, with an LSTM prior (SVG-LP) or a fixed one (SVG-FP)."""

    channels_last = True
    renamed: ClassVar = {"enter": "in_proj", "leave": "out_proj"}

    @attrs.frozen(kw_only=True)
    class Options:
        width: Count = 10
        """Of the latent vector."""
        hidden: Count = 256
        """The width of each cell."""
        cells: Depth = 1
        """How many cells are stacked."""
        prior: Literal["learned", "fixed"] = "learned"
        """SVG-LP or SVG-FP."""

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()

        def stack(source: Signal | None) -> Stack:
            inputs = _width(source, *site.parents)
            return Stack(inputs, options.hidden, options.cells, 2 * options.width)

        self.prior_net = stack(site.prepared) if options.prior == "learned" else None
        self.posterior_net = stack(site.input)
        self.output = features(options.width)

    def prior(self, x: Tensor, parents: Sequence[Tensor], state: State) -> tuple[Gaussian, State]:
        if self.prior_net is None:
            zeros = x.new_zeros(*x.shape[:2], *self.output.shape)
            return Gaussian(zeros, zeros), None
        output, state = self.prior_net([x, *parents], state)
        return Gaussian(*output.chunk(2, dim=2)), state

    def posterior(
        self, future: Tensor, parents: Sequence[Tensor], state: State
    ) -> tuple[Gaussian, State]:
        output, state = self.posterior_net([future, *parents], state)
        return Gaussian(*output.chunk(2, dim=2)), state
