"""Plugins as other people write them, with plain torch and the public hooks alone."""

import attrs
import numpy as np
import torch
from torch import nn

from vpcore import hookimpl
from vpcore.components import (
    Batch,
    Callback,
    Dataset,
    DirectPredictor,
    Head,
    Loss,
    Optimizer,
    RecurrentPredictor,
    masked_mean,
)
from vpcore.signals import Signal, features


class Noisy(DirectPredictor):
    """The last frame, plus noise of a learnt size from torch's own generator."""

    def __init__(self, options, site):
        super().__init__()
        self.output, self.spread = site.input, nn.Parameter(torch.tensor(0.1))

    def forecast(self, context, steps):
        last = context[:, -1:].expand(-1, steps, -1, -1, -1)
        return last + self.spread * torch.randn_like(last)


class Plain(RecurrentPredictor):
    """Uses `.item()`, `.view`, spectral norm, dropout and a gradient inside its forward pass."""

    def __init__(self, options, site):
        super().__init__()
        self.output, channels = site.input, site.input.channels
        self.rate = torch.linspace(0, 0.6, 3)[1].item()
        self.conv = nn.utils.parametrizations.spectral_norm(nn.Conv2d(channels, channels, 3, 1, 1))
        self.mix = nn.Parameter(torch.eye(channels)[..., None, None].repeat(1, 1, 2, 2))

    def advance(self, x, z, state):
        with torch.enable_grad():
            frames = x.view(-1, *x.shape[2:]).detach().requires_grad_()
            energy = self.conv(frames).tanh().sum()
            (slope,) = torch.autograd.grad(energy, frames, create_graph=self.training)
        mix = self.mix.view(len(self.mix), -1, 4).mean(2)
        slope = torch.einsum("oc,nchw->nohw", mix, slope).reshape(x.shape)
        # A mask for each clip, so that it is the same for one step as for many.
        keep = nn.functional.dropout(torch.ones_like(x[:, :1]), self.rate, self.training)
        return x + 0.1 * keep * slope, None


class Counting(Dataset):
    """Frame t is t, its action 100 + t, its known input 200 + t; the static one is 300."""

    def __init__(self, options, facts):
        super().__init__(options, facts)
        self.streams = {
            "video": Signal(kind="image", shape=(1, 1, 1), range=(0, 1)),
            **{role: Signal(shape=(1,), role=role) for role in ("action", "known", "static")},
        }

    def size(self, split, window):
        return 4

    def batch(self, split, indices, window):
        t = torch.arange(window.length).float()[:, None].expand(len(indices), -1, -1)
        streams = {"video": t[..., None, None], "action": 100 + t, "known": 200 + t}
        return Batch(streams | {"static": 300 + t[:, :1]})


class RecurrentSpy(RecurrentPredictor):
    """Notes the conditions that it is given."""

    takes_conditions = True

    def __init__(self, options, site):
        super().__init__()
        self.output, self.seen = site.input, []

    def advance(self, x, z, state, *conditions):
        self.seen += torch.cat(conditions, 2)[0].tolist()
        return x, None


class DirectSpy(DirectPredictor):
    """Notes the conditions that it is given."""

    takes_conditions = True
    block = 2

    def __init__(self, options, site):
        super().__init__()
        self.output, self.seen = site.input, []

    def forecast(self, context, steps, *conditions):
        self.seen.append([x[0].flatten().tolist() for x in conditions])
        return context[:, -1:].expand(-1, steps, -1, -1, -1)


class TwoSizes(Dataset):
    """A video, and the same at half its size."""

    def __init__(self, options, facts):
        super().__init__(options, facts)
        self.streams = {
            "video": Signal(kind="image", shape=(1, 12, 12)),
            "small": Signal(kind="image", shape=(1, 6, 6)),
        }

    def size(self, split, window):
        return 4

    def batch(self, split, indices, window):
        clips = [np.random.default_rng(i).random((window.length, 1, 12, 12)) for i in indices]
        video = torch.tensor(np.stack(clips)).float()
        return Batch({"video": video, "small": video[..., ::2, ::2]})


class Denoising(Head):
    """Trains on the truth with noise, with a loss of its own, and forecasts from noise alone."""

    def __init__(self, options, site):
        super().__init__()
        self.result, self.output = site.target("image"), features(*site.input.shape)
        self.noise_signals, self.gain = {"start": self.output}, nn.Parameter(torch.tensor(0.5))

    def training_forward(self, target, x, noise):
        return x + self.gain * (target + noise["start"]), masked_mean(self.gain * target)

    def forward(self, x, noise):
        return x + self.gain * noise["start"]

    def loss(self, output, truth):
        return masked_mean((output - truth).square())


class Nearest(Loss):
    """The squared error of the best of the samples."""

    samples = 3

    def forward(self, forecast, truth):
        return masked_mean((forecast - truth).square().flatten(3).mean(3, True).amin(0))


class _Signs(torch.optim.Optimizer):
    def step(self):
        for group in self.param_groups:
            group["calls"] = group.get("calls", 0) + 1
            for weight in group["params"]:
                state = self.state[weight]
                state["count"] = state.get("count", 0) + 1
                state["sum"] = state.get("sum", 0) + weight.grad
                weight.data -= group["lr"] * state["sum"].sign() / (state["count"] + group["calls"])


class Signs(Optimizer):
    """Keeps a tensor, a plain number and a value in its groups."""

    def create(self, groups, betas, dtype):
        return _Signs(groups, {})


class Tally(Callback):
    """Adds up the numbers of the steps, and writes the sum."""

    @attrs.frozen(kw_only=True)
    class Options:
        factor: int = 1

    def __init__(self, options, training):
        super().__init__(options, training)
        self.sum = torch.zeros(())

    def on_step(self, step):
        self.sum += self.options.factor * step

    def state_dict(self):
        return {"sum": self.sum}

    def load_state_dict(self, state):
        self.sum = state["sum"]

    def close(self):
        (self.training.folder / "sum.txt").write_text(f"{self.sum:g}")


class Clashing(Noisy):
    """Has an option with the name of a wiring key."""

    @attrs.frozen(kw_only=True)
    class Options:
        period: int = 24


@hookimpl
def vpcore_predictors():
    spies = {"recurrent_spy": RecurrentSpy, "direct_spy": DirectSpy}
    return {"noisy": Noisy, "plain": Plain, "clashing": Clashing, **spies}


@hookimpl
def vpcore_heads():
    return {"denoising": Denoising}


@hookimpl
def vpcore_losses():
    return {"nearest": Nearest}


@hookimpl
def vpcore_datasets():
    return {"counting": Counting, "two_sizes": TwoSizes}


@hookimpl
def vpcore_optimizers():
    return {"signs": Signs}


@hookimpl
def vpcore_callbacks():
    return {"tally": Tally}
