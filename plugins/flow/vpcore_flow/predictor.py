"""Flow matching (Lipman et al., 2023) over a whole block of future frames."""

import math
from collections.abc import Mapping
from itertools import pairwise

import attrs
import torch
from torch import Tensor, nn

from vpcore import UserError, layers
from vpcore.bounds import Count, Depth, Positive
from vpcore.components import DirectPredictor, Score, Site
from vpcore.signals import features
from vpcore_flow.denoiser import Denoiser


class FlowMatching(DirectPredictor):
    """Carries noise to a future along straight paths, in a few Euler steps.

    A point of a path is `t * future + (1 - t) * noise`. The network estimates the path's end from
    it, so in training the heads' own losses on that estimate are the flow's loss.
    """

    channels_last = True

    @attrs.frozen(kw_only=True)
    class Options:
        widths: tuple[Count, ...] = (96, 128)
        """Channels on the grid of patches, at half its size, and so on."""
        patch: Depth = 4
        """The side of the patches, in pixels."""
        steps: Depth = 6
        """Of the sampler. It can change after training."""
        shift: Positive = 12.0
        """How far training and sampling lean towards pure noise: the middle of a path has this
        many times as much noise as signal. Large shapes are decided at high noise."""

    @classmethod
    def multiple(cls, options: Options) -> int:
        # Each width after the first halves the map. `__init__` refuses over 8 widths.
        return options.patch * 2 ** len(options.widths[1:8])

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        if not 1 <= len(options.widths) <= 8:
            raise UserError("needs 1 to 8 widths")
        self.output = features(*site.maps())
        self.options, self.block, self.is_picture = options, site.horizon, site.input.is_picture
        self.noise_signals = {
            "start": features(site.horizon, *self.output.shape),
            "time": features(1),
        }
        channels, width, patch = self.output.channels, options.widths[0], options.patch
        self.context_proj = nn.Conv2d(site.context * channels, width, patch, patch)
        self.path_proj = nn.Conv2d(site.horizon * channels, width, patch, patch)
        self.denoiser = Denoiser(options.widths)
        self.out_proj = nn.Sequential(
            nn.Conv2d(width, site.horizon * channels * patch**2, 1), nn.PixelShuffle(patch)
        )

    def encode_context(self, context: Tensor) -> Tensor:
        return self.context_proj(layers.time_to_channels(context))

    def training_forward(
        self, context: Tensor, target: Tensor, noise: Mapping[str, Tensor]
    ) -> tuple[Tensor, Score | None]:
        steps, start = target.shape[1], noise["start"]
        # A last block that is too short is filled up with its last frame.
        end = torch.cat([target, target[:, -1:].expand_as(start[:, steps:])], dim=1)
        # The normal CDF makes the noise uniform from 0 to 1. Paths end at frames in -1 to 1.
        t = self._shifted((1 + torch.erf(noise["time"][:, 0] / math.sqrt(2))) / 2)
        point = torch.lerp(start, 2 * end - 1, t[:, None, None, None, None])
        estimate = self._estimate(context, point, t)[:, :steps]
        if self.is_picture:
            # Overshooting a target of 0 or 1 is not penalised, so that backgrounds come out clean.
            clipped = estimate.clamp(0, 1)
            estimate = torch.where(clipped == target, clipped, estimate)
        return estimate, None

    def forecast(self, context: Tensor, steps: int, noise: Mapping[str, Tensor]) -> Tensor:
        point = noise["start"]
        times = self._shifted(torch.linspace(0, 1, self.options.steps + 1, device=point.device))
        for t, later in pairwise(times.unbind()):
            end = self._estimate(context, point, t.expand(point.shape[0]))
            end = end.clamp(0, 1) if self.is_picture else end
            point = torch.lerp(point, 2 * end - 1, (later - t) / (1 - t))
        return end[:, :steps]

    def _shifted(self, t: Tensor) -> Tensor:
        """Move times towards 0, which is pure noise."""
        return t / (t + self.options.shift * (1 - t))

    def _estimate(self, context: Tensor, point: Tensor, t: Tensor) -> Tensor:
        """The future that a point of a path most likely leads to."""
        shift = self.options.shift
        unshifted = shift * t / (1 + (shift - 1) * t)
        x = context + self.path_proj(layers.time_to_channels(point))
        end = layers.full_precision(self.out_proj(self.denoiser(x, 2 * unshifted - 1)))
        return end.unflatten(1, point.shape[1:3])
