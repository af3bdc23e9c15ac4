"""Convolution, norm and activation, as lists of layers to unpack into a `Framewise`."""

import math
from typing import Any, Literal

from torch import Tensor, nn
from torch.nn import functional

from vpcore.layers.time import StepBatchNorm

Norm = Literal["batch", "group", "none"]
Activation = Literal["leaky_relu", "relu", "silu", "tanh", "sigmoid", "none"]


class UpConv(nn.ConvTranspose2d):
    """A transposed convolution that adds its bias itself: oneDNN is slow to get that gradient."""

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        geometry: Any = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        y = functional.conv_transpose2d(x, self.weight, None, *geometry)
        return y if self.bias is None else y.add_(self.bias.to(y.dtype)[:, None, None])


def norm(kind: Norm, channels: int) -> list[nn.Module]:
    """No layer or one. Only `"batch"` makes a clip's training depend on its batch-mates."""
    if kind == "batch":
        return [StepBatchNorm(channels)]
    return [nn.GroupNorm(math.gcd(channels, 4), channels)] if kind == "group" else []


def activation(kind: Activation) -> list[nn.Module]:
    """No layer or one."""
    layers: dict[Activation, list[nn.Module]] = {
        "leaky_relu": [nn.LeakyReLU(0.2, inplace=True)],
        # The same function as nn.ReLU, whose bfloat16 backward is ten times slower on a CPU.
        "relu": [nn.LeakyReLU(0.0, inplace=True)],
        "silu": [nn.SiLU()],
        "tanh": [nn.Tanh()],
        "sigmoid": [nn.Sigmoid()],
        "none": [],
    }
    return layers[kind]


def conv_block(
    inputs: int, outputs: int, normed: Norm, act: Activation = "leaky_relu", *, halve: bool = False
) -> list[nn.Module]:
    """A 3x3 convolution, or a 4x4 one that halves the map."""
    conv = nn.Conv2d(inputs, outputs, 4, 2, 1) if halve else nn.Conv2d(inputs, outputs, 3, 1, 1)
    return [conv, *norm(normed, outputs), *activation(act)]


def up_block(
    inputs: int, outputs: int, normed: Norm, act: Activation = "leaky_relu"
) -> list[nn.Module]:
    """A 4x4 transposed convolution that doubles the map."""
    return [UpConv(inputs, outputs, 4, 2, 1), *norm(normed, outputs), *activation(act)]
