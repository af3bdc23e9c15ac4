"""The LSTM's gate arithmetic, and the ConvLSTM cell."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vpcore.layers.cells import full_precision


def lstm_gates(gates: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor]:
    """The new hidden state and memory, from the input, forget, output and candidate gates.

    The memory sums many small terms, so it stays in float32 whatever the gates' type is.
    """
    width = gates.shape[1] // 4
    switches, candidate = gates.split([3 * width, width], dim=1)
    write, forget, read = switches.sigmoid().chunk(3, dim=1)
    update = full_precision(write * candidate.tanh())
    memory = update if memory is None else torch.addcmul(update, forget, memory)
    return read * memory.tanh().to(gates.dtype), memory


class ConvLSTMCell(nn.Module):
    """One convolution over the input and the hidden state gives the four gates."""

    def __init__(self, inputs: int, hidden: int, kernel: int = 3) -> None:
        super().__init__()
        self.hidden = hidden
        self.gates = nn.Conv2d(inputs + hidden, 4 * hidden, kernel, padding=kernel // 2)

    def forward(
        self, x: Tensor, state: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """One step: `[batch, inputs, height, width]` to `[batch, hidden, height, width]`."""
        if state is None:
            both, memory = functional.pad(x, (0, 0, 0, 0, 0, self.hidden)), None
        else:
            both, memory = torch.cat([x.to(state[0].dtype), state[0]], dim=1), state[1]
        hidden, memory = lstm_gates(self.gates(both), memory)
        return hidden, (hidden, memory)
