"""The scores of human motion prediction."""

import torch
from torch import Tensor
from torch.linalg import vector_norm

from vpcore.components import Metric, PairMetric, Score, masked_mean
from vpcore.signals import Signal
from vpcore_motion.kinematics import Body

SHORTEST_BONE = 1e-3
"""As a share of the longest. Many skeletons have helper joints that lie on their parents."""


def _pose_distance(first: Tensor, second: Tensor, target: Tensor) -> Score:
    """Between whole poses as vectors, over the coordinates that the truth has."""
    known = ~target.isnan()
    distance = vector_norm(torch.where(known, first - second.nan_to_num(), 0), dim=(-2, -1))
    return Score(distance, known.flatten(2).any(2).to(distance.dtype))


def _side_by_side(*scores: Score) -> Score:
    """As the classes of one score, so that each is pooled before their ratio is taken."""
    return Score(*(torch.stack(parts, -1) for parts in zip(*scores, strict=True)))


class Ade(Metric):
    """The L2 distance between whole poses as vectors, averaged over the steps.

    Its best of N is the ADE of Yuan and Kitani (2020).
    """

    kinds = ("pose",)
    unit = "{}"

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        return _pose_distance(forecast, target, target)


class Fde(Metric):
    """The L2 distance between whole poses as vectors, at the last step.

    Its best of N is the FDE of Yuan and Kitani (2020).
    """

    kinds = ("pose",)
    stepwise = False
    unit = "{}"

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        distance, weight = _pose_distance(forecast, target, target)
        return Score(distance, torch.cat([0 * weight[:, :-1], weight[:, -1:]], 1))


class Apd(PairMetric):
    """The L2 distance between two samples as vectors of all their steps: the APD of Yuan and
    Kitani (2020), averaged over successive pairs of samples. Every step shows the whole value.
    """

    kinds = ("pose",)
    higher_is_better = True
    stepwise = False
    unit = "{}"

    def score_pair(self, first: Tensor, second: Tensor, target: Tensor) -> Score:
        distance, weight = _pose_distance(first, second, target)
        return Score(vector_norm(distance, dim=1, keepdim=True).expand_as(weight), weight)


class RootError(Metric):
    """The distance of the root from its true position in 3D, averaged over the steps."""

    kinds = ("path",)
    unit = "{}"

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        return masked_mean(vector_norm(forecast - target, dim=-1, keepdim=True))


class BoneStretch(Metric):
    """How much longer or shorter each bone is than in the true pose, as a share of its length,
    averaged over the bones. Bones under a thousandth of the longest are left out.
    """

    kinds = ("pose",)
    ranked = False
    ideal = 0.0

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        ends = torch.tensor(self.signal.bones or [(0, 0)], device=target.device)
        length, true_length = (
            vector_norm(poses[:, :, ends[:, 0]] - poses[:, :, ends[:, 1]], dim=-1).nan_to_num()
            for poses in (forecast, target)
        )
        counts = true_length > SHORTEST_BONE * true_length.amax(-1, keepdim=True)
        return masked_mean((length / torch.where(counts, true_length, 1) - 1).abs(), counts)


class SpeedRatio(Metric):
    """How far the joints move from one step to the next, over the same in the true clips, both
    pooled. A forecast that has come to rest has 0. The first step has no score.
    """

    kinds = ("pose",)
    stepwise = False
    ranked = False
    ideal = 1.0
    differentiable = False

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        before = torch.full_like(target[:, :1], torch.nan)
        moves, true_moves = (
            vector_norm(poses.diff(dim=1, prepend=before), dim=-1) for poses in (forecast, target)
        )
        known = ~true_moves.isnan()
        return _side_by_side(masked_mean(moves, known), masked_mean(true_moves, known))

    def summarise(self, means: Tensor, weights: Tensor) -> Tensor:
        return means[..., 0] / means[..., 1]


class FootSliding(Metric):
    """How far the joints that touch the floor move along it in one step.

    A joint at the height h weighs 2 - 2^(h / H) (Zhang et al., 2018), where H is 3% of the longest
    chain of bones. The floor is the median height of the true clip's lowest joint.
    """

    kinds = ("skeleton",)
    stepwise = False
    ranked = False
    differentiable = False
    unit = "{}"

    def __init__(self, options: object, signal: Signal) -> None:
        super().__init__(options, signal)
        self.body = Body(signal)

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        body = self.body.to(target)
        poses = forecast[..., :3]
        contact = body.contact(poses, target[..., :3])
        # The first step has no move, as the context is not scored.
        contact = torch.cat([0 * contact[:, :1], contact[:, 1:]], 1)
        moves = poses.diff(dim=1, prepend=poses[:, :1])
        slides = vector_norm(moves - (moves @ body.up)[..., None] * body.up, dim=-1)
        weight = contact.sum(2)
        return Score((slides * contact).sum(2) / weight.clamp(min=1e-12), weight)


class FootSlidingRatio(FootSliding):
    """The forecast's `foot_sliding` over that of the true clips, both pooled."""

    ideal = 1.0
    unit = ""

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        return _side_by_side(super().score(forecast, target), super().score(target, target))

    def summarise(self, means: Tensor, weights: Tensor) -> Tensor:
        return means[..., 0] / means[..., 1]
