"""Ordinary layers, applied to sequences."""

from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from vpcore.layers.blocks import UpConv
from vpcore.layers.time import StepBatchNorm, fold, join, unfold


class Framewise(nn.Sequential):
    """Ordinary layers, applied to every step of a sequence at once."""

    def forward(self, *inputs: Tensor) -> Tensor:
        """`[batch, time, ...]` to `[batch, time, ...]`. Several inputs are put side by side."""
        steps, rest = inputs[0].shape[1], list(self)
        held = len(inputs) == 2 and steps > 1 and inputs[1].stride(1) == 0
        if held and rest and _splits(rest[0]):
            x = _beside_held(rest.pop(0), *inputs)
        else:
            x = fold(join(*inputs))
        for layer in rest:
            x = layer(x, steps) if isinstance(layer, StepBatchNorm) else layer(x)
        return unfold(x, steps)


def _splits(layer: Any) -> bool:
    """A hook, such as spectral norm's, needs the layer to be called."""
    plain = type(layer) in (nn.Conv2d, UpConv) and (layer.groups, layer.padding_mode) == (
        1,
        "zeros",
    )
    return plain and not (layer._forward_pre_hooks or layer._forward_hooks)


def _beside_held(conv: Any, moving: Tensor, held: Tensor) -> Tensor:
    """Convolve an input that is the same at every step, such as a frozen skip, only once."""
    geometry = {"stride": conv.stride, "padding": conv.padding, "dilation": conv.dilation}
    convolve, axis = partial(functional.conv2d, **geometry), 1
    if isinstance(conv, UpConv):
        geometry["output_padding"] = conv.output_padding
        convolve, axis = partial(functional.conv_transpose2d, **geometry), 0
    first, second = conv.weight.split([moving.shape[2], held.shape[2]], dim=axis)
    each, once = convolve(fold(moving), first), convolve(held[:, 0].to(moving.dtype), second)
    if conv.bias is not None:
        once = once + conv.bias.to(once.dtype)[:, None, None]
    total = each.movedim(1, -1).unflatten(0, (moving.shape[1], -1)) + once.movedim(1, -1)
    return total.flatten(0, 1).movedim(-1, 1)
