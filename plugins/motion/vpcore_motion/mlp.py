"""A residual MLP over the whole context, for poses."""

import math
from typing import ClassVar

import attrs
import torch
from torch import Tensor, nn

from vpcore.bounds import Count, Depth, Fraction
from vpcore.components import DirectPredictor, Site
from vpcore.signals import features

SPEED_GAIN = 10.0
"""Differences between steps are far smaller than the poses."""


def mlp_block(hidden: int, dropout: float) -> nn.Sequential:
    """The branch of a pre-norm residual block."""
    return nn.Sequential(
        nn.LayerNorm(hidden),
        nn.Linear(hidden, hidden),
        nn.GELU(),
        nn.Dropout(dropout),
        nn.Linear(hidden, hidden),
    )


class MLP(DirectPredictor):
    """Reads the last step and all velocities, and gives features for all future steps at once."""

    channels_last = True
    renamed: ClassVar = {"enter": "in_proj", "leave": "out_proj"}

    @attrs.frozen(kw_only=True)
    class Options:
        hidden: Count = 512
        """The width of the blocks."""
        blocks: Depth = 3
        """How many residual blocks."""
        width: Count = 64
        """Of each future step's features."""
        dropout: Fraction = 0.1
        """Inside each block."""

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        hidden = options.hidden
        self.block = site.horizon
        self.in_proj = nn.Linear(site.context * math.prod(site.input.shape), hidden)
        self.blocks = nn.ModuleList(
            mlp_block(hidden, options.dropout) for _ in range(options.blocks)
        )
        self.out_proj = nn.Linear(hidden, site.horizon * options.width)
        self.output = features(options.width)

    def forecast(self, context: Tensor, steps: int) -> Tensor:
        velocities = SPEED_GAIN * (context[:, 1:] - context[:, :-1])
        x = self.in_proj(torch.cat([velocities, context[:, -1:]], dim=1).flatten(1))
        for block in self.blocks:
            x = x + block(x)
        return self.out_proj(x).unflatten(1, (-1, *self.output.shape))[:, :steps]
