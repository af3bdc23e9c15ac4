"""Actions and other conditions of a direct predictor whose features are vectors."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vpcore.components import Site


class Conditions(nn.Module):
    """Embeds the conditions. Those of a future step affect only that step and later ones."""

    def __init__(self, site: Site, hidden: int, width: int) -> None:
        super().__init__()
        self.context = site.context
        self.given = [signal.role != "observed" for signal in site.conditions]
        sizes = [math.prod(signal.shape) for signal in site.conditions]
        self.context_proj = nn.Linear(site.context * sum(sizes), hidden)
        ahead = sum(size for size, given in zip(sizes, self.given, strict=True) if given)
        if ahead:
            self.in_proj = nn.Linear(ahead, width)
            self.cell = nn.GRUCell(2 * width, width)
            self.out_proj = nn.Linear(2 * width, width)

    def encode_context(self, conditions: Sequence[Tensor]) -> Tensor:
        """`[batch, hidden]`. A latent's sample has one step, which stands for all."""
        steps = [x[:, : self.context].flatten(2).expand(-1, self.context, -1) for x in conditions]
        return self.context_proj(torch.cat(steps, 2).flatten(1))

    def encode_future(self, hidden: Tensor, conditions: Sequence[Tensor]) -> Tensor:
        """What the future's conditions add to the features `[batch, steps, width]`."""
        pairs = zip(conditions, self.given, strict=True)
        ahead = [x[:, self.context :].flatten(2) for x, given in pairs if given]
        if not ahead:
            return torch.zeros_like(hidden)
        rows = self.in_proj(torch.cat(ahead, 2)[:, : hidden.shape[1]])
        states = [torch.zeros_like(rows[:, 0])]
        for step in torch.cat([hidden, rows], 2).unbind(1):
            states.append(self.cell(step, states[-1]))
        return 3 * self.out_proj(torch.cat([torch.stack(states[1:], 1), rows], 2))
