"""An ensemble for gridded quantities: the last frame is carried along, and fades into noise."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import torch
from torch import Tensor, nn
from torch.nn import functional

from vpcore.bounds import Count
from vpcore.components import DirectPredictor, Site
from vpcore.layers import full_precision, small_init_conv, without_autocast
from vpcore.signals import Variable, features
from vpcore_ensemble.conditions import Conditions
from vpcore_ensemble.motion import CELL, lucas_kanade, trajectories
from vpcore_ensemble.network import UNet, channels_last
from vpcore_ensemble.noise import BandNoise
from vpcore_ensemble.resampling import (
    blur,
    count_to,
    per_side,
    reduced,
    resize,
    shrink,
    warp,
    warp_each,
)

GAIN = 5.0
"""A variable's range is 0 to 1. Times this, its usual variation is about 1."""
RECENT = 4
"""Frames from which motion is estimated."""
WINDOWS = ((8.0, 1.0), (32.0, 0.3), (300.0, 0.03))
LEVELS = (8, 8, 4, 4, 4)
CARRIED = 12
"""Features that travel with the flow."""
STATISTICS = 18
"""Maps for each channel: from `_persistence`, the last frame at each of `BLURS`, and its swing."""
BLURS = (2, 6, 16)
"""Sigmas in cells of the frames."""


class Distribution(NamedTuple):
    """What all samples share, each `[batch, steps, ...]`. Only the median has the frames' size."""

    median: Tensor
    upper_spread: Tensor
    lower_spread: Tensor
    flows: Tensor


