"""An ensemble for pictures: what moves is lifted off its background, and sent on at random."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import attrs
import torch
from torch import Tensor, nn
from torch.nn import functional

from vpcore.bounds import Bounds, Count, Natural, Weight
from vpcore.components import DirectPredictor, Score, Site
from vpcore.layers import full_precision, small_init_conv
from vpcore.signals import features
from vpcore_ensemble.conditions import Conditions
from vpcore_ensemble.flicker import Flicker
from vpcore_ensemble.foreground import Scene, separate
from vpcore_ensemble.limbs import Limbs, body_and_limb_velocities
from vpcore_ensemble.motion import CELL, inverted
from vpcore_ensemble.network import Residual, UNet, channels_last
from vpcore_ensemble.resampling import (
    area_means,
    blur,
    enlarged,
    local_means,
    per_side,
    reduced,
    resize,
    shrink,
    warp,
)
from vpcore_ensemble.retouch import Retouch
from vpcore_ensemble.tracking import track_layers
from vpcore_ensemble.travel import BLOCK, BODY_SIGMA, Course, Travel, describe_course

NOISE = 8
"""Numbers for each layer, and as many for each block."""


class Layers(NamedTuple):
    """What all samples share. Only the first three have the frames' size."""

    foreground: Tensor
    """`[batch, layers, ...]`: the last frame times its opacity, and that opacity as a channel."""
    background: Tensor
    changes: Tensor
    """What `Flicker` blends."""
    features: Tensor
    velocities: Tensor
    weight: Tensor
    """`[batch, layers, 1, *cells]`: a cell's say in the flow around it."""
    mobility: Tensor
    course: Course
    liveliness: Tensor
    """`[batch]`, from 0 to 1: how much the context has changed. A calm scene gets little paint."""
    added: Tensor
    """`[batch]`: the share of the frame that the network adds to the foreground."""


