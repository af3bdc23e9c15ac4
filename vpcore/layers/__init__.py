"""Layers and tensor helpers that several plugins need."""

from vpcore.layers.blocks import Activation, Norm, activation, conv_block, norm, up_block
from vpcore.layers.cells import ConvLSTMCell, full_precision, lstm_gates, scan
from vpcore.layers.time import (
    Framewise,
    StepBatchNorm,
    fold,
    framewise,
    join,
    stack_steps,
    steps_of,
    unfold,
)

__all__ = [
    "Activation",
    "ConvLSTMCell",
    "Framewise",
    "Norm",
    "StepBatchNorm",
    "activation",
    "conv_block",
    "fold",
    "framewise",
    "full_precision",
    "join",
    "lstm_gates",
    "norm",
    "scan",
    "stack_steps",
    "steps_of",
    "unfold",
    "up_block",
]
