"""Convolution, norm and activation, as lists of layers to unpack into a `Framewise`."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import nn

from vpcore.layers.time import StepBatchNorm

Norm = Literal["batch", "group", "none"]
Activation = Literal["leaky_relu", "relu", "silu", "tanh", "sigmoid", "none"]


class UpConv(nn.ConvTranspose2d):
    """A transposed convolution that `Framewise` can split between its inputs."""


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


def conv_stack(widths: Sequence[int], normed: Norm) -> list[nn.Module]:
    """A `conv_block` from each width to the next."""
    return [layer for pair in pairwise(widths) for layer in conv_block(*pair, normed)]


def up_block(
    inputs: int, outputs: int, normed: Norm, act: Activation = "leaky_relu"
) -> list[nn.Module]:
    """A 4x4 transposed convolution that doubles the map."""
    return [UpConv(inputs, outputs, 4, 2, 1), *norm(normed, outputs), *activation(act)]


def small_init_conv(inputs: int, outputs: int, kernel: int = 1) -> nn.Conv2d:
    """An output layer that starts near zero."""
    layer = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.mul_(0.02)
    return layer