class LayerEnsemble(DirectPredictor):
    """Moves the last frame's foreground over its background. Noise decides how it moves.

    Each layer's flow is smooth, so a sample shows whole things at the data's own sharpness.
    """

    takes_conditions = True
    channels_last = True
    zooms = True

    @attrs.frozen(kw_only=True)
    class Options:
        widths: tuple[Count, ...] = (32, 48, 64, 64)
        """The U-Net's channels at a quarter of the frames' size, at an eighth, and so on."""
        layers: Annotated[int, Bounds(1, 4)] = 2
        """The most rigid things that can pass each other. Things far apart can share a layer."""
        travel_width: Count = 96
        """Units of the network that moves each layer as a whole."""
        bend: Weight = 6.0
        """The most pixels by which a part can stray from the motion of its surroundings."""
        retouch_width: Natural = 16
        """The channels of the layers that paint on each frame. With 0, pixels are only moved."""
        sparsity: Weight = 0.02
        """The factor of a loss on what the network adds to the foreground. It keeps a still
        background still, and gives way where the camera moves."""

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        channels, *size = site.maps()
        self.options, self.output = options, features(channels, *size)
        self.block = site.horizon
        self.size = tuple(max(1, round(side / max(1, site.zoom))) for side in size)
        """At which motion is found and forecast. The pictures that it moves can be larger."""
        self.unet = UNet((site.context + 2) * channels + 1, options.widths)
        width = options.widths[0]
        self.conditions = Conditions(site, width, width)
        self.from_velocities = nn.Conv2d(6, width, 1)
        self.to_layers = small_init_conv(width, 2)
        self.from_noise = nn.Conv2d(2 * NOISE, 2 * width, 1)
        self.noisy = Residual(width)
        self.travel = Travel(width, 2 * NOISE, options.travel_width, site.horizon)
        self.limbs = Limbs(width, site.horizon, options.bend) if options.bend else None
        self.to_steering = small_init_conv(width, 2) if self.conditions.of_future else None
        self.flicker = Flicker(site.context, site.horizon)
        self.retouch = None
        if options.retouch_width:
            self.retouch = Retouch(width, options.retouch_width, site.horizon)
        self.noise_signals = {
            "layers": features(options.layers, NOISE),
            "blocks": features(NOISE, *reduced(self.size, BLOCK)),
            "flicker": features(site.horizon, self.flicker.frames),
        }

    def encode_context(self, context: Tensor, *conditions: Tensor) -> Layers:
        valid, pictures = self.conditions.valid(context, conditions), full_precision(context)
        if self.conditions.mask is not None:
            means = pictures.sum(1, keepdim=True) / valid.sum(1, keepdim=True).clamp(min=1)
            pictures = pictures + (1 - valid) * means
        frames = area_means(pictures, self.size)
        halved = resize(frames, reduced(self.size, 2), 0.7)
        scene = separate(frames, halved)
        velocities = body_and_limb_velocities(frames, area_means(valid, self.size))
        extras = self.conditions.past(conditions, reduced(self.size, CELL))
        x = self.unet(_describe(halved, scene), [self.from_velocities(velocities / 2), *extras])
        added, say = full_precision(self.to_layers(x)).chunk(2, dim=1)
        added = (4 * added - 4).sigmoid()
        opacity = scene.reach * (1 - (1 - scene.stands_out) * (1 - resize(added, self.size)))

        contrast = (frames[:, -1] - scene.background).detach().abs().mean(1, keepdim=True) + 0.02
        mass = (scene.reach * scene.stands_out).detach() * contrast
        tracks = track_layers(frames.detach(), contrast - 0.02, mass, self.options.layers)
        opacities = tracks.masks * opacity[:, None]
        weight = shrink(opacities * contrast[:, None], CELL)
        weight = 4 * weight * (2 * (say[:, None] / 2).tanh()).exp() + 1e-4

        size, last = pictures.shape[-2:], pictures[:, -1]
        opacities, covered = enlarged(opacities, size), (2 * enlarged(opacity, size)).clamp(max=1)
        return Layers(
            foreground=torch.cat([opacities * last[:, None], opacities], dim=2),
            background=torch.lerp(last, scene.background_of(pictures), covered),
            changes=self.flicker.changes(pictures, frames),
            features=x,
            velocities=velocities,
            weight=weight,
            mobility=scene.mobility,
            course=describe_course(tracks, mass, weight, x, velocities),
            liveliness=(20 * _rms(halved - halved[:, -1:])).tanh(),
            added=added.mean((1, 2, 3)),
        )

    def forecast(self, context: Layers, steps: int, *conditions: Any, **more: Any) -> Tensor:
        noise: Mapping[str, Tensor] = more["noise"]
        x, layers = self._with_noise(context.features, noise), context.foreground.shape[:2]
        flows = self._flows(context, x, steps, conditions, noise)
        flows = per_side(inverted(flows.flatten(0, 1), context.weight.flatten(0, 1)), self.size)
        moved = warp(context.foreground.flatten(0, 1), flows, "zeros").unflatten(0, layers)
        colour, opacity = moved.split([moved.shape[3] - 1, 1], dim=3)
        flicker = self.flicker(context.changes, noise["flicker"], steps)
        background = context.background[:, None] + flicker
        frames = background + _in_front(colour - opacity * background[:, None])
        if self.retouch is None:
            return frames
        first_layer = flows.detach().unflatten(0, layers)[:, 0]
        paint: Tensor = self.retouch(x, first_layer, frames.shape[-2:])
        return frames + context.liveliness.view(-1, 1, 1, 1, 1) * paint

    def training_forward(
        self, context: Layers, target: Tensor, *conditions: Any, **more: Any
    ) -> tuple[Tensor, Score]:
        loss = self.options.sparsity * context.added[:, None].expand(target.shape[:2])
        frames = self.forecast(context, target.shape[1], *conditions, **more)
        return frames, Score(loss, torch.ones_like(loss))

    def _with_noise(self, x: Tensor, noise: Mapping[str, Tensor]) -> Tensor:
        cells = x.shape[-2:]
        overall = noise["layers"][:, 0, :, None, None].expand(-1, -1, *cells)
        z = torch.cat([overall, 2 * resize(noise["blocks"], cells, 0.7)], dim=1)
        scale, shift = (self.from_noise(channels_last(z)) / 2).chunk(2, dim=1)
        return self.noisy(channels_last(x) * (1 + scale) + shift)

    def _flows(
        self,
        context: Layers,
        x: Tensor,
        steps: int,
        conditions: Sequence[Tensor],
        noise: Mapping[str, Tensor],
    ) -> Tensor:
        """`[batch, layers, steps, 2, *cells]`: how many pixels each cell of a layer has gone."""
        cells, weight = x.shape[-2:], context.weight[:, :, None]
        velocity = self.travel(context.course, noise["layers"], noise["blocks"])
        velocity = resize(velocity[:, :, :steps], cells)
        if self.to_steering is not None:
            known = self.conditions.future(conditions, cells, steps)
            steering = self.to_steering(functional.silu(sum(known, x[:, None])).flatten(0, 1))
            velocity = velocity + 4 * steering.unflatten(0, (-1, 1, steps))
        flows = local_means(velocity.cumsum(2), weight, BODY_SIGMA, cells)
        if self.limbs is not None:
            pace = resize(context.course.pace[:, :1].movedim(-1, 2), cells)
            flows = flows + self.limbs(x, context.velocities, pace, weight, steps)
        return context.mobility[:, None, None] * flows


def _describe(halved: Tensor, scene: Scene) -> Tensor:
    """The U-Net's input."""
    last, mean = halved[:, -1], halved.mean(1)
    inputs = [
        4 * (halved[:, :-1] - last[:, None]).flatten(1, 2),
        4 * (last - blur(mean, 16)),
        2 * last - 1,
        8 * (halved - mean[:, None]).abs().mean(1),
        shrink(scene.stands_out, 2),
    ]
    return torch.cat(inputs, dim=1)


def _rms(x: Tensor) -> Tensor:
    return x.detach().square().flatten(1).mean(1).sqrt()


def _in_front(contrasts: Tensor) -> Tensor:
    """Of the layers on axis 1, the one that stands out most from the background at each pixel."""
    front, *others = contrasts.unbind(1)
    for other in others:
        is_ahead = (other.detach().abs() - front.detach().abs()).sum(2, keepdim=True) > 0
        front = torch.where(is_ahead, other, front)
    return front
