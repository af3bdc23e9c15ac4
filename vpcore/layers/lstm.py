"""The LSTM's gate arithmetic, and the ConvLSTM cell."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vpcore.layers.cells import full_precision


def lstm_gates(gates: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor]:
    """The new hidden state and memory, from the input, forget, output and candidate gates.

    The memory sums many small terms, so it stays in float32 whatever the gates' type is.
    """
    if gates.is_cpu and gates.requires_grad and not torch.compiler.is_compiling():
        return _FusedGates.apply(gates, memory)
    return _gates(gates, memory)[:2]


def _gates(gates: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The hidden state and the memory, then what the backward pass needs."""
    width = gates.shape[1] // 4
    switches, candidate = gates.split([3 * width, width], dim=1)
    switches, candidate = switches.sigmoid(), _tanh(candidate)
    write, forget, read = switches.chunk(3, dim=1)
    update = full_precision(write * candidate)
    memory = update if memory is None else torch.addcmul(update, forget, memory)
    squashed = _tanh(memory).to(gates.dtype)
    return read * squashed, memory, switches, candidate, squashed


def _tanh(x: Tensor) -> Tensor:
    """On a CPU in float32 the sigmoid is five times faster, and gives tanh to within 2e-7."""
    if x.is_cpu and x.dtype == torch.float32 and not torch.compiler.is_compiling():
        return (x + x).sigmoid_().mul(2).sub_(1)
    return x.tanh()


class _FusedGates(torch.autograd.Function):
    """Writes the gates' gradients side by side in place, where autograd would copy them twice."""

    @staticmethod
    def forward(ctx: Any, gates: Tensor, before: Tensor | None) -> tuple[Tensor, Tensor]:
        hidden, memory, *saved = _gates(gates, before)
        ctx.save_for_backward(before, *saved)
        ctx.strides = gates.shape, torch.empty_like(gates, device="meta").stride()
        return hidden, memory

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, of_hidden: Tensor, of_memory: Tensor) -> tuple[Tensor, Tensor | None]:
        before, switches, candidate, squashed = ctx.saved_tensors
        write, forget, read = switches.chunk(3, dim=1)
        aten, of_gates = torch.ops.aten, switches.new_empty_strided(*ctx.strides)
        of_write, of_forget, of_read, of_candidate = of_gates.chunk(4, dim=1)
        of_memory = aten.tanh_backward(read * of_hidden, squashed) + of_memory
        of_update = of_memory.to(switches.dtype)
        torch.mul(of_update, candidate, out=of_write)
        of_forget[...] = 0 if before is None else of_memory * before
        torch.mul(of_hidden, squashed, out=of_read)
        of_switches = of_gates[:, : switches.shape[1]]
        aten.sigmoid_backward(of_switches, switches, grad_input=of_switches)
        aten.tanh_backward(of_update * write, candidate, grad_input=of_candidate)
        return of_gates, None if before is None else of_memory * forget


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
