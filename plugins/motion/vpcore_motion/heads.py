"""Heads for a skeleton, for its pose and for its root. None of them can stretch a bone."""

import math

import attrs
import torch
from torch import Tensor, nn

from vpcore import UserError, layers
from vpcore.components import Head, Score, Site, masked_mean
from vpcore.signals import Signal
from vpcore_motion.energy import SkeletonEnergy
from vpcore_motion.kinematics import Body, as_states
from vpcore_motion.rigidity import Rigidity


def _change_layer(site: Site, stream: Signal, outputs: int) -> nn.Linear | None:
    """What turns features into a change from the second input; none for a whole forecast."""
    first, last = site.inputs[0], site.inputs[-1]
    whole = (first.kind, first.shape) == (stream.kind, stream.shape)
    if len(site.inputs) > 2 or (last.kind, last.shape) != (stream.kind, stream.shape):
        raise UserError(f"takes features or a forecast, and then the {stream} to start from")
    if whole:
        return None
    layer = nn.Linear(math.prod(first.shape), outputs)
    # Start as copy-last.
    layer.weight.data *= 0.01
    nn.init.zeros_(layer.bias)
    return layer


def _distance(output: Tensor, truth: Tensor) -> Score:
    distances = torch.linalg.vector_norm(output - truth.nan_to_num(), dim=-1)
    return masked_mean(distances, ~truth.isnan().any(-1))


class SkeletonHead(Head):
    """Turns each joint and moves the root, in the body's own frame, by forward kinematics.

    It reads features, then the skeleton to start from: `from = ["predictor", "body"]`.
    If it reads whole skeletons first, it passes those on. It is learnt by `skeleton_energy`.
    """

    channels_last = True

    def __init__(self, options: object, site: Site) -> None:
        super().__init__()
        self.output = self.result = stream = site.target("skeleton")
        self.change = _change_layer(site, stream, 3 * (stream.channels + 1))
        self.body = Body(stream)
        self.energy = SkeletonEnergy(SkeletonEnergy.Options(), stream)

    def forward(self, *inputs: Tensor) -> Tensor:
        if self.change is None:
            return inputs[0]
        hidden, start = inputs
        change = layers.full_precision(self.change(hidden.flatten(2))).unflatten(2, (-1, 3))
        with layers.without_autocast(change):
            change = 0.1 * change @ self.body.heading(start).mT
            shift = change[:, :, -1:] * self.body.size(start[..., :3])
            return as_states(*self.body.moved(start, change[:, :, :-1], shift))

    def loss(self, output: Tensor, truth: Tensor) -> Score:
        return self.energy.score(output, truth)


class RigidPoseHead(Head):
    """Joint positions with the context's bone lengths, learnt by their mean distance (MPJPE).

    It reads a forecast of the skeleton, which it centres on the root. Or it reads features or a
    forecast of the pose, and then the pose to start from: `from = ["predictor", "last:motion"]`.
    """

    channels_last = True

    def __init__(self, options: object, site: Site) -> None:
        super().__init__()
        self.output = self.result = stream = site.target("pose")
        first = site.inputs[0]
        self.from_skeleton = first.kind == "skeleton" and first.channels == stream.channels
        self.change = None
        if not self.from_skeleton:
            self.change = _change_layer(site, stream, math.prod(stream.shape))
        self.rigidity = Rigidity(stream)

    def forward(self, *inputs: Tensor) -> Tensor:
        # Results are made contiguous, as norms over their last axis are slow otherwise.
        poses, start, stream = inputs[0], inputs[-1], self.result
        if self.from_skeleton:
            reach = stream.peak / 2 if stream.range else 1.0
            return ((poses[..., :3] - poses[:, :, :1, :3]) / reach).contiguous()
        if self.change is not None:
            change = layers.full_precision(self.change(poses.flatten(2)))
            poses = start + change.unflatten(2, stream.shape)
        poses = poses - poses[:, :, :1] if stream.centred else poses
        if not stream.bones:
            return poses.contiguous()
        known = None
        if stream.missing:
            # The core fills a missing joint with zeros, where otherwise only a centred root lies.
            known = (start != 0).any(-1, keepdim=True)
            known = torch.cat([known[:, :, :1] | stream.centred, known[:, :, 1:]], 2)
        with layers.without_autocast(poses):
            return self.rigidity(poses, start, known).contiguous()

    def loss(self, output: Tensor, truth: Tensor) -> Score:
        return _distance(output, truth)


class RootHead(Head):
    """The root's path in the data's coordinates, from a forecast of the skeleton.

    It is learnt by the distance, as a share of the body's size.
    """

    channels_last = True

    def __init__(self, options: object, site: Site) -> None:
        super().__init__()
        stream = site.target("skeleton")
        if site.input.shape != stream.shape:
            raise UserError(f"takes a forecast of the {stream}")
        self.output = self.result = attrs.evolve(
            stream, kind="path", shape=(3,), names=(), bones=(), groups={}
        )
        self.body = Body(stream)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.expected(inputs[0])

    def expected(self, truth: Tensor) -> Tensor:
        return truth[:, :, 0, :3]

    def loss(self, output: Tensor, truth: Tensor) -> Score:
        size = self.body.size(truth[:, :1, :, :3])
        return _distance(output[:, :, None] / size, truth[:, :, :1, :3] / size)
