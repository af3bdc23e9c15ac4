"""Replacements for torch's layers whose own CPU kernels are slow.

Each saves a fifth or more of a training step of the model that uses it, and has the weights of the
layer that it replaces.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vpcore import layers


def _is_eager_on_cpu(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()


class Float32GroupNorm(nn.GroupNorm):
    """On a CPU, group norm over narrow groups is slower in bfloat16 than in float32."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(layers.full_precision(x)).to(x.dtype)


class PointwiseConv(nn.Conv2d):
    """A 1x1 convolution, as a matrix product."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        if not _is_eager_on_cpu(x):
            return super().forward(x)
        return functional.linear(x.movedim(1, -1), self.weight.flatten(1), self.bias).movedim(-1, 1)


def warp_channels_last(x: Tensor, flows: Tensor) -> Tensor:
    """`layers.warp` for maps of many channels, as a weighted sum of four rows of a table.

    `grid_sample` visits one channel at a time, and `embedding_bag` all of a pixel's at once.
    """
    if not _is_eager_on_cpu(x):
        return layers.warp(x, flows)
    batch, channels, height, width = x.shape
    table = functional.pad(layers.full_precision(x).movedim(1, -1), (0, 0, 1, 1, 1, 1))
    # [batch, height, width, copies]
    across, down = layers.finite_flow(flows).movedim(1, -1).unflatten(3, (-1, 2)).unbind(4)
    columns, column_weights = layers.bilinear_neighbours(
        across + torch.arange(width)[:, None], width
    )
    rows, row_weights = layers.bilinear_neighbours(
        down + torch.arange(height)[:, None, None], height
    )
    rows = rows + (height + 2) * torch.arange(batch).view(-1, 1, 1, 1, 1)
    indices = (rows[:, :, None] * (width + 2) + columns[:, None]).flatten(1, 2)
    weights = (row_weights[:, :, None] * column_weights[:, None]).flatten(1, 2)
    copies = functional.embedding_bag(
        indices.movedim(1, -1).reshape(-1, 4),
        table.reshape(-1, channels),
        mode="sum",
        per_sample_weights=weights.movedim(1, -1).reshape(-1, 4),
    )
    return copies.view(batch, height, width, -1).movedim(-1, 1)


class LargeDepthwiseConv(nn.Conv2d):
    """A depthwise convolution that keeps the size. oneDNN's gradient is slow for kernels over 3."""

    def __init__(self, width: int, kernel: int, dilation: int = 1) -> None:
        self.margin = dilation * (kernel // 2)
        super().__init__(width, width, kernel, 1, self.margin, dilation, groups=width)

    def forward(self, x: Tensor) -> Tensor:
        if not _is_eager_on_cpu(x):
            return super().forward(x)
        x = x.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else x
        padded = functional.pad(x, [self.margin] * 4)  # oneDNN's fast kernel takes no wide padding
        y: Tensor = _Depthwise.apply(padded, self.weight.to(x.dtype), self.dilation)
        return y if self.bias is None else y + self.bias.to(x.dtype)[:, None, None]


class _Depthwise(torch.autograd.Function):
    """An unpadded depthwise convolution, whose gradients are forward convolutions too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, dilation: tuple[int, int]) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.dilation = dilation
        return functional.conv2d(x, weight, dilation=dilation, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None]:
        (x, weight), dilation = ctx.saved_tensors, ctx.dilation
        # grad_input is the padded grad_output, convolved with the flipped kernel.
        padding = [x.shape[axis] - grad_output.shape[axis] for axis in (3, 3, 2, 2)]
        padded = functional.pad(grad_output, padding).contiguous(memory_format=torch.channels_last)
        grad_input = functional.conv2d(
            padded, weight.flip(2, 3), dilation=dilation, groups=len(weight)
        )
        # grad_weight is each channel of each input, convolved with its grad_output as the kernel.
        # With the batch folded into the channels, that is one depthwise convolution.
        maps = x.permute(2, 3, 0, 1).flatten(2)[None].movedim(-1, 1)  # [1, batch * channels, h, w]
        kernels = grad_output.flatten(0, 1)[:, None]
        per_clip = functional.conv2d(maps, kernels, stride=dilation, groups=len(kernels))
        return grad_input, per_clip.reshape(len(x), *weight.shape).sum(0), None