class AdvectionEnsemble(DirectPredictor):
    """Carries the last frame along its flow, fades each scale, and adds noise that moves with it.

    What stays in place, such as a daily cycle, comes from a learnt mix of the context's frames.
    A network decides between the two, and on the noise's size, for each cell and step. It runs
    once for all samples.
    """

    takes_conditions = True
    channels_last = True

    @attrs.frozen(kw_only=True)
    class Options:
        widths: tuple[Count, ...] = (24, 32, 48)
        """The U-Net's channels at a quarter of the frames' size, at an eighth, and so on."""
        step_width: Count = 48
        """The channels of the layers that run for each step."""

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        channels, *size = site.maps()
        self.output = features(channels, *size)
        self.block = self.horizon = site.horizon
        variables = site.input.variables
        self.centres = [0.0 if v.knee else 0.5 for v in variables] or [0.5] * channels
        self.floors = [_in_model_units(v, v.floor, -math.inf) for v in variables]
        self.ceilings = [_in_model_units(v, v.ceiling, math.inf) for v in variables]

        inputs = (site.context + min(site.context, RECENT) + 1) * channels
        self.unet = UNet(inputs, options.widths)
        width, hidden = options.widths[0], options.step_width
        self.conditions = Conditions(site, width, hidden)
        self.to_velocity = small_init_conv(width, 3)
        self.to_carried = nn.Conv2d(width, CARRIED, 1)
        self.to_fixed = nn.Conv2d(width, hidden, 1)
        self.from_statistics = nn.Conv2d(STATISTICS * channels, hidden, 1)
        self.step_in = nn.Conv2d(CARRIED + 8 * channels + 1, hidden, 1)
        self.from_lead = nn.Sequential(
            nn.Linear(3, hidden), nn.SiLU(), nn.Linear(hidden, 2 * hidden)
        )
        self.step_out = nn.Sequential(
            nn.SiLU(),
            nn.Conv2d(hidden, hidden, 1),
            nn.SiLU(),
            small_init_conv(hidden, 9 * channels),
        )
        # Vectors, so that they are not decayed or orthogonalised as a layer's matrix is.
        self.mix_by_pair = nn.Parameter(torch.zeros(channels * site.horizon * site.context))
        self.mix_by_lag = nn.Parameter(torch.zeros(channels * (site.horizon + site.context)))
        self.noise = BandNoise(channels, reduced(size, 2), site.horizon)
        self.noise_signals = self.noise.signals

    def encode_context(self, context: Tensor, *conditions: Tensor) -> Distribution:
        size, steps = context.shape[-2:], self.conditions.steps(conditions, self.horizon)
        cells, centres = reduced(size, CELL), _by_channel(self.centres, context)
        valid = self.conditions.valid(context, conditions)
        frames = GAIN * (context - centres) * valid
        velocity = lucas_kanade(frames[:, -RECENT:], valid[:, -RECENT:], WINDOWS, LEVELS)
        frames, covered = _filled(frames, valid, per_side(velocity, size))
        inputs, statistics = _describe(frames, covered, per_side(velocity, size))

        x = self.unet(inputs, self.conditions.past(conditions, cells))
        shift, speed_up = blur(self.to_velocity(x), 4).split([2, 1], dim=1)
        velocity = per_side(velocity * (1 + speed_up) + 0.2 * shift, size)
        flows = resize(trajectories(shrink(velocity, 2), steps), cells)

        last, mean = frames[:, -1], frames.mean(1, keepdim=True)
        blurred = [resize(last, cells, sigma) for sigma in BLURS]
        coarse = warp(torch.cat(blurred, dim=1), flows)
        inside = warp(shrink(covered, CELL), flows.detach(), "zeros")
        mix = self._mix(frames - mean, steps)
        coarse_mix = shrink(mix, CELL)
        distance = (flows.detach().square().sum(2, keepdim=True) * size[0] * size[1] + 1).sqrt()
        carried = torch.cat([self.to_carried(x), _peakedness(last, blurred)], dim=1)
        carried = warp(carried, flows.detach(), "zeros")
        swing = 4 * shrink((frames - mean).abs().mean(1), CELL)
        statistics = torch.cat([statistics, *blurred, swing], dim=1)
        outputs = self._each_step(
            torch.cat([carried, inside, coarse, coarse_mix, distance / 30], dim=2),
            self.to_fixed(x) + self.from_statistics(channels_last(statistics)),
            self.conditions.future(conditions, cells, steps),
        )
        *keep, stay, growth, mix_gain, upper, lower = outputs.chunk(9, dim=2)

        # Four bands of the last frame, from fine to coarse, each kept as far as it can be trusted.
        stay = (2 * stay - 2).sigmoid()
        gains = [(1 - stay) * inside * (2 * logit + 1).sigmoid() for logit in keep]
        near, middle, wide = coarse.chunk(3, dim=2)
        smooth = (1 - stay) * wide + gains[2] * (near - middle) + gains[3] * (middle - wide)
        median = resize(smooth + growth + (1 - stay + mix_gain) * coarse_mix, size)
        median = median + resize(stay, size) * (mean + mix)
        soft = blur(last, 1.2)
        details = torch.cat([last - soft, soft - resize(blurred[0], size)], dim=1)
        for gain, band in zip(gains, warp(details, flows).chunk(2, dim=2), strict=False):
            median = median + resize(gain, size) * band
        upper, lower = (functional.softplus(2 * logit - 1) / GAIN for logit in (upper, lower))
        return Distribution(median / GAIN + centres, upper, lower, flows.detach())

    def forecast(self, context: Distribution, steps: int, *conditions: Any, **more: Any) -> Tensor:
        median, upper, lower, flows = (part[:, :steps] for part in context)
        noise: Mapping[str, Tensor] = more["noise"]
        # What flows in from outside needs noise too. A mirror gives that without streaks.
        z = warp_each(self.noise(noise, steps), flows, "reflection")
        high = 3 * (z.relu() / 3).tanh()  # undoing a logarithm would make a far tail enormous
        z = resize(lower, z.shape[-2:]) * z.clamp(max=0) + resize(upper, z.shape[-2:]) * high
        sample = median + resize(z, median.shape[-2:])
        if any(map(math.isfinite, self.floors)):
            sample = sample.clamp_min(_by_channel(self.floors, sample))
        if any(map(math.isfinite, self.ceilings)):
            sample = sample.clamp_max(_by_channel(self.ceilings, sample))
        return sample

    def _mix(self, anomalies: Tensor, steps: int) -> Tensor:
        """A weighted sum of the context's frames for each step. Equal lags share a weight."""
        _, context, channels, height, width = anomalies.shape
        ages = torch.arange(context - 1, -1, -1, device=anomalies.device)
        lags = ages + torch.arange(steps, device=ages.device)[:, None]
        weights = self.mix_by_lag.view(channels, -1)[:, lags]
        weights = weights + 0.3 * self.mix_by_pair.view(channels, -1, context)[:, :steps]
        with without_autocast(anomalies):
            mixed = weights @ anomalies.transpose(1, 2).flatten(3)
        return mixed.unflatten(3, (height, width)).transpose(1, 2)

    def _each_step(self, moving: Tensor, fixed: Tensor, known: list[Tensor]) -> Tensor:
        """An MLP at each cell and step. `fixed` has no time axis."""
        batch, steps = moving.shape[:2]
        leads = count_to(steps, moving) / self.horizon
        lead = self.from_lead(torch.stack([leads, leads.log() / 2, leads.sqrt()], dim=1))
        scale, shift = lead[..., None, None].chunk(2, dim=1)
        x = self.step_in(channels_last(moving.flatten(0, 1))).unflatten(0, (batch, steps))
        x = sum(known, (x + fixed[:, None]) * (1 + scale) + shift)
        x = self.step_out(channels_last(x.flatten(0, 1)))
        return full_precision(x).contiguous().unflatten(0, (batch, steps))


