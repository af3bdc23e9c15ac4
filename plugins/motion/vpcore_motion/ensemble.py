"""An MLP that turns noise into futures of a body, for training on the energy score."""

import math
from functools import reduce
from typing import NamedTuple

import attrs
import torch
from torch import Tensor, nn

from vpcore import UserError, layers
from vpcore.bounds import Count, Depth, Fraction, Natural
from vpcore.components import DirectPredictor, Site
from vpcore.signals import features
from vpcore_motion.conditions import Conditions
from vpcore_motion.contact import Contact
from vpcore_motion.drift import drifted
from vpcore_motion.kinematics import Body, as_states
from vpcore_motion.mlp import SPEED_GAIN, mlp_block

FREQUENCIES = 12
"""Velocities are sums of this many cosines over the horizon, so they cannot jitter."""
USUAL_SPEED, LEAST_SPEED = 0.02, 0.0004
"""Of a joint, in body sizes a step: that of a walk, and that below which a body counts as still."""


class Encoded(NamedTuple):
    """What all samples of a clip share."""

    hidden: Tensor
    """`[batch, hidden]`."""
    steps: Tensor
    """The context itself."""
    velocity: Tensor
    """`[batch, 1, vectors, axes]`: the last step of what is forecast, in the body's frame."""
    frame: Tensor
    """`[batch, 1, axes, axes]`: the body's axes, as columns."""
    activity: Tensor
    """`[batch, 1]`: the logarithm of the joints' mean speed over the usual one."""
    temperature: Tensor
    """`[batch, 1]`: the factor of the noise."""


