"""An ensemble for pictures: what moves is lifted off its background, and sent on at random."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs
import torch
from torch import Tensor, nn
from torch.nn import functional

from vpcore.bounds import Count, Natural, Weight
from vpcore.components import DirectPredictor, Score, Site
from vpcore.layers import full_precision, small_init_conv
from vpcore.signals import features
from vpcore_ensemble.conditions import Conditions
from vpcore_ensemble.foreground import separate
from vpcore_ensemble.motion import CELL, lucas_kanade
from vpcore_ensemble.network import Residual, UNet, channels_last
from vpcore_ensemble.resampling import (
    blur,
    count_to,
    per_side,
    reduced,
    resize,
    shrink,
    splat,
    warp,
)
from vpcore_ensemble.retouch import Retouch

NOISE = 8
"""Numbers for the whole frame, and as many for each block of 16 pixels a side."""
WIDE, NARROW = ((8.0, 1.0), (24.0, 0.1)), ((3.0, 1.0), (9.0, 0.1))
"""Windows that see the motion of a body, and of a limb."""


class Layers(NamedTuple):
    """What all samples share."""

    foreground: Tensor
    """The last frame times its opacity, and that opacity as a last channel."""
    background: Tensor
    features: Tensor
    velocities: Tensor
    """For each cell, in pixels a frame: the body's, then the limb's."""
    weight: Tensor
    """A cell's say in the flow around it."""
    mobility: Tensor
    added: Tensor
    """`[batch]`: the share of the frame that the network adds to the foreground."""


