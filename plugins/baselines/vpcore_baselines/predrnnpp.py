"""PredRNN++ (Wang et al., 2018): causal LSTMs, a zigzag memory and a gradient highway."""

from typing import Annotated, ClassVar

import attrs
import torch
from torch import Tensor, nn

from vpcore import layers
from vpcore.bounds import Bounds, Count, Depth
from vpcore.components import RecurrentPredictor, Site, State
from vpcore.signals import features


def _conv(inputs: int, outputs: int, kernel: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)


class CausalLSTM(nn.Module):
    """Updates its temporal memory, and then from that the spatial memory that passes through it."""

    def __init__(self, inputs: int, width: int, kernel: int) -> None:
        super().__init__()
        self.width = width
        self.from_input = _conv(inputs, 7 * width, kernel)
        self.from_hidden = _conv(width, 4 * width, kernel)
        self.from_old = _conv(width, 3 * width, kernel)
        self.from_new = _conv(width, 4 * width, kernel)
        self.from_spatial = _conv(width, 3 * width, kernel)
        self.read_spatial = _conv(width, width, kernel)
        self.merge = _conv(2 * width, width, 1)
        self.register_load_state_dict_pre_hook(_fold_format_1)  # type: ignore[no-untyped-call]

    def forward(self, x: Tensor, spatial: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        width = self.width
        # Each memory has an input gate, a forget gate and a candidate. They share the output gate.
        sizes = [3 * width, 3 * width, width]
        temporal_gates, spatial_gates, output_gate = self.from_input(x).split(sizes, 1)
        old_temporal: Tensor | float = 0.0
        if state is not None:
            hidden, old_temporal = state
            recurrent, output_from_hidden = self.from_hidden(hidden).split([3 * width, width], 1)
            temporal_gates = temporal_gates + recurrent + self.from_old(old_temporal)
            output_gate = output_gate + output_from_hidden
        temporal = _update_memory(temporal_gates, old_temporal)

        cascade, output_from_temporal = self.from_new(temporal).split([3 * width, width], 1)
        input_gate, forget_gate, candidate = (spatial_gates + cascade).chunk(3, dim=1)
        spatial_input, spatial_forget, carried = self.from_spatial(spatial).chunk(3, dim=1)
        gates = torch.cat(
            [input_gate + spatial_input, forget_gate + spatial_forget, candidate], dim=1
        )
        spatial = _update_memory(gates, carried.tanh())

        both = torch.cat([temporal, spatial], dim=1)
        output_gate = output_gate + output_from_temporal + self.read_spatial(spatial)
        hidden = output_gate.tanh() * self.merge(both).tanh()
        return hidden, spatial, (hidden, temporal)


def _fold_format_1(cell: CausalLSTM, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Load weights of format 1, which convolved both memories a second time for the output gate.

    Convolution is linear, so those weights are added to the ones that read each memory already.
    """
    if (both := state.pop(f"{prefix}read_both.weight", None)) is not None:
        temporal, spatial = both.chunk(2, dim=1)
        state[f"{prefix}from_new.weight"] = state[f"{prefix}from_new.weight"].clone()
        state[f"{prefix}from_new.weight"][-cell.width :] += temporal
        state[f"{prefix}read_spatial.weight"] = state[f"{prefix}read_spatial.weight"] + spatial


def _update_memory(gates: Tensor, memory: Tensor | float) -> Tensor:
    """An LSTM's update of its memory, with a forget bias of 1."""
    input_gate, forget_gate, candidate = gates.chunk(3, dim=1)
    kept = (forget_gate + 1).sigmoid() * memory
    return kept + layers.full_precision(input_gate.sigmoid() * candidate.tanh())


class GradientHighway(nn.Module):
    """A gate that switches between a new value and the old state."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.gates = _conv(2 * width, 2 * width, kernel)

    def forward(self, x: Tensor, state: Tensor | None) -> Tensor:
        state = torch.zeros_like(x) if state is None else state
        new, switch = self.gates(torch.cat([x, state], dim=1)).chunk(2, dim=1)
        return state + switch.sigmoid() * (new.tanh() - state)


class PredRNNpp(RecurrentPredictor):
    """PredRNN++, on frames cut into patches."""

    channels_last = True
    renamed: ClassVar = {"leave": "out_proj"}

    @attrs.frozen(kw_only=True)
    class Options:
        hidden: Count = 128
        """Channels of each cell."""
        cells: Annotated[int, Bounds(2, 128)] = 4
        """How many causal LSTMs are stacked. The highway follows the first."""
        patch: Depth = 4
        """The side of the patches that become channels."""
        radius: Depth = 2
        """Kernels are twice this, plus one, wide."""

    @classmethod
    def multiple(cls, options: Options) -> int:
        return options.patch

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        self.output = features(*site.maps())
        self.hidden = hidden = options.hidden
        patched, kernel = self.output.channels * options.patch**2, 2 * options.radius + 1
        self.in_proj = layers.Framewise(nn.PixelUnshuffle(options.patch))
        widths = [patched, *[hidden] * (options.cells - 1)]
        self.cells = nn.ModuleList(CausalLSTM(inputs, hidden, kernel) for inputs in widths)
        self.highway = GradientHighway(hidden, kernel)
        self.out_proj = layers.Framewise(_conv(hidden, patched, 1), nn.PixelShuffle(options.patch))

    def advance(self, x: Tensor, z: Tensor | None, state: State) -> tuple[Tensor, State]:
        outputs, state = layers.scan(self._step, layers.steps_of(self.in_proj(x)), state)
        return self.out_proj(layers.stack_steps(outputs)), state

    def _step(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        if state is None:
            zeros = x.new_zeros(x.shape[0], self.hidden, *x.shape[2:])
            state = zeros, None, [None] * len(self.cells)
        spatial, highway, cell_states = state
        new_states: list[State] = []
        for index, (cell, cell_state) in enumerate(zip(self.cells, cell_states, strict=True)):
            x, spatial, cell_state = cell(x, spatial, cell_state)
            if index == 0:
                x = highway = self.highway(x, highway)
            new_states.append(cell_state)
        return x, (spatial, highway, new_states)
