"""Corrupting a true context with errors like a rollout's, so that a model learns to recover."""

import torch
from torch import Tensor

from vpcore_motion.kinematics import Body, as_states

SLOWEST = 0.65
"""The least share of its speed that a context keeps."""
LONGEST_LAG = 0.15
"""How far its poses fall back at most, as a share of the way to its first."""
JOINT_ERROR, ROOT_ERROR, HEIGHT_ERROR = 0.1, 0.04, 0.02
"""The largest standard deviations: in radians, in radians, and in body sizes."""


def drifted(body: Body, context: Tensor) -> Tensor:
    """Skeletons `[batch, time, joints, 7]`, slowed down and with each joint a little off."""
    last, clips, joints = context[:, -1:], context.shape[0], context.shape[2]
    slowing, lag, error_scale = torch.rand(clips, 3, 1, 1, device=context.device).split(1, 1)
    errors = error_scale * torch.randn(clips, 1, joints + 1, 3, device=context.device)
    root_error, joint_errors, height_error = errors.split([1, joints - 1, 1], 2)
    speed = 1 - (1 - SLOWEST) * slowing
    turns = body.turns_between(last, context)
    offsets = torch.cat([ROOT_ERROR * root_error, JOINT_ERROR * joint_errors], 2)
    turns = speed * turns + LONGEST_LAG * lag * turns[:, :1] + offsets
    shift = speed * (context - last)[:, :, :1, :3]
    shift = shift + HEIGHT_ERROR * body.size(last[..., :3]) * height_error * body.up
    return as_states(*body.moved(last, turns, shift))