class LayerEnsemble(DirectPredictor):
    """Moves the last frame's foreground over its background. Noise decides how it moves.

    The flow is smooth, so each sample shows whole things at the data's own sharpness. A small
    network then retouches each frame.
    """

    takes_conditions = True
    channels_last = True

    @attrs.frozen(kw_only=True)
    class Options:
        widths: tuple[Count, ...] = (32, 48, 64, 64)
        """The U-Net's channels at a quarter of the frames' size, at an eighth, and so on."""
        retouch_width: Natural = 16
        """The channels of the layers that retouch each frame. With 0, pixels are only moved."""
        bend: Weight = 6.0
        """The most pixels by which a part can stray from the motion of its surroundings."""
        sparsity: Weight = 0.02
        """The factor of a loss on what the network adds to the foreground. It keeps a still
        background still, and gives way where the camera moves."""

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        channels, *size = site.maps()
        self.options, self.output = options, features(channels, *size)
        self.block = self.horizon = site.horizon
        self.unet = UNet((site.context + 2) * channels + 1, options.widths)
        width = options.widths[0]
        self.conditions = Conditions(site, width, width)
        self.from_velocities = nn.Conv2d(6, width, 1)
        self.to_layers = small_init_conv(width, 3)
        self.from_noise = nn.Conv2d(2 * NOISE, 2 * width, 1)
        self.noisy = Residual(width)
        self.to_drift = small_init_conv(width, 2)
        self.to_motion = small_init_conv(width, 6 * site.horizon)
        self.to_steering = small_init_conv(width, 6) if self.conditions.of_future else None
        self.retouch = None
        if options.retouch_width:
            self.retouch = Retouch(width, options.retouch_width, channels, site.horizon)
        self.noise_signals = {
            "frame": features(NOISE, 1, 1),
            "blocks": features(NOISE, *reduced(size, 16)),
        }

    def encode_context(self, context: Tensor, *conditions: Tensor) -> Layers:
        size, valid = context.shape[-2:], self.conditions.valid(context, conditions)
        frames = full_precision(context)
        if self.conditions.mask is not None:
            frames = frames + (1 - valid) * (frames.sum(1) / valid.sum(1).clamp(min=1))[:, None]
        halved = resize(frames, reduced(size, 2), 0.7)
        scene = separate(frames, halved)
        velocities = torch.cat(
            [
                lucas_kanade(frames[:, -3:], valid[:, -3:], WIDE, (8, 4, 4, 2, 2)),
                lucas_kanade(frames[:, -2:], valid[:, -2:], NARROW, (4, 4, 2, 2)),
                lucas_kanade(frames[:, -5:-3], valid[:, -5:-3], NARROW, (4, 4, 2, 2)),
            ],
            dim=1,
        )
        last, mean = halved[:, -1], halved.mean(1)
        inputs = [
            4 * (halved[:, :-1] - last[:, None]).flatten(1, 2),
            4 * (last - blur(mean, 16)),
            2 * last - 1,
            8 * (halved - mean[:, None]).abs().mean(1),
            shrink(scene.stands_out, 2),
        ]
        extras = self.conditions.past(conditions, reduced(size, CELL))
        x = self.unet(torch.cat(inputs, dim=1), [self.from_velocities(velocities / 2), *extras])
        added, say, denoise = full_precision(self.to_layers(x)).chunk(3, dim=1)

        added = (4 * added - 4).sigmoid()
        opacity = scene.reach * (1 - (1 - scene.stands_out) * (1 - resize(added, size)))
        still = torch.lerp(
            frames[:, -1], frames[:, -4:].mean(1), resize((denoise - 2).sigmoid(), size)
        )
        return Layers(
            foreground=torch.cat([opacity * frames[:, -1], opacity], dim=1),
            background=torch.lerp(still, scene.background, (2 * opacity).clamp(max=1)),
            features=x,
            velocities=velocities[:, :4],
            weight=shrink(opacity, CELL) * (4 * (say / 2).tanh()).exp() + 1e-4,
            mobility=scene.mobility,
            added=added.mean((1, 2, 3)),
        )

    def forecast(self, context: Layers, steps: int, *conditions: Any, **more: Any) -> Tensor:
        size, x = context.foreground.shape[-2:], self._with_noise(context.features, more["noise"])
        flows = self._flows(context, self._motion(x, steps, conditions))
        flows = per_side(_inverted(flows, context.weight), size)
        moved, paint = warp(context.foreground, flows, "zeros"), None
        if self.retouch is not None:
            erase, paint = self.retouch(x, context.features, flows.detach(), size)
            moved = moved * (1 - erase)
        colour, opacity = moved.split([moved.shape[2] - 1, 1], dim=2)
        frames = torch.addcmul(colour, 1 - opacity, context.background[:, None])
        return frames if paint is None else frames + paint

    def training_forward(
        self, context: Layers, target: Tensor, *conditions: Any, **more: Any
    ) -> tuple[Tensor, Score]:
        loss = self.options.sparsity * context.added[:, None].expand(target.shape[:2])
        frames = self.forecast(context, target.shape[1], *conditions, **more)
        return frames, Score(loss, torch.ones_like(loss))

    def _with_noise(self, x: Tensor, noise: Mapping[str, Tensor]) -> Tensor:
        cells = x.shape[-2:]
        z = [noise["frame"].expand(-1, -1, *cells), 2 * resize(noise["blocks"], cells, 0.7)]
        scale, shift = (self.from_noise(channels_last(torch.cat(z, dim=1))) / 2).chunk(2, dim=1)
        return self.noisy(channels_last(x) * (1 + scale) + shift)

    def _motion(self, x: Tensor, steps: int, conditions: tuple[Tensor, ...]) -> Tensor:
        """`[batch, steps, 6, *cells]`: a velocity and a gain for bodies, and the same for limbs."""
        motion = full_precision(self.to_motion(x)).contiguous().unflatten(1, (-1, 6))[:, :steps]
        motion = motion + functional.pad(2 * self.to_drift(x), (0, 0, 0, 0, 0, 4))[:, None]
        if self.to_steering is None:
            return motion
        known = self.conditions.future(conditions, x.shape[-2:], steps)
        steered = functional.silu(sum(known, x[:, None]))
        return motion + 4 * self.to_steering(steered.flatten(0, 1)).unflatten(0, (-1, steps))

    def _flows(self, context: Layers, motion: Tensor) -> Tensor:
        """`[batch, steps, 2, *cells]`: how many pixels each cell of the last frame has gone."""
        body, body_gain, limb, limb_gain = motion.split([2, 1, 2, 1], dim=2)
        wide, narrow = context.velocities[:, None].chunk(2, dim=2)
        weight = context.weight[:, None]

        def smoothed(flow: Tensor, sigma: float) -> Tensor:
            return blur(flow * weight, sigma) / blur(weight, sigma)

        flows = smoothed((wide * (1 + body_gain) + body).cumsum(1), 4)
        if bend := self.options.bend:
            fading = 0.6 ** count_to(motion.shape[1], motion)[:, None, None, None]
            strays = ((narrow - wide) * (fading + limb_gain) + limb).cumsum(1)
            flows = flows + smoothed(bend * (strays / bend).tanh(), 1.5)
        return context.mobility[:, None] * flows


def _inverted(flows: Tensor, weight: Tensor) -> Tensor:
    """From how far each cell goes, to how far what arrives in each cell has come.

    Moving the flow forward, and not the pixels, leaves no cracks where a thing stretches.
    """
    weight = weight[:, None].expand(-1, flows.shape[1], -1, -1, -1).flatten(0, 1)
    flat = flows.flatten(0, 1)
    sums = splat(torch.cat([weight * flat, weight], dim=1), flat / CELL)
    total, arrived = (blur(sums, 0.6) + 0.03 * blur(sums, 2))[..., 1:-1, 1:-1].split([2, 1], dim=1)
    return (total / (arrived + 1e-6)).unflatten(0, flows.shape[:2])
