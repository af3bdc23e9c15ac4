"""PhyDNet (Le Guen and Thome, 2020): a learned PDE beside a ConvLSTM, in one latent space."""

import math

import attrs
import torch
from torch import Tensor, nn

from vpcore import layers
from vpcore.bounds import Count, Depth, Weight
from vpcore.components import Site, SkimmingPredictor, State
from vpcore.signals import features
from vpcore_baselines.cpu_layers import Float32GroupNorm


class PhyCell(nn.Module):
    """Steps its state by a sum of spatial derivatives, then corrects it towards the input."""

    moments: Tensor

    def __init__(self, width: int, radius: int) -> None:
        super().__init__()
        side = 2 * radius + 1
        self.derivatives = nn.Conv2d(width, side**2, side, padding=radius)
        self.combine = nn.Sequential(Float32GroupNorm(side, side**2), nn.Conv2d(side**2, width, 1))
        self.gain = nn.Conv2d(2 * width, width, 3, padding=1)
        powers = [
            [u**i / math.factorial(i) for u in range(-radius, radius + 1)] for i in range(side)
        ]
        self.register_buffer("moments", torch.tensor(powers), persistent=False)

    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        state = layers.full_precision(torch.zeros_like(x)) if state is None else state
        gain = self.gain(torch.cat([x, state.to(x.dtype)], dim=1)).sigmoid()
        predicted = state + self.combine(self.derivatives(state))
        state = predicted + gain * (x - predicted)
        return state, state

    def moment_loss(self) -> Tensor:
        """Zero when filter (i, j) is the derivative of order i in y and j in x."""
        found = (self.moments @ self.derivatives.weight @ self.moments.T).flatten(2)
        wanted = torch.eye(len(found), device=found.device)[:, None]
        return (found - wanted).square().mean((0, 2)).sum()


def _block(conv: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    width = conv.out_channels
    return [conv, Float32GroupNorm(math.gcd(width, 16), width), nn.LeakyReLU(0.2)]


def _same_size_blocks(width: int, count: int) -> list[nn.Module]:
    return [layer for _ in range(count) for layer in _block(nn.Conv2d(width, width, 3, 1, 1))]


class PhyDNet(SkimmingPredictor):
    """PhyDNet, with its moment loss. Its output is a frame's logits."""

    channels_last = True

    @attrs.frozen(kw_only=True)
    class Options:
        width: Count = 32
        """Channels at half size. The latent space, at quarter size, has twice as many."""
        hidden: tuple[Count, ...] = (128, 128)
        """The ConvLSTM's cells before its last, which is as wide as the latent space."""
        radius: Depth = 3
        """The derivatives' filters are twice this, plus one, wide."""
        moment_weight: Weight = 1.0
        """The factor of the moment loss."""

    @classmethod
    def multiple(cls, options: Options) -> int:
        return 4

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        self.output = features(*site.maps())
        self.moment_weight = options.moment_weight
        channels, width, latent = self.output.channels, options.width, 2 * options.width
        self.encode = layers.Framewise(
            *_block(nn.Conv2d(channels, width, 3, 2, 1)),
            *_same_size_blocks(width, 1),
            *_block(nn.Conv2d(width, latent, 3, 2, 1)),
        )
        self.to_physics, self.from_physics, self.to_residual, self.from_residual = (
            layers.Framewise(*_same_size_blocks(latent, 2)) for _ in range(4)
        )
        self.physics = PhyCell(latent, options.radius)
        widths = zip([latent, *options.hidden], [*options.hidden, latent], strict=True)
        self.cells = nn.ModuleList(layers.ConvLSTMCell(*pair) for pair in widths)
        self.decode = layers.Framewise(
            *_block(layers.UpConv(latent, width, 3, 2, 1, 1)),
            *_same_size_blocks(width, 1),
            layers.UpConv(width, channels, 3, 2, 1, 1),
        )

    def skim(self, x: Tensor, z: Tensor | None, state: State, keep: int) -> tuple[Tensor, State]:
        physical_state, cell_states = state or (None, None)
        latent = self.encode(x)
        physical, physical_state = layers.scan(
            self.physics, layers.steps_of(self.to_physics(latent)), physical_state
        )
        residual, cell_states = layers.scan_stack(
            self.cells, layers.steps_of(self.to_residual(latent)), cell_states
        )
        latent = self.from_physics(layers.stack_steps(physical[-keep:]))
        latent = latent + self.from_residual(layers.stack_steps(residual[-keep:]))
        return self.decode(latent), (physical_state, cell_states)

    def penalty(self) -> Tensor:
        return self.moment_weight * self.physics.moment_loss()
