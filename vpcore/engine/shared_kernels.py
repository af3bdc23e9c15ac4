"""Share the work on a convolution's weights among all the ticks that use them, on a CPU.

A recurrent cell calls one convolution at every tick. Left alone, each call repacks the weights for
oneDNN, twice, and computes a weight gradient of its own from a small batch. Here the weights are
packed once for a step, and their gradient is computed from many ticks at a time. Plugins use the
ordinary `nn.Conv2d`, and get this from outside.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from vpcore.engine import winograd

PIXELS_FOR_A_GRADIENT = 8192
"""Ticks wait until they have this many pixels together; more would only cost memory."""
FEWEST_TILES = 16
"""With fewer at a tick, Winograd's larger weights take longer to read than they save."""


def can_share(layer: Any, dtype: torch.dtype) -> bool:
    """Whether oneDNN takes it, and it keeps the size, so its input gradient is a convolution."""
    return (
        type(layer) is nn.Conv2d
        and torch.backends.mkldnn.is_available()
        and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
        and (layer.stride, layer.dilation, layer.groups) == ((1, 1), (1, 1), 1)
        and layer.padding_mode == "zeros"
        and tuple((side - 1) / 2 for side in layer.kernel_size) == layer.padding
    )


def _dense(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype).contiguous(memory_format=torch.channels_last)


class Kernel:
    """One convolution, for the length of one forward and backward pass."""

    def __init__(self, conv: Any, dtype: torch.dtype) -> None:
        self.conv, self.dtype = conv, dtype
        self.geometry = (list(conv.padding), [1, 1], [1, 1], 1)  # with stride, dilation, groups
        self.packed: dict[bool, Tensor] = {}
        self.waiting: list[tuple[Tensor, Tensor]] = []
        self.gradients: list[Tensor] = []
        self.link: Tensor | None = None
        self.may_tile = winograd.suits(conv, dtype)
        self.tiled: winograd.Winograd | None = None

    @cached_property
    def weight(self) -> Tensor:
        return _dense(self.conv.weight.detach(), self.dtype)

    def __call__(self, x: Tensor) -> Tensor:
        if self.dtype != torch.float32 and not torch.is_autocast_enabled("cpu"):
            return nn.Conv2d.forward(self.conv, x)
        x = _dense(x, self.dtype)
        if not torch.is_grad_enabled():
            return self.forward(x)
        if self.link is None:
            self.link = _Collect.apply(self, self.conv.weight, self.conv.bias)
        output: Tensor = _Convolve.apply(self, x, self.link)
        return output

    def tiled_for(self, x: Tensor) -> winograd.Winograd | None:
        """The convolution in Winograd's form, if that is faster for this input."""
        if not self.may_tile or winograd.count_tiles(self.conv, x) < FEWEST_TILES:
            return None
        self.tiled = self.tiled or winograd.Winograd(self.conv, self.weight)
        return self.tiled

    def forward(self, x: Tensor) -> Tensor:
        if tiled := self.tiled_for(x):
            return tiled(x, self.conv.bias)
        return self.convolve(x, backward=False)

    def backward(self, x: Tensor, gradient: Tensor, of_x: bool, of_weight: bool) -> Tensor | None:
        """Take a tick's share of the weight and bias gradients, and return the input's."""
        if tiled := self.tiled_for(x):
            return tiled.backward(x, gradient)
        if of_weight:
            self.record(x, gradient)
        return self.convolve(gradient, backward=True) if of_x else None

    def convolve(self, x: Tensor, *, backward: bool) -> Tensor:
        onednn = torch.ops.mkldnn
        if backward not in self.packed:
            weight = self.weight.flip(2, 3).transpose(0, 1) if backward else self.weight
            self.packed[backward] = onednn._reorder_convolution_weight(
                _dense(weight, self.dtype), *self.geometry, list(x.shape)
            )
        bias = None if backward or self.conv.bias is None else self.conv.bias.detach()
        output: Tensor = onednn._convolution_pointwise(
            x, self.packed[backward], bias, *self.geometry, "none", [], ""
        )
        return output

    def record(self, x: Tensor, gradient: Tensor) -> None:
        if self.waiting and self.waiting[0][0].shape[1:] != x.shape[1:]:
            self.settle()
        self.waiting.append((x, gradient))
        if sum(seen[:, 0].numel() for seen, _ in self.waiting) >= PIXELS_FOR_A_GRADIENT:
            self.settle()

    def settle(self) -> None:
        """Add the waiting ticks to the weight and bias gradients."""
        if not self.waiting:
            return
        x, gradient = (
            torch.cat(p) if len(p) > 1 else p[0] for p in zip(*self.waiting, strict=True)
        )
        self.waiting.clear()
        wanted = [False, True, self.conv.bias is not None]
        found = torch.ops.aten.convolution_backward(
            gradient, x, self.weight, [len(self.weight)], [1, 1], self.geometry[0], [1, 1], False,
            [0, 0], 1, wanted,
        )[1 : 1 + sum(wanted)]  # fmt: skip
        self.add(found)

    def add(self, found: Sequence[Tensor]) -> None:
        if self.gradients:
            torch._foreach_add_(self.gradients, list(found))
        else:
            self.gradients = [part.float() for part in found]


class _Collect(torch.autograd.Function):
    """Upstream of every use of a kernel, so autograd reaches it after the last one's backward."""

    @staticmethod
    def forward(ctx: Any, kernel: Kernel, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.kernel = kernel
        ctx.set_materialize_grads(False)
        return weight.new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: Any) -> Any:
        kernel = ctx.kernel
        kernel.settle()
        if kernel.tiled:
            kernel.add(kernel.tiled.gradients()[: 1 + (kernel.conv.bias is not None)])
        weight, bias = [*kernel.gradients, None, None][:2]
        kernel.gradients, kernel.packed, kernel.tiled = [], {}, None
        return None, weight, bias


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Kernel, x: Tensor, link: Tensor) -> Tensor:
        ctx.kernel = kernel
        ctx.save_for_backward(x)
        return kernel.forward(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        kernel, (x,) = ctx.kernel, ctx.saved_tensors
        gradient = _dense(gradient, kernel.dtype)
        return None, kernel.backward(x, gradient, *ctx.needs_input_grad[1:]), None
