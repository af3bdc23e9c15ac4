"""The encoder-forecaster of Shi et al. (2017), and its ConvLSTM form."""

from abc import abstractmethod
from typing import Any, ClassVar

import attrs
import torch
from torch import Tensor, nn

from vpcore import layers
from vpcore.bounds import Count
from vpcore.components import DirectPredictor, Site, State
from vpcore.signals import features


@attrs.frozen(kw_only=True)
class EncoderForecasterOptions:
    """The widths of the three levels."""

    stem: Count = 16
    """Channels of the first and the last convolution."""
    widths: tuple[Count, Count, Count] = (64, 96, 96)
    """Channels of the cells at full, half and quarter size."""


class EncoderForecaster(DirectPredictor):
    """Three recurrent levels read the context. Three more start from their states, top down."""

    channels_last = True
    renamed: ClassVar = {"leave": "out_proj"}
    Options = EncoderForecasterOptions

    @classmethod
    def multiple(cls, options: EncoderForecasterOptions) -> int:
        return 4

    @abstractmethod
    def cell(self, options: Any, inputs: int, hidden: int, size: tuple[int, int]) -> nn.Module:
        """A module of `(step, state) -> (output, state)`."""

    def __init__(self, options: EncoderForecasterOptions, site: Site) -> None:
        super().__init__()
        channels, height, width = site.maps()
        stem, (fine, middle, coarse) = options.stem, options.widths
        sizes = [(height >> level, width >> level) for level in range(3)]

        def activated(*convs: nn.Module) -> nn.ModuleList:
            return nn.ModuleList(
                layers.Framewise(conv, *layers.activation("leaky_relu")) for conv in convs
            )

        def cells(inputs: tuple[int, int, int]) -> nn.ModuleList:
            return nn.ModuleList(
                self.cell(options, *level)
                for level in zip(inputs, options.widths, sizes, strict=True)
            )

        self.down = activated(
            nn.Conv2d(channels, stem, 3, 1, 1),
            nn.Conv2d(fine, fine, 3, 2, 1),
            nn.Conv2d(middle, middle, 3, 2, 1),
        )
        self.readers = cells((stem, fine, middle))
        self.writers = cells((middle, coarse, coarse))
        self.up = activated(
            nn.Conv2d(fine, stem, 3, 1, 1),
            layers.UpConv(middle, middle, 4, 2, 1),
            layers.UpConv(coarse, coarse, 4, 2, 1),
        )
        self.out_proj = layers.Framewise(nn.Conv2d(stem, channels, 1))
        self.output = features(channels, height, width)

    def forecast(self, context: Tensor, steps: int) -> Tensor:
        x, states = context, []
        for down, cell in zip(self.down, self.readers, strict=True):
            outputs, state = layers.scan(cell, layers.steps_of(down(x)), None)
            x = layers.stack_steps(outputs)
            states.append(state)
        # The paper gives the top forecaster no input, which leaves its input weights dead.
        x = layers.stack_steps(outputs[-1:] * steps)
        for cell, up, state in reversed(list(zip(self.writers, self.up, states, strict=True))):
            outputs, _ = layers.scan(cell, layers.steps_of(x), state)
            x = up(layers.stack_steps(outputs))
        return self.out_proj(x)


class PeepholeCell(nn.Module):
    """The ConvLSTM of Shi et al. (2015), whose gates see the memory through per-pixel weights."""

    def __init__(self, inputs: int, hidden: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.gates = nn.Conv2d(inputs + hidden, 4 * hidden, 3, padding=1)
        self.peepholes = nn.Parameter(torch.zeros(3, hidden, *size))

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        if state is None:
            blank = x.new_zeros(x.shape[0], *self.peepholes.shape[1:])
            state = blank, layers.full_precision(blank)
        hidden, memory = state
        gates = self.gates(torch.cat([x, hidden], dim=1))
        input_gate, forget_gate, output_gate, candidate = gates.chunk(4, dim=1)
        input_gate = torch.addcmul(input_gate, self.peepholes[0], memory).sigmoid()
        forget_gate = torch.addcmul(forget_gate, self.peepholes[1], memory).sigmoid()
        memory = forget_gate * memory + input_gate * candidate.tanh()
        output_gate = torch.addcmul(output_gate, self.peepholes[2], memory).sigmoid()
        hidden = (output_gate * memory.tanh()).to(x.dtype)
        return hidden, (hidden, memory)


class ConvLSTMForecaster(EncoderForecaster):
    """The encoder-forecaster of Shi et al., with ConvLSTM cells."""

    @attrs.frozen(kw_only=True)
    class Options(EncoderForecasterOptions):
        peepholes: bool = True
        """Whether the gates see the memory."""

    def cell(self, options: Options, inputs: int, hidden: int, size: tuple[int, int]) -> nn.Module:
        if options.peepholes:
            return PeepholeCell(inputs, hidden, size)
        return layers.ConvLSTMCell(inputs, hidden)
