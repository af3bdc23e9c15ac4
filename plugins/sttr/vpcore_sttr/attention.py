"""Transformer layers over tokens `[batch, time, joints, width]`. A frame is a single "joint"."""

import math

import attrs
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vpcore import UserError, layers
from vpcore.bounds import Count
from vpcore.signals import Signal, features

LONGEST_UNFUSED = 128
"""On a CPU, attention over so few tokens is quicker as two products than in the fused kernel."""


@attrs.frozen(kw_only=True)
class TokenOptions:
    """What the predictor and the posterior both need to know."""

    width: Count | None = None
    """Of a token; by default the input's own, or 128 for a map."""
    heads: Count = 4
    """Attention heads."""
    window: Count | None = None
    """The most ticks attended to; by default those of a training clip. Positions past those
    keep their random first values, as in the thesis's Figure 5.8."""

    def tokens(self, signal: Signal) -> Signal:
        """The tokens of one step of this input."""
        width = self.width or (128 if signal.is_map else signal.shape[-1])
        return features(signal.channels if len(signal.shape) == 2 else 1, width)


class Tokeniser(nn.Module):
    """Turns steps into tokens, and adds learned positions, counted from the window's start."""

    untrained: Tensor

    def __init__(self, signal: Signal, tokens: Signal, trained: int, positions: int) -> None:
        super().__init__()
        self.joints, width = tokens.shape
        self.values = math.prod(signal.shape) // self.joints
        self.embed = nn.Identity() if self.values == width else nn.Linear(self.values, width)
        # As large as the tokens. Small ones, such as ViT's 0.02, leave the posterior unable to find
        # the next frame, and its latent collapses.
        self.positions = nn.Parameter(torch.randn(trained, 1, width))
        # Positions past a training clip are never trained. A seed gives them, so none is stored.
        fixed = np.random.default_rng(0).standard_normal((positions - trained, 1, width))
        self.register_buffer("untrained", torch.tensor(fixed).float(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        # The residual stream adds up many small terms, so it stays in float32.
        return layers.full_precision(self.embed(x.flatten(2).unflatten(2, (self.joints, -1))))

    def add_positions(self, tokens: Tensor) -> Tensor:
        """Add the position embeddings to a window of tokens."""
        return tokens + torch.cat([self.positions, self.untrained])[: tokens.shape[1]]


class Attention(nn.Module):
    """Multi-head self-attention along the second-last axis."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if width % heads:
            raise UserError(f"needs a width ({width}) that is a multiple of its heads ({heads})")
        self.heads = heads
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)

    def forward(self, x: Tensor, *, causal: bool) -> Tensor:
        qkv = self.project(x.flatten(0, 1)).unflatten(-1, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)  # each [rows, heads, length, width]
        if x.is_cpu and x.shape[-2] <= LONGEST_UNFUSED:
            mixed = _unfused_attention(query, key, value, causal=causal)
        else:
            mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=causal)
        return self.merge(mixed.transpose(1, 2).flatten(2)).unflatten(0, (-1, x.shape[1]))


def _unfused_attention(query: Tensor, key: Tensor, value: Tensor, *, causal: bool) -> Tensor:
    logits = query @ key.transpose(2, 3) * query.shape[3] ** -0.5
    if causal:
        logits = logits + logits.new_full(logits.shape[2:], -math.inf).triu(1)
    return logits.softmax(3) @ value


class Mixer(nn.Module):
    """Pre-norm residual attention over time and, in parallel, over the joints of a step."""

    def __init__(self, tokens: Signal, heads: int, *, causal: bool) -> None:
        super().__init__()
        joints, width = tokens.shape
        self.causal = causal
        self.norm = nn.LayerNorm(width)
        self.temporal = Attention(width, heads)
        self.spatial = Attention(width, heads) if joints > 1 else None

    def forward(self, x: Tensor, keep: int | None = None) -> Tensor:
        """All steps, or only the last `keep`."""
        normed = self.norm(x)
        x = x + self.temporal(normed.transpose(1, 2), causal=self.causal).transpose(1, 2)
        if keep:
            x, normed = x[:, -keep:], normed[:, -keep:]
        return x if self.spatial is None else x + self.spatial(normed, causal=False)


class FeedForward(nn.Module):
    """A pre-norm residual MLP, which can read a latent beside each token."""

    def __init__(self, width: int, ratio: int, latent: int = 0) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width + latent, ratio * width), nn.GELU(), nn.Linear(ratio * width, width)
        )

    def forward(self, x: Tensor, z: Tensor | None = None) -> Tensor:
        """`z` is `[batch, time or 1, latent]`."""
        normed = self.norm(x)
        if z is not None:
            normed = torch.cat([normed, z[:, :, None].expand(*x.shape[:3], -1)], dim=-1)
        return x + self.mlp(normed)
