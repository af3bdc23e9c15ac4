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
        y = self.unbiased(x, self.weight)
        return y if self.bias is None else y.add_(self.bias.to(y.dtype)[:, None, None])

    def unbiased(self, x: Tensor, weight: Tensor) -> Tensor:
        """The convolution alone, with these weights."""
        geometry: Any = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        if x.shape[2:] == (1, 1) and geometry[1:] == ((0, 0), (0, 0), 1, (1, 1)):
            spread = weight.movedim(1, -1)  # one pixel to a map: far faster as a matrix product
            return (x.flatten(1) @ spread.flatten(1)).unflatten(1, spread.shape[1:]).movedim(-1, 1)
        return functional.conv_transpose2d(x, weight, None, *geometry)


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
