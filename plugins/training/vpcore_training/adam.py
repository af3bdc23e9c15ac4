"""torch's own Adam, in its fused form."""

import torch

from vpcore.components import Optimizer, ParameterGroups


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015). Weight decay is added to the gradient."""

    def create(
        self, groups: ParameterGroups, betas: tuple[float, float], dtype: torch.dtype
    ) -> torch.optim.Optimizer:
        return torch.optim.Adam(groups, betas=betas, fused=True)


class AdamW(Optimizer):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019)."""

    def create(
        self, groups: ParameterGroups, betas: tuple[float, float], dtype: torch.dtype
    ) -> torch.optim.Optimizer:
        return torch.optim.AdamW(groups, betas=betas, fused=True)
