"""The deterministic transformer, and STTR's predictor."""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal

import attrs
import torch
from torch import Tensor, nn

from vpcore import UserError, layers
from vpcore.bounds import Depth
from vpcore.components import Site, SkimmingPredictor, State
from vpcore.signals import Signal, features
from vpcore_sttr.attention import FeedForward, Mixer, Tokeniser, TokenOptions


@attrs.frozen(kw_only=True)
class TransformerOptions(TokenOptions):
    """The ViT blocks."""

    depth: Depth = 5
    """How many ViT blocks."""
    mlp_ratio: Depth = 4
    """How many times wider than a token each MLP is."""


class Transformer(SkimmingPredictor):
    """Causal ViT blocks over one token a step, or the ST-Transformer over one token a joint.

    Its state is the tokens in its window. Past the window, it slides and counts positions anew.
    """

    channels_last = True
    renamed: ClassVar = {"leave": "out_proj"}
    takes_conditions = True
    Options = TransformerOptions

    def __init__(self, options: TransformerOptions, site: Site) -> None:
        super().__init__()
        tokens = options.tokens(site.input)
        width = tokens.shape[-1]
        self.window = options.window or site.ticks
        self.tokeniser = Tokeniser(site.input, tokens, min(self.window, site.ticks), self.window)
        self.blocks = nn.Sequential()
        for _ in range(options.depth):
            self.blocks.append(Mixer(tokens, options.heads, causal=True))
            self.blocks.append(FeedForward(width, options.mlp_ratio))
        self.out_proj = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, self.tokeniser.values), nn.Tanh()
        )
        values = sum(math.prod(signal.shape) for signal in site.conditions)
        self.condition_proj = nn.Linear(values, width) if values else None
        self.output = features(*site.input.shape)

    def skim(
        self, x: Tensor, z: Tensor | None, state: State, keep: int, *conditions: Tensor
    ) -> tuple[Tensor, State]:
        tokens, state = self._extend_window(self._tokens(x, conditions), state)

        def run(span: slice, count: int) -> Tensor:
            return self._hidden(self.tokeniser.add_positions(tokens[:, span]), count)

        return self._decode(self._slide(run, tokens, keep)), state

    def _tokens(self, x: Tensor, conditions: Sequence[Tensor]) -> Tensor:
        """Each step's conditions are added to all its tokens."""
        if self.condition_proj is None:
            return self.tokeniser(x)
        values = layers.join(*(condition.flatten(2) for condition in conditions))
        return self.tokeniser(x) + self.condition_proj(values)[:, :, None]

    def _hidden(self, x: Tensor, keep: int) -> Tensor:
        """The blocks' last `keep` outputs. After the last attention, the others are of no use."""
        *early, mixer, mlp = self.blocks
        for block in early:
            x = block(x)
        return mlp(mixer(x, keep))

    def _extend_window(self, new: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        """The past and new steps joined, and the last `window - 1` of them for the next call."""
        whole = new if past is None else torch.cat([past, new], dim=1)
        return whole, whole[:, max(0, whole.shape[1] - self.window + 1) :]

    def _slide(
        self, run: Callable[[slice, int], Tensor], tokens: Tensor, keep: int, *, each: bool = False
    ) -> Tensor:
        """The last `keep` outputs of a causal function, each from the window that ends at its step.

        `run` gives a span's last few outputs. Steps whose window starts at the first token share
        one pass, unless `each` forbids it.
        """
        length = tokens.shape[1]
        first = length - keep
        shared = first if each else max(first, min(length, self.window))
        outputs = [run(slice(0, shared), shared - first)] if shared > first else []
        for end in range(shared + 1, length + 1):
            outputs.append(run(slice(max(0, end - self.window), end), 1))
        return torch.cat(outputs, dim=1)

    def _decode(self, hidden: Tensor) -> Tensor:
        return self.out_proj(hidden).flatten(2).unflatten(2, self.output.shape)


class STTR(Transformer):
    """A stochastic block, then the transformer. With a token for each joint, it is ST-STTR.

    The block's causal attention is the prior path: the latent's prior reads it, and the block adds
    an MLP of it and z to it.
    """

    takes_latent = True

    @attrs.frozen(kw_only=True)
    class Options(TransformerOptions):
        form: Literal["repeated", "per_token"] = "repeated"
        """The thesis repeats the newest z over all tokens, which takes a pass for each predicted
        step. With `"per_token"` each token keeps its own z, and a clip trains in one pass."""

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__(options, site)
        if site.latent is None or len(site.latent.shape) != 1:
            raise UserError("needs a latent model that gives a vector; 'transformer' needs none")
        tokens = options.tokens(site.input)
        self.repeated = options.form == "repeated"
        self.prior_path = Mixer(tokens, options.heads, causal=True)
        self.inject = FeedForward(tokens.shape[-1], options.mlp_ratio, site.latent.channels)

    @classmethod
    def prepared(cls, options: Options, signal: Signal) -> Signal:
        return options.tokens(signal)

    def prepare(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        tokens, state = self._extend_window(self.tokeniser(x), state)

        def run(span: slice, count: int) -> Tensor:
            return self._run_prior_path(tokens[:, span], count)

        return self._slide(run, tokens, x.shape[1]), state

    def skim(
        self, x: Tensor, z: Tensor | None, state: State, keep: int, *conditions: Tensor
    ) -> tuple[Tensor, State]:
        assert z is not None
        past_tokens, past_z = state or (None, None)
        tokens, past_tokens = self._extend_window(self._tokens(x, conditions), past_tokens)
        samples, past_z = self._extend_window(layers.full_precision(z), past_z)
        # The path is causal, so all windows that start at the first token share it.
        first_window = None
        if tokens.shape[1] - keep < self.window:
            first_window = self._run_prior_path(tokens[:, : self.window])

        def run(span: slice, count: int) -> Tensor:
            if span.start == 0 and first_window is not None:
                path = first_window[:, span]
            else:
                path = self._run_prior_path(tokens[:, span])
            latents = samples[:, span]
            if self.repeated:
                latents = latents[:, -1:]
            return self._hidden(self.inject(path, latents), count)

        hidden = self._slide(run, tokens, keep, each=self.repeated)
        return self._decode(hidden), (past_tokens, past_z)

    def _run_prior_path(self, tokens: Tensor, keep: int | None = None) -> Tensor:
        return self.prior_path(self.tokeniser.add_positions(tokens), keep)
