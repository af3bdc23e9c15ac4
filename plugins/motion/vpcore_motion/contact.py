"""Keeping a forecast's feet on the floor, and still while they stand there."""

import torch
from torch import Tensor, nn

from vpcore_motion.kinematics import Body

FADE_IN = 0.6
"""The share of a correction that is still held back after each step, so that no seam shows."""


class Contact(nn.Module):
    """Moves the root so that the lowest joint meets the floor, and the supporting one stands still.

    Learnt gates say how far each holds at each step, so a body can still jump or glide.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gates = nn.Linear(width, 3)
        nn.init.constant_(self.gates.bias, 0.5)
        self.log_sharpness = nn.Parameter(torch.tensor([30.0, 150.0, 60.0]).log())
        """How strongly a low and a slow joint is preferred as the support, and how fast a gate
        opens as a joint sinks into the floor."""

    def forward(
        self, body: Body, hidden: Tensor, start: Tensor, poses: Tensor, floor: Tensor
    ) -> Tensor:
        """The shift `[batch, time, 1, 3]` for poses `[batch, time, joints, 3]` that follow `start`.

        `hidden` has the features of each step, and `floor` is `[batch, 1, 1, 1]`.
        """
        steps = torch.arange(1, poses.shape[1] + 1, device=poses.device)
        fade = (1 - FADE_IN**steps)[:, None]
        land_logit, rise_logit, stand_logit = (3 * self.gates(hidden))[..., None].unbind(2)
        size, up = body.size(start)[..., 0], body.up[:, None, None, None]
        # [3, batch, time, joints], so that sums over the axes run on vector instructions.
        points = torch.cat([start.movedim(-1, 0), poses.movedim(-1, 0)], 2)
        heights = (points * up).sum(0)
        horizontal = points - heights * up
        moves = horizontal[:, :, 1:] - horizontal[:, :, :-1]
        heights = heights[:, 1:] - floor[..., 0]
        speeds = ((moves * moves).sum(0) / size**2 + 1e-8).sqrt()
        low, slow, deep = self.log_sharpness.exp().unbind()
        # A soft choice of the supporting joint, whose summed moves the root undoes.
        support = (-low * heights / size - slow * speeds).softmax(-1)
        sliding = (fade * stand_logit.sigmoid() * (support * moves).sum(-1, keepdim=True)).cumsum(2)
        # The lowest joint's height: a body above the floor lands, and one below it rises.
        clearance = heights.amin(-1, keepdim=True)
        logit = torch.where(clearance > 0, land_logit, rise_logit - deep * clearance / size)
        gap = fade * logit.sigmoid() * clearance
        return -(sliding + gap * up).movedim(0, -1) * body.root_axes
