"""The learning rate, the KL weight and teacher forcing, as functions of the progress."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from vpcore.runs.checkpoints import Progress
from vpcore.spec import TrainOptions


class Settings(NamedTuple):
    """The scheduled values of one step."""

    lr: Tensor | float
    kl_weight: Tensor | float
    forcing: Tensor | float

    def to(self, device: torch.device) -> "Settings":
        """As tensors, which a CUDA graph can read. A forcing of 0 or 1 has a plan of its own."""
        lr, kl_weight, forcing = (torch.full((), float(x), device=device) for x in self)
        return Settings(lr, kl_weight, forcing if 0 < self.forcing < 1 else self.forcing)


def spent(options: TrainOptions, progress: Progress) -> float:
    """The share of the budget that is used up."""
    return (
        progress.seconds / (60 * options.minutes)
        if options.minutes
        else progress.step / options.steps
    )


def settings_at(options: TrainOptions, progress: Progress) -> Settings:
    """For the step that comes next. Under a budget in minutes, time stands in for steps."""
    done = spent(options, progress) * options.steps if options.minutes else progress.step
    lr = options.lr * _ramp(done + 1, options.warmup) * _decay(options, done)
    forcing = options.teacher_forcing
    if options.teacher_forcing_steps:
        forcing *= 1 - _ramp(done, options.teacher_forcing_steps)
    return Settings(lr, options.kl_weight * _ramp(done, options.kl_warmup), forcing)


def _ramp(done: float, steps: float) -> float:
    return min(max(done / steps, 0.0), 1.0) if steps > 0 else 1.0


def _decay(options: TrainOptions, done: float) -> float:
    if options.schedule == "step":
        return options.decay_factor ** sum(done >= step for step in options.decay_at)
    after_warmup = options.steps - options.warmup
    if options.schedule == "constant" or after_warmup <= 0:
        return 1.0
    span = min(options.decay_steps or after_warmup, after_warmup)
    fallen = _ramp(done - (options.steps - span), span)
    return 1 - fallen if options.schedule == "linear" else (1 + math.cos(math.pi * fallen)) / 2
