"""Heads that learn points as Gaussian blobs, which are drawn on the device from coordinates."""

import attrs
import torch
from torch import Tensor, nn

from vpcore import layers
from vpcore.bounds import Positive
from vpcore.components import Score, Site
from vpcore.signals import Signal
from vpcore_heads.common import DenseHead, DenseOptions, squared_error

BLANK_LOGIT = -4.0
"""The maps start near its sigmoid, 0.018, much as the classifier of Lin et al. (2017) does."""


@attrs.frozen(kw_only=True)
class BlobOptions(DenseOptions):
    """How points are drawn."""

    sigma: Positive = 2.0
    """Of each blob, in pixels. Blobs have a peak of 1, and end 3 sigma + 1 from their centre."""
    empty_means_absent: bool = False
    """Whether a frame without any point is learnt as blank, rather than left out as unlabelled."""


class BlobHead(DenseHead):
    """Maps from 0 to 1 at the frames' size."""

    def __init__(self, options: BlobOptions, site: Site, channels: int) -> None:
        super().__init__(options, site, channels)
        self.options, self.stream = options, site.target("points")
        self.canvas = self.stream.canvas or (1, 1)
        # The maps are nearly all blank. From 0.5, they would take hundreds of steps to learn that.
        nn.init.constant_(self.layers[-1].get_parameter("bias"), BLANK_LOGIT)

    def forward(self, *inputs: Tensor) -> Tensor:
        return layers.full_precision(super().forward(*inputs)).sigmoid()

    def blobs(self, points: Tensor) -> Tensor:
        """`[..., 2]` to `[..., height, width]`. A missing point gives a blank map."""

        def profile(centres: Tensor, length: int) -> Tensor:
            distance = torch.arange(length, device=points.device) - centres[..., None]
            bell = torch.exp(-0.5 * (distance / self.options.sigma).square())
            return torch.where(distance.abs() <= 3 * self.options.sigma + 1, bell, 0)

        height, width = self.canvas
        return (
            profile(points[..., 1], height)[..., None]
            * profile(points[..., 0], width)[..., None, :]
        )

    def labelled(self, points: Tensor) -> Tensor:
        """`[batch, time, points]`: whose blob is a target."""
        known = points.isfinite().all(-1)
        if self.options.empty_means_absent:
            return known | ~known.any(-1, keepdim=True)
        return known


class HeatmapHead(BlobHead):
    """One map with a blob on every point, for objects that need not be told apart."""

    Options = BlobOptions

    def __init__(self, options: BlobOptions, site: Site) -> None:
        super().__init__(options, site, 1)
        self.result = Signal(kind="heatmap", shape=(1, *self.canvas), missing=self.stream.missing)

    def expected(self, truth: Tensor) -> Tensor:
        labelled = self.labelled(truth).any(-1)[..., None, None, None]
        return torch.where(labelled, self.blobs(truth).sum(2, keepdim=True), torch.nan)

    def loss(self, output: Tensor, truth: Tensor) -> Score:
        return squared_error(output, self.expected(truth), gaps=self.stream.missing)


class KeypointHead(BlobHead):
    """A map for each point. It gives each map's peak as x, y and a confidence.

    Points without a label are left out of the loss.
    """

    Options = BlobOptions

    def __init__(self, options: BlobOptions, site: Site) -> None:
        super().__init__(options, site, site.target("points").channels)
        self.result = attrs.evolve(self.stream, shape=(self.stream.channels, 3))

    def loss(self, output: Tensor, truth: Tensor) -> Score:
        errors = (output - self.blobs(truth)).square().mean((-2, -1))
        labelled = self.labelled(truth)
        weights = labelled.sum(-1).to(errors.dtype)
        return Score((errors * labelled).sum(-1) / weights.clamp(min=1), weights)

    def readout(self, output: Tensor) -> Tensor:
        confidence, index = output.flatten(-2).max(-1)
        width = output.shape[-1]
        x, y = index % width, index // width
        return torch.stack([x.to(output.dtype), y.to(output.dtype), confidence], -1)

    def expected(self, truth: Tensor) -> Tensor:
        return torch.cat([truth, truth.isfinite().all(-1, keepdim=True).to(truth.dtype)], dim=-1)