def _in_model_units(variable: Variable, value: float | None, default: float) -> float:
    if value is None:
        return default
    if variable.knee:
        value = math.copysign(math.log1p(abs(value) / variable.knee), value)
    return (value - variable.offset) / variable.scale


def _by_channel(numbers: list[float], like: Tensor) -> Tensor | float:
    if len(set(numbers)) == 1:
        return numbers[0]
    return torch.stack([like.new_full((1, 1), number) for number in numbers])


def _aligned(frames: Tensor, velocity: Tensor) -> Tensor:
    """Each frame moved on to the time of the last, with 0 where it comes from outside."""
    ages = (frames.shape[1] - count_to(frames.shape[1], velocity))[:, None, None, None]
    return warp_each(frames, ages * velocity[:, None], "zeros")


def _filled(frames: Tensor, valid: Tensor, velocity: Tensor) -> tuple[Tensor, Tensor]:
    """Frames without gaps, and where the last one rests on something that was measured.

    A gap in the last frame takes the newest value that has drifted into it, or else the mean of
    that place, or else of its surroundings. Gaps in earlier frames take the last one's value.
    """
    size, count = frames.shape[-2:], valid.sum(1)
    mean, seen = frames.sum(1) / count.clamp(min=1), count.clamp(max=1)
    small = shrink(torch.stack([mean, seen]), CELL)
    total, weight = (blur(small, 1.5) + 0.01 * blur(small, 8)).unbind()
    last = torch.lerp(resize(total / (weight + 1e-6), size), mean, seen)
    recent = torch.cat([frames[:, -RECENT:], valid[:, -RECENT:]], dim=2)
    for step in _aligned(recent, velocity).unbind(1)[:-1]:
        values, known = step.chunk(2, dim=1)
        last, seen = values + (1 - known) * last, torch.maximum(seen, known)
    last = frames[:, -1] + (1 - valid[:, -1]) * last
    return frames + (1 - valid) * last[:, None], seen


def _describe(frames: Tensor, covered: Tensor, velocity: Tensor) -> tuple[Tensor, Tensor]:
    """The U-Net's input, at half the size, and the statistics of `_persistence`."""
    frames, covered = shrink(frames, 2), shrink(covered, 2)
    recent, last = frames[:, -RECENT:], frames[:, -1:]
    both = torch.cat([recent, covered[:, None].expand_as(recent)], dim=2)
    aligned, known = _aligned(both, velocity).chunk(2, dim=2)
    changes = 2 * (aligned[:, :-1] - last) * known[:, :-1]
    inputs = torch.cat(
        [last, changes, frames[:, :-1] - last, covered[:, None], known[:, :1]], dim=1
    )
    return inputs.flatten(1, 2), _persistence(aligned, recent, known[:, :1])


def _peakedness(frame: Tensor, blurred: Sequence[Tensor]) -> Tensor:
    """By how much a soft maximum of each neighbourhood lies above its mean."""
    cells, amounts = blurred[0].shape[-2:], frame.clamp(-10, 10).exp()
    peaks = [resize(amounts, cells, sigma).log() for sigma in BLURS]
    return 2 * (torch.cat(peaks, dim=1) - torch.cat(list(blurred), dim=1))


def _persistence(aligned: Tensor, in_place: Tensor, known: Tensor) -> Tensor:
    """How fast each of three scales has changed, along the flow and in place, and their strength.

    These tell showers from steady rain, and what drifts from what clings to a hill, in weather
    that training has not shown.
    """
    cells = reduced(aligned.shape[-2:], 2)

    def local_mean(x: Tensor) -> Tensor:
        x = shrink(x, 4)
        return resize(x, cells, 3) + 0.3 * x.mean((-2, -1), keepdim=True) + 1e-5

    def bands(frames: Tensor) -> list[Tensor]:
        """Of the last frame, and of the one before it and the first."""
        previous = frames[:, max(0, frames.shape[1] - 2)]
        frames = torch.stack([frames[:, -1], previous, frames[:, 0]], dim=1)
        near, middle, wide = (blur(frames, sigma) for sigma in (1.5, 4, 12))
        found = torch.stack([frames - near, near - middle, middle - wide], dim=2)
        return list((found * known[:, :, None]).split([1, 2], dim=1))

    last, earlier = bands(aligned)
    power = local_mean(last.square() + earlier.square()).log()
    change = local_mean((last - earlier).square()).log()
    change_in_place = local_mean((last - bands(in_place)[1]).square()).log()
    ratios = torch.cat([(change - power + 2) / 1.5, change_in_place - change], dim=1)
    return torch.cat([ratios.flatten(1, 3), (power[:, 0, ::2].flatten(1, 2) + 4) / 3], dim=1)
