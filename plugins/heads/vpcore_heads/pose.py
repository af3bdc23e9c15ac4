"""The head for poses."""

import math

import torch
from torch import Tensor, nn

from vpcore import UserError, layers
from vpcore.components import Head, Score, Site, masked_mean
from vpcore.signals import features


class PoseHead(Head):
    """Predicts the change from a pose, and is learnt by the mean distance of the joints (MPJPE).

    It reads features, then the pose to start from: `from = ["predictor", "motion"]`.
    Given a pose alone, it passes that on.
    """

    channels_last = True

    def __init__(self, options: object, site: Site) -> None:
        super().__init__()
        self.result = stream = site.target("pose")
        *hidden, start = site.inputs
        if len(hidden) > 1 or start.shape != stream.shape:
            raise UserError(f"takes features and then the pose to start from, {stream}")
        self.change = None
        if hidden:
            self.change = nn.Linear(math.prod(hidden[0].shape), math.prod(stream.shape))
            # Start as copy-last.
            self.change.weight.data *= 0.01
            nn.init.zeros_(self.change.bias)
        self.output = features(*stream.shape)

    def forward(self, *inputs: Tensor) -> Tensor:
        if self.change is None:
            return inputs[0]
        hidden, start = inputs
        change = layers.full_precision(self.change(hidden.flatten(2)))
        change = change.unflatten(2, self.output.shape)
        if self.result.centred:
            change = change - change[:, :, :1]  # the root stays at the origin
        return start + change

    def loss(self, output: Tensor, truth: Tensor) -> Score:
        distance = torch.linalg.vector_norm(output - truth.nan_to_num(), dim=-1)
        return masked_mean(distance, ~truth.isnan().any(-1) if self.result.missing else None)
