"""A loss for whole skeletons."""

from collections.abc import Callable

import attrs
import torch
from torch import Tensor
from torch.nn import functional

from vpcore.bounds import Weight
from vpcore.components import EnsembleMetric, Score
from vpcore.signals import Signal
from vpcore_motion.kinematics import Body


def _length(vectors: Tensor) -> Tensor:
    """Along the first axis. Its gradient is finite at zero."""
    return ((vectors * vectors).sum(0) + 1e-12).sqrt()


def _distance(first: Tensor, second: Tensor) -> Tensor:
    return _length(first - second)


def _angle(first: Tensor, second: Tensor) -> Tensor:
    """Twice the distance of quaternions along the first axis: about their angle, if small."""
    with torch.no_grad():
        sign = torch.where((first * second).sum(0) < 0, -1, 1)
    return 2 * _distance(first, sign * second)


def _energy(samples: Tensor, truth: Tensor, distance: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """The fair score of `[axes, samples, batch, time, joints]`, averaged over the joints."""
    count = samples.shape[1]
    values = distance(samples, truth).mean(0)
    for shift in range(1, count):
        pairs = distance(samples[:, shift:], samples[:, :-shift])
        values = values - pairs.sum(0) / (count * (count - 1))
    return values.mean(-1)


class SkeletonEnergy(EnsembleMetric):
    """A weighted sum of fair energy scores: of the root's position, of each joint's velocity in
    the world, and of each joint's orientation. Added is any foot sliding beyond the truth's.

    Lengths are shares of the longest chain of bones, and angles are in radians. Orientations
    teach the twists that no position shows.
    """

    kinds = ("skeleton",)
    stepwise = False

    @attrs.frozen(kw_only=True)
    class Options:
        root: Weight = 0.3
        """The factor of the root's position."""
        velocity: Weight = 3.0
        """The factor of the joints' moves from one step to the next."""
        orientation: Weight = 0.1
        """The factor of the joints' orientations."""
        sliding: Weight = 1.2
        """The factor of how much further joints on the floor move than in the true clip."""

    options: Options

    def __init__(self, options: Options, signal: Signal) -> None:
        super().__init__(options, signal)
        self.body = Body(signal)

    def score_ensemble(self, samples: Tensor, target: Tensor) -> Score:
        body, options = self.body.to(target), self.options
        # With the components first, sums over them run on vector instructions.
        positions, turns = samples.movedim(-1, 0).contiguous().split([3, 4])
        true_positions, true_turns = target[None].movedim(-1, 0).contiguous().split([3, 4])
        moves, true_moves = positions.diff(dim=3), true_positions.diff(dim=3)

        def sliding(points: Tensor, steps: Tensor) -> Tensor:
            contact = body.contact(points.detach().movedim(0, -1), target[..., :3])[:, :, 1:]
            return (contact * _length(steps)).sum((2, 3))[..., None] / points.shape[3]

        excess = (sliding(positions, moves) - sliding(true_positions, true_moves)).relu().mean(0)
        lengths = (
            options.root * _energy(positions[..., :1], true_positions[..., :1], _distance)
            + options.velocity * functional.pad(_energy(moves, true_moves, _distance), (1, 0))
            + options.sliding * excess
        )
        size = body.size(target[:, :1, :, :3])[..., 0, 0]
        values = lengths / size + options.orientation * _energy(turns, true_turns, _angle)
        return Score(values, torch.ones_like(values))
