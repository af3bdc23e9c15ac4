"""Layers and tensor helpers that several plugins need."""

from vpcore.layers.blocks import (
    Activation,
    Norm,
    UpConv,
    activation,
    conv_block,
    conv_stack,
    norm,
    small_init_conv,
    up_block,
)
from vpcore.layers.cells import full_precision, scan, scan_stack, without_autocast
from vpcore.layers.conditions import as_map, map_channels
from vpcore.layers.lstm import ConvLSTMCell, lstm_gates
from vpcore.layers.motion import bilinear_neighbours, finite_flow, sampling_grid, warp
from vpcore.layers.sequential import Framewise
from vpcore.layers.time import (
    StepBatchNorm,
    channels_to_time,
    fold,
    framewise,
    join,
    stack_steps,
    steps_of,
    time_to_channels,
    unfold,
)

__all__ = [
    "Activation",
    "ConvLSTMCell",
    "Framewise",
    "Norm",
    "StepBatchNorm",
    "UpConv",
    "activation",
    "as_map",
    "bilinear_neighbours",
    "channels_to_time",
    "conv_block",
    "conv_stack",
    "finite_flow",
    "fold",
    "framewise",
    "full_precision",
    "join",
    "lstm_gates",
    "map_channels",
    "norm",
    "sampling_grid",
    "scan",
    "scan_stack",
    "small_init_conv",
    "stack_steps",
    "steps_of",
    "time_to_channels",
    "unfold",
    "up_block",
    "warp",
    "without_autocast",
]
