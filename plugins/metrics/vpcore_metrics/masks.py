"""Scores of class maps, for each frame. Unlabelled pixels are left out."""

import torch
from torch import Tensor

from vpcore.components import Metric, Score, masked_mean
from vpcore.signals import UNLABELLED


def _counts(labels: Tensor, where: Tensor, classes: int) -> Tensor:
    """`[batch, time, classes]`: the pixels of each class among those marked."""
    counts = torch.zeros(*labels.shape[:2], classes, device=labels.device)
    return counts.scatter_add(2, labels.clamp(min=0).flatten(2), where.flatten(2).float())


def _ratio(part: Tensor, whole: Tensor) -> Score:
    return Score(part / whole.clamp(min=1), (whole > 0).float())


class Accuracy(Metric):
    """The share of a frame's pixels that have the right class."""

    kinds = ("labels",)
    higher_is_better = True
    differentiable = False

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        return masked_mean((forecast == target).float(), target != UNLABELLED)


class ClassAccuracy(Accuracy):
    """Each class's recall, averaged over the frames that have the class, then over classes."""

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        classes = len(self.signal.names)
        return _ratio(
            _counts(target, forecast == target, classes),
            _counts(target, target != UNLABELLED, classes),
        )


class Iou(Accuracy):
    """Each class's IoU, averaged over the frames where it has a union, then over classes."""

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        classes, labelled = len(self.signal.names), target != UNLABELLED
        intersection = _counts(target, forecast == target, classes)
        total = _counts(target, labelled, classes) + _counts(forecast, labelled, classes)
        return _ratio(intersection, total - intersection)
