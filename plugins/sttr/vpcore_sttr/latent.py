"""STTR's prior and posterior."""

import math
from collections.abc import Sequence
from typing import Literal

import attrs
import torch
from torch import Tensor, nn

from vpcore.bounds import Count
from vpcore.components import Gaussian, Latent, Site, State
from vpcore_sttr.attention import Mixer, Tokeniser, TokenOptions


class Sampler(nn.Linear):
    """The thesis's sampling block: tanh, and one linear map of all of a step's tokens."""

    def gaussian(self, tokens: Tensor) -> Gaussian:
        """One distribution for each step."""
        return Gaussian(*self(tokens.flatten(2).tanh()).chunk(2, dim=-1))


class STTRGaussian(Latent):
    """A prior from the predictor's causal path, and a posterior over the whole true clip."""

    channels_last = True
    lookahead = "clip"
    during_context = "zero"

    @attrs.frozen(kw_only=True)
    class Options(TokenOptions):
        dimensions: Count = 10
        """Of the latent vector."""
        token: Literal["current", "target"] = "current"
        """Whose output the posterior reads: the current frame's, or the predicted frame's."""

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        assert site.prepared is not None
        tokens = options.tokens(site.input)
        self.span = min(options.window or site.ticks, site.ticks) + 1
        self.reads_target = options.token == "target"
        self.tokeniser = Tokeniser(site.input, tokens, self.span, self.span)
        self.attend = Mixer(tokens, options.heads, causal=False)
        self.prior_net = Sampler(math.prod(site.prepared.shape), 2 * options.dimensions)
        self.posterior_net = Sampler(math.prod(tokens.shape), 2 * options.dimensions)
        self.output = attrs.evolve(tokens, shape=(options.dimensions,))

    def prior(self, x: Tensor, parents: Sequence[Tensor], state: State) -> tuple[Gaussian, State]:
        return self.prior_net.gaussian(x), None

    def posterior(
        self, future: Tensor, parents: Sequence[Tensor], state: State
    ) -> tuple[Gaussian, State]:
        tokens = self.tokeniser(future)
        length = tokens.shape[1]
        mixed: list[Tensor] = []
        # Past the trained length, each tick gets the window that ends at its target.
        for end in range(min(self.span, length), length + 1):
            start = max(0, end - self.span)
            window = self.attend(self.tokeniser.add_positions(tokens[:, start:end]))
            ticks = window[:, 1:] if self.reads_target else window[:, :-1]
            # The first window gives all its ticks, and each later one only its last.
            mixed.append(ticks[:, -1:] if mixed else ticks)
        return self.posterior_net.gaussian(torch.cat(mixed, dim=1)), None
