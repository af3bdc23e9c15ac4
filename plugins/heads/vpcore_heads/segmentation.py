"""The head for masks."""

import attrs
import torch
from torch import Tensor

from vpcore import UserError
from vpcore.bounds import Weight
from vpcore.components import Score, Site
from vpcore.errors import suggest
from vpcore.signals import UNLABELLED
from vpcore_heads.common import DenseHead, DenseOptions


class SegmentationHead(DenseHead):
    """Logits, learnt by cross-entropy over the labelled pixels. It gives class ids."""

    @attrs.frozen(kw_only=True)
    class Options(DenseOptions):
        class_weights: dict[str, Weight] = attrs.field(factory=dict)
        """Factors of the loss by class name, such as `{ background = 0.5 }`. Others have 1."""

    weights: Tensor

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__(options, site, len(site.target("labels").names))
        self.result = stream = site.target("labels")
        if unknown := options.class_weights.keys() - set(stream.names):
            name = min(unknown)
            raise UserError(f"has no class {name!r} ({suggest(name, stream.names)})")
        weights = [options.class_weights.get(name, 1.0) for name in stream.names]
        self.register_buffer("weights", torch.tensor(weights), persistent=False)

    def loss(self, output: Tensor, truth: Tensor) -> Score:
        labels = truth.clamp(min=0)
        weights = self.weights[labels] * (truth != UNLABELLED)
        log_probs = output.movedim(2, -1).log_softmax(-1).gather(-1, labels[..., None])[..., 0]
        total = weights.sum((-2, -1))
        return Score(-(log_probs * weights).sum((-2, -1)) / total.clamp(min=1e-12), total)

    def readout(self, output: Tensor) -> Tensor:
        return output.argmax(2)
