"""Distances of joints and keypoints. The keypoint scores are those of the MSPred thesis."""

from typing import ClassVar

import attrs
import torch
from torch import Tensor

from vpcore.bounds import Fraction, Positive
from vpcore.components import Metric, Score, masked_mean


def _distances(forecast: Tensor, target: Tensor, axes: int) -> tuple[Tensor, Tensor]:
    """Each joint's distance from its target, and whether it has one."""
    offsets = forecast[..., :axes] - target[..., :axes].nan_to_num()
    return torch.linalg.vector_norm(offsets, dim=-1), ~target[..., :axes].isnan().any(-1)


class Mpjpe(Metric):
    """The mean distance of the labelled joints from the truth, however low their confidence is."""

    kinds = ("pose", "points")
    unit = "{}"
    usual = True

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        axes = 2 if self.signal.kind == "points" else target.shape[-1]
        return masked_mean(*_distances(forecast, target, axes))


@attrs.frozen(kw_only=True)
class DetectionOptions:
    """When a keypoint counts as predicted."""

    confidence: Fraction = 0.03
    """The lowest confidence of a detected point."""


class PositionError(Metric):
    """The mean distance in pixels of labelled, detected points (the thesis's PE and MPJPE)."""

    kinds = ("points",)
    unit = "{}"
    Options = DetectionOptions

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        distance, labelled = _distances(forecast, target, 2)
        return masked_mean(distance, labelled & (forecast[..., 2] >= self.options.confidence))


class _Correct(Metric):
    """A joint is correct if it is labelled, detected, and within a share of the person's height."""

    kinds = ("points",)
    higher_is_better = True
    differentiable = False
    over_detected: ClassVar[bool]
    """Whether it divides by the detected joints (precision) or the labelled ones (recall)."""

    @property
    def convention(self) -> str:
        shares = list(self.options.within)
        return f"{super().convention} Within {shares} of the labelled joints' height."

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        distance, labelled = _distances(forecast, target, 2)
        # A frame without any label says nothing about what was detected in it.
        detected = (forecast[..., 2] >= self.options.confidence) & labelled.any(-1, keepdim=True)
        y = target[..., 1]
        height = y.nan_to_num(-torch.inf).amax(-1) - y.nan_to_num(torch.inf).amin(-1)
        height = torch.where(height > 0, height, 1)[..., None]
        close = torch.stack([distance <= share * height for share in self.options.within])
        correct = close.float().mean(0) * (labelled & detected)
        return masked_mean(correct, detected if self.over_detected else labelled)


@attrs.frozen(kw_only=True)
class _OneShare(DetectionOptions):
    within: tuple[Positive, ...] = attrs.field(
        default=(0.2,), validator=attrs.validators.min_len(1)
    )
    """Shares of the height, over which the score is averaged."""


@attrs.frozen(kw_only=True)
class _FiveShares(DetectionOptions):
    within: tuple[Positive, ...] = attrs.field(
        default=(0.1, 0.2, 0.3, 0.4, 0.5), validator=attrs.validators.min_len(1)
    )
    """Shares of the height, over which the score is averaged."""


class Pck(_Correct):
    """Correct joints over detected joints: a precision, unlike the usual PCK."""

    Options = _OneShare
    over_detected = True


class Pdj(_Correct):
    """Correct joints over labelled joints: a recall."""

    Options = _OneShare
    over_detected = False


class AveragePrecision(_Correct):
    """The mean of `pck` over five thresholds; not COCO's AP."""

    Options = _FiveShares
    over_detected = True


class AverageRecall(_Correct):
    """The mean of `pdj` over five thresholds; not COCO's AR."""

    Options = _FiveShares
    over_detected = False