class MotionEnsemble(DirectPredictor):
    """Forecasts whole poses or skeletons, a different future for each draw of its noise.

    It gives the velocities of joints, or for a skeleton those of its rotations and of its root, in
    a frame that goes and turns with the body.
    """

    channels_last = True
    takes_conditions = True
    notes_feedback = True
    basis: Tensor

    @attrs.frozen(kw_only=True)
    class Options:
        hidden: Count = 256
        """The width of the blocks."""
        blocks: Depth = 3
        """How many residual blocks. The later half, rounded up, reads the noise."""
        width: Count = 64
        """Of each future step's features."""
        dropout: Fraction = 0.1
        """Before the noise enters, so that the samples of a clip differ by their noise alone."""
        noise: Natural = 32
        """How many normal numbers make one future. With 0 the model is deterministic."""
        drift: Fraction = 0.25
        """For skeletons: the share of training contexts that are spoilt as fed-back ones are.
        The model is told which, so it recovers from its own errors and trusts a true context."""
        feedback_noise: Fraction = 0.3
        """For skeletons: the factor of the noise past the trained horizon. With 1 a body changes
        what it does as often as in the training takes; with less it keeps to it."""

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        self.output = signal = site.input
        if signal.kind not in ("pose", "skeleton"):
            raise UserError("takes a stream of poses or skeletons")
        self.options = options
        self.block, self.body = site.horizon, Body(signal)
        self.is_skeleton = signal.kind == "skeleton"
        # Conditions can be directions in the world, which the body's own frame would hide.
        self.uses_heading = self.is_skeleton or (bool(self.body.across) and not site.conditions)
        joints, hidden = signal.channels, options.hidden
        # The shape of a step's change. A skeleton has each joint's turn, then the root's move.
        self.vectors = (joints + 1, 3) if self.is_skeleton else signal.shape
        inputs = site.context * joints * self.vectors[1]
        if self.is_skeleton:
            # Each joint's turn (3), orientation (6) and height (1), and the root's velocities.
            inputs += 10 * joints + 3 * site.context
        self.dropout = nn.Dropout(options.dropout)
        self.in_proj = nn.Linear(inputs + 2, hidden)  # with `activity` and `is_drifted`
        self.conditions = Conditions(site, hidden, options.width) if site.conditions else None
        shared = options.blocks // 2
        self.encoder = nn.ModuleList(mlp_block(hidden, options.dropout) for _ in range(shared))
        self.decoder = nn.ModuleList(mlp_block(hidden, 0) for _ in range(options.blocks - shared))
        if options.noise:
            self.noise_signals = {"": features(options.noise)}
            self.noise_proj = nn.Linear(options.noise, hidden, bias=False)
            self.noise_proj.weight.data *= 0.3
        count = min(FREQUENCIES, site.horizon)
        phases = (torch.arange(site.horizon) + 0.5) * math.pi / site.horizon
        frequencies = torch.arange(count)
        # Summed over time, the slow cosines would outweigh the others, and learning would crawl.
        basis = (phases[:, None] * frequencies).cos() * (0.2 + 0.3 * frequencies).clamp(max=1)
        self.register_buffer("basis", basis, persistent=False)
        self.step_proj = nn.Linear(hidden, count * options.width)
        self.gain = nn.Linear(hidden, 1)
        nn.init.zeros_(self.gain.weight)
        self.out_proj = nn.Linear(options.width, math.prod(self.vectors), bias=False)
        self.out_proj.weight.data *= 0.1
        decays = torch.tensor([0.75] * joints + ([0.98] if self.is_skeleton else []))
        self.inertia = nn.Parameter(
            (decays ** torch.arange(1, site.horizon + 1)[:, None]).flatten()
        )
        """How much of its last velocity each joint, and the root, keeps at each step. It is flat,
        as optimisers would take a matrix for a linear map."""
        if self.is_skeleton:
            self.contact = Contact(options.width)

    def encode_context(
        self, context: Tensor, *conditions: Tensor, fed_back: bool = False, **unused: object
    ) -> Encoded:
        context, options = layers.full_precision(context), self.options
        uses_drift = self.is_skeleton and options.drift > 0
        ones = context.new_ones(context.shape[0], 1)
        is_drifted = ones if uses_drift and fed_back else 0 * ones
        damps_noise = self.is_skeleton and fed_back and not self.training
        temperature = ones * (options.feedback_noise if damps_noise else 1)
        with layers.without_autocast(context):
            if uses_drift and self.training and not fed_back:
                chosen = torch.rand(context.shape[0], 1, device=context.device) < options.drift
                context = torch.where(chosen[..., None, None], drifted(self.body, context), context)
                is_drifted = chosen.to(ones.dtype)
            inputs, velocity, frame = self._input_features(context)
            activity = self._activity(context[:, -3:, :, :3])
        # Slow motion tells as much as fast motion, so large inputs are compressed.
        inputs = self.dropout((2 * inputs).asinh())
        # The flag is one input among hundreds, so it is scaled up to have an effect.
        hidden = self.in_proj(torch.cat([inputs, activity, 8 * is_drifted], 1))
        if self.conditions:
            hidden = hidden + self.conditions.encode_context(conditions)
        for block in self.encoder:
            hidden = hidden + block(hidden)
        return Encoded(hidden, context, velocity, frame, activity, temperature)

    def _activity(self, poses: Tensor) -> Tensor:
        speeds = torch.linalg.vector_norm(_velocities(poses), dim=-1)
        if self.is_skeleton:
            speeds = speeds / self.body.size(poses[:, -1:])[..., 0]
        return ((speeds.mean((1, 2)) + LEAST_SPEED) / USUAL_SPEED).log()[:, None]

    def _input_features(self, context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The network's input, the last velocity, and the frame that both are in."""
        body, last, poses = self.body, context[:, -1:], context[..., :3]
        if self.uses_heading:
            frame = body.heading(last)
        else:
            frame = torch.diag_embed(torch.ones_like(poses[:, -1:, 0]))
        if not self.is_skeleton:
            poses = poses @ frame
            velocities = _velocities(poses)
            inputs = torch.cat([poses[:, -1:], SPEED_GAIN * velocities[:, 1:]], 1)
            return inputs.flatten(1), velocities[:, -1:], frame
        size, root = body.size(poses[:, -1:]), poses[:, :, :1]
        local, travel = (poses - root) @ frame / size, _velocities(root) @ frame / size
        turns = body.turns_between(context[:, -2:][:, :1], last) @ frame
        parts = [
            3 * local[:, -1:],
            3 * SPEED_GAIN * _velocities(local)[:, 1:],
            3 * SPEED_GAIN * travel,
            SPEED_GAIN * turns,
            body.orientations(last, frame),
            3 * body.heights(poses)[:, -1:] / size,
        ]
        inputs = torch.cat([part.flatten(1) for part in parts], 1)
        return inputs, torch.cat([turns, travel[:, -1:]], 2), frame

    def forecast(
        self,
        context: Encoded,
        steps: int,
        *conditions: Tensor,
        noise: dict[str, Tensor] | None = None,
        **unused: object,
    ) -> Tensor:
        hidden, past, velocity, frame, activity, temperature = context
        if noise:
            hidden = hidden + self.noise_proj(temperature * noise[""])
        for block in self.decoder:
            hidden = hidden + block(hidden)
        # One factor for a whole future lets a still body stay still, with little spread.
        gain = 4 * (0.3 * self.gain(hidden) + 0.7 * activity - 1).sigmoid()[..., None]
        hidden = self.basis[:steps] @ self.step_proj(hidden).unflatten(1, (self.basis.shape[1], -1))
        conditioning = self.conditions.encode_future(hidden, conditions) if self.conditions else 0
        with layers.without_autocast(hidden):
            # The features stand for velocities, so their running sum gives the change.
            hidden, last = layers.full_precision(hidden), past[:, -1:]
            velocities = (gain * hidden + conditioning) / (2 * SPEED_GAIN)
            learnt = self.out_proj(velocities.cumsum(1)).unflatten(2, self.vectors[::-1])
            inertia = self.inertia.view(-1, self.vectors[0], 1)[:steps]
            local = learnt.mT + inertia.cumsum(0) * velocity
            change = _in_world(local, frame)
            if not self.is_skeleton:
                return last + change
            body, start = self.body, last[..., :3]
            shift = change[:, :, -1:] * body.size(start)
            poses, turns = body.moved(last, change[:, :, :-1], shift)
            poses = poses + self.contact(
                body, hidden, start, poses, body.floor_under(past[..., :3])
            )
            return as_states(poses, turns)


def _in_world(vectors: Tensor, frame: Tensor) -> Tensor:
    """`vectors @ frame.mT`, without a tiny matrix product for each step."""
    columns = frame.permute(3, 2, 0, 1)[..., None]  # [local axis, world axis, batch, 1, 1]
    terms = (column * part for column, part in zip(columns, vectors.unbind(-1), strict=True))
    return reduce(torch.add, terms).movedim(0, -1)


def _velocities(steps: Tensor) -> Tensor:
    """Each step less the one before; zero for the first."""
    return steps - torch.cat([steps[:, :1], steps[:, :-1]], 1)
