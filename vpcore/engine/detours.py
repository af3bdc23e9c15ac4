"""Other ways to the same result, for layers whose own CPU kernels are slow."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vpcore.layers import full_precision

NARROWEST_GROUP = 16
"""Group norm in bfloat16 is slower than in float32 for groups of fewer channels."""
LONGEST_FAST_KERNEL = 3
"""oneDNN has a fast depthwise weight gradient up to this size."""
SHORTEST_PRODUCT = 256
"""A convolution that sums fewer terms gains nothing from being a matrix product."""


def detour(layer: Any) -> Callable[[Tensor], Tensor] | None:
    """What to call in place of this layer's `forward`, if anything."""
    if type(layer) is nn.GroupNorm and layer.num_channels < NARROWEST_GROUP * layer.num_groups:
        return partial(_norm_in_float32, layer)
    if type(layer) is not nn.Conv2d or layer.padding_mode != "zeros" or layer.stride != (1, 1):
        return None
    if layer.groups == layer.in_channels == layer.out_channels > 1:
        large = max(layer.kernel_size) > LONGEST_FAST_KERNEL and type(layer.padding) is tuple
        return partial(_large_depthwise, layer) if large else None
    if (layer.padding, layer.groups) == ((0, 0), 1) and layer.weight[0].numel() >= SHORTEST_PRODUCT:
        return partial(_as_product, layer)
    return None


def _norm_in_float32(norm: nn.GroupNorm, x: Tensor) -> Tensor:
    return nn.GroupNorm.forward(norm, full_precision(x)).to(x.dtype)


def _as_product(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """A kernel of one pixel, or one that covers its whole map, is a linear layer."""
    if x.ndim != 4 or conv.kernel_size not in ((1, 1), x.shape[2:]):
        return nn.Conv2d.forward(conv, x)
    rows, weight = x.movedim(1, -1), conv.weight.movedim(1, -1).flatten(1)
    rows = rows if conv.kernel_size == (1, 1) else rows.reshape(len(x), 1, 1, -1)
    return functional.linear(rows, weight, conv.bias).movedim(-1, 1)


def _large_depthwise(conv: Any, x: Tensor) -> Tensor:
    if x.ndim != 4:
        return nn.Conv2d.forward(conv, x)
    half = torch.is_autocast_enabled("cpu")
    x = x.to(torch.get_autocast_dtype("cpu")) if half else x
    # oneDNN's fast kernel takes no wide padding.
    padded = functional.pad(x, [side for side in conv.padding[::-1] for _ in range(2)])
    y: Tensor = _Depthwise.apply(padded, conv.weight.to(x.dtype), conv.dilation)
    return y if conv.bias is None else y + conv.bias.to(x.dtype)[:, None, None]


class _Depthwise(torch.autograd.Function):
    """An unpadded depthwise convolution, whose gradients are forward convolutions too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, dilation: tuple[int, int]) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.dilation = dilation
        return functional.conv2d(x, weight, dilation=dilation, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (x, weight), dilation = ctx.saved_tensors, ctx.dilation
        lost = [x.shape[axis] - gradient.shape[axis] for axis in (3, 3, 2, 2)]
        around = functional.pad(gradient, lost).contiguous(memory_format=torch.channels_last)
        of_x = functional.conv2d(around, weight.flip(2, 3), dilation=dilation, groups=len(weight))
        # Each channel of each map is convolved with its own gradient.
        maps = x.permute(2, 3, 0, 1).flatten(2)[None].movedim(-1, 1)
        kernels = gradient.flatten(0, 1)[:, None]
        each = functional.conv2d(maps, kernels, stride=dilation, groups=len(kernels))
        return of_x, each.reshape(len(x), *weight.shape).sum(0), None
