"""The ConvGRU of Ballas et al. (2016)."""

import attrs
import torch
from torch import Tensor, nn

from vpcore import layers
from vpcore.bounds import Count
from vpcore.components import RecurrentPredictor, Site, State
from vpcore.signals import features


class ConvGRU(RecurrentPredictor):
    """Predicts the next tick's feature map with a convolutional GRU."""

    takes_latent = True

    @attrs.frozen(kw_only=True)
    class Options:
        hidden: Count = 64
        """Channels of the state."""

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        channels, height, width = site.maps()
        inputs, hidden = channels + (site.latent.channels if site.latent else 0), options.hidden
        self.from_input = layers.Framewise(nn.Conv2d(inputs, 3 * hidden, 3, padding=1))
        self.gates = nn.Conv2d(hidden, 2 * hidden, 3, padding=1)
        self.candidate = nn.Conv2d(hidden, hidden, 3, padding=1)
        self.out_proj = layers.Framewise(nn.Conv2d(hidden, channels, 3, padding=1), nn.Tanh())
        self.output = features(channels, height, width)

    def advance(self, x: Tensor, z: Tensor | None, state: State) -> tuple[Tensor, State]:
        # The input's share of the gates needs no state, so all ticks get theirs at once.
        steps = layers.steps_of(self.from_input(layers.join(x, z)))
        outputs, state = layers.scan(self.step, steps, state)
        return self.out_proj(layers.stack_steps(outputs)), state

    def step(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        reset, update, new = x.chunk(3, dim=1)  # each [batch, hidden, height, width]
        state = torch.zeros_like(new) if state is None else state
        own_reset, own_update = self.gates(state).chunk(2, dim=1)
        new = torch.tanh(new + self.candidate(torch.sigmoid(reset + own_reset) * state))
        state = state + torch.sigmoid(update + own_update) * (new - state)
        return state, state
