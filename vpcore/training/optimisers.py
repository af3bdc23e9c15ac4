"""The optimisers. Weight decay never applies to biases and norms."""

from typing import Any

import torch
from torch import Tensor, nn

from vpcore.spec import TrainOptions

THINNEST_MATRIX = 8
"""A matrix with a side shorter than this, such as an output layer, is left to AdamW."""


def make_optimiser(
    model: nn.Module, options: TrainOptions, dtype: torch.dtype
) -> torch.optim.Optimizer:
    """`dtype` is that of the model's matrix products."""
    matrices = [p for p in model.parameters() if p.ndim > 1]
    groups: list[dict[str, Any]] = [
        {"params": matrices, "weight_decay": options.weight_decay},
        {"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0.0},
    ]
    if options.optimizer == "muon":
        return Muon(groups, options, dtype)
    kind = torch.optim.AdamW if options.optimizer == "adamw" else torch.optim.Adam
    return kind(groups, options.lr, options.betas, fused=True)


class Muon(torch.optim.AdamW):
    """Momentum, orthogonalised, for matrices and kernels (Jordan et al., 2024); AdamW for the rest.

    Updates are scaled to the size of Adam's (Liu et al., 2025), so one learning rate serves both.
    torch's own Muon takes no convolution kernels.
    """

    def __init__(
        self, groups: list[dict[str, Any]], options: TrainOptions, dtype: torch.dtype
    ) -> None:
        super().__init__(groups, options.lr, options.betas, fused=True)
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update the matrices, and hide their gradients from AdamW's step."""
        group = self.param_groups[0]
        decay, rate = group["betas"][0], group["lr"]
        for weight in group["params"]:
            if weight.grad is None or min(len(weight), weight[0].numel()) < THINNEST_MATRIX:
                continue
            state = self.state[weight]
            if not state:
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
            ahead = weight.grad.lerp_(state["momentum"].lerp_(weight.grad, 1 - decay), decay)
            matrix = ahead.movedim(1, -1)  # as a channels-last kernel lies in memory
            update = _orthogonal(matrix.flatten(1), self.dtype)
            weight.mul_(1 - rate * group["weight_decay"])
            weight.add_(
                update.reshape(matrix.shape).movedim(-1, 1),
                alpha=-rate * 0.2 * max(update.shape) ** 0.5,
            )
            weight.grad = None
        return super().step()


def _orthogonal(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Bring all singular values near 1, by five Newton-Schulz steps."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix / (matrix.norm() + 1e-20)).to(dtype)
    x = x.T if tall else x
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(
            x, torch.addmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445
        )
    return x.T if tall else x
