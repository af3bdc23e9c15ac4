"""One level of MSPred (Villar-Corrales, Karapetyan, Boltres and Behnke, 2022).

The hierarchy itself, with its clocks, feedback and residuals, is the preset `model/mspred`.
"""

from collections.abc import Sequence
from typing import ClassVar, Literal

import attrs
from torch import Tensor, nn
from torch.nn import functional

from vpcore import UserError, layers
from vpcore.bounds import Count, Depth
from vpcore.components import Gaussian, Latent, Site, SkimmingPredictor, State
from vpcore.signals import features


class Stack(nn.Module):
    """A convolution, ConvLSTM cells one on another, and a convolution."""

    def __init__(self, inputs: int, hidden: int, depth: int, outputs: int) -> None:
        super().__init__()
        self.in_proj = layers.Framewise(nn.Conv2d(inputs, hidden, 3, padding=1))
        self.cells = nn.ModuleList(layers.ConvLSTMCell(hidden, hidden) for _ in range(depth))
        self.out_proj = layers.Framewise(nn.Conv2d(hidden, outputs, 3, padding=1))

    def forward(self, x: Tensor, state: State, keep: int | None = None) -> tuple[Tensor, State]:
        steps, state = layers.scan_stack(self.cells, layers.steps_of(self.in_proj(x)), state)
        return self.out_proj(layers.stack_steps(steps[-keep:] if keep else steps)), state


class ConvLSTM(SkimmingPredictor):
    """Predicts the next tick's feature map with stacked ConvLSTM cells. Its output ends in tanh."""

    channels_last = True
    renamed: ClassVar = {"enter": "in_proj", "leave": "out_proj"}
    takes_latent = True
    takes_conditions = True

    @attrs.frozen(kw_only=True)
    class Options:
        hidden: Count = 128
        """Channels of each cell."""
        cells: Depth = 4
        """How many cells are stacked."""

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        channels, *size = site.maps()
        if site.latent and site.latent.shape[1:] != tuple(size):
            raise UserError(f"needs a latent that is a map of its input's size, not {site.latent}")
        inputs = channels + (site.latent.channels if site.latent else 0)
        inputs += layers.map_channels(site.conditions)
        self.stack = Stack(inputs, options.hidden, options.cells, channels)
        self.output = features(channels, *size)

    def skim(
        self, x: Tensor, z: Tensor | None, state: State, keep: int, *conditions: Tensor
    ) -> tuple[Tensor, State]:
        maps = (layers.as_map(condition, x.shape[3:]) for condition in conditions)
        output, state = self.stack(layers.join(x, z, *maps), state, keep)
        return output.tanh(), state


class ConvLSTMGaussian(Latent):
    """A learned prior and a posterior over a map, each a stack of ConvLSTM cells.

    Its parents' samples are resized to that map; a vector is repeated at every pixel.
    """

    channels_last = True
    renamed: ClassVar = {"enter": "in_proj", "leave": "out_proj"}

    @attrs.frozen(kw_only=True)
    class Options:
        channels: Count = 10
        """Of the latent map."""
        hidden: Count = 64
        """Channels of each cell."""
        cells: Depth = 2
        """How many cells are stacked: 2 in the thesis, 1 in its code."""
        upsample: Literal["bilinear", "nearest"] = "bilinear"
        """For the parents' samples: bilinear in the thesis, nearest in its code."""

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        channels, *size = site.maps()
        if site.prepared is None or site.prepared.shape != site.input.shape:
            raise UserError("needs a predictor that works on maps")
        inputs = channels + sum(parent.channels for parent in site.parents)
        self.prior_net, self.posterior_net = (
            Stack(inputs, options.hidden, options.cells, 2 * options.channels) for _ in range(2)
        )
        self.upsample = options.upsample
        self.output = features(options.channels, *size)

    def prior(self, x: Tensor, parents: Sequence[Tensor], state: State) -> tuple[Gaussian, State]:
        return self._run(self.prior_net, x, parents, state)

    def posterior(
        self, future: Tensor, parents: Sequence[Tensor], state: State
    ) -> tuple[Gaussian, State]:
        return self._run(self.posterior_net, future, parents, state)

    def _run(
        self, net: Stack, x: Tensor, parents: Sequence[Tensor], state: State
    ) -> tuple[Gaussian, State]:
        resized = [layers.framewise(self._resize, z) for z in parents]
        output, state = net(layers.join(x, *resized), state)
        return Gaussian(*output.chunk(2, dim=2)), state

    def _resize(self, z: Tensor) -> Tensor:
        z = z if z.ndim == 4 else z[..., None, None]
        return functional.interpolate(z, self.output.size, mode=self.upsample)
