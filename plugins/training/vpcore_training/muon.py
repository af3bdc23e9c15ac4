"""Muon (Jordan et al., 2024). torch's own takes no convolution kernels."""

from typing import Any

import torch
from torch import Tensor

from vpcore.components import Optimizer, ParameterGroups

THINNEST_MATRIX = 8
"""A matrix with a side shorter than this, such as an output layer, is left to AdamW."""


class Muon(Optimizer):
    """Orthogonalised momentum for matrices and kernels, and AdamW for the rest.

    Updates are scaled to the size of Adam's (Liu et al., 2025), so one learning rate serves both.
    """

    def create(
        self, groups: ParameterGroups, betas: tuple[float, float], dtype: torch.dtype
    ) -> torch.optim.Optimizer:
        return _Muon(groups, betas, dtype)


class _Muon(torch.optim.AdamW):
    def __init__(
        self, groups: ParameterGroups, betas: tuple[float, float], dtype: torch.dtype
    ) -> None:
        super().__init__(groups, betas=betas, fused=True)
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update the matrices, and hide their gradients from AdamW's step."""
        for group in self.param_groups:
            for weight in group["params"]:
                is_matrix = (
                    weight.ndim > 1 and min(len(weight), weight[0].numel()) >= THINNEST_MATRIX
                )
                if is_matrix and weight.grad is not None:
                    self._update(weight, weight.grad, group)
                    weight.grad = None
        return super().step()

    def _update(self, weight: Tensor, grad: Tensor, group: dict[str, Any]) -> None:
        beta, lr, state = group["betas"][0], group["lr"], self.state[weight]
        if not state:
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        momentum = state["momentum"].lerp_(grad, 1 - beta)
        nesterov = grad.lerp_(momentum, beta)
        matrix = nesterov.movedim(1, -1)  # as a channels-last kernel lies in memory
        update = _orthogonalise(matrix.flatten(1), self.dtype)
        weight.mul_(1 - lr * group["weight_decay"])
        scale = 0.2 * max(update.shape) ** 0.5  # for an RMS of 0.2, about that of Adam's updates
        weight.sub_(update.reshape(matrix.shape).movedim(-1, 1).to(weight.dtype) * (lr * scale))


def _orthogonalise(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Bring all singular values near 1, by five Newton-Schulz steps."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix / (matrix.norm() + 1e-20)).to(dtype)
    x = x.T if tall else x
    for _ in range(5):
        gram = x @ x.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        x = torch.addmm(x, polynomial, x, beta=3.4445)
    return x.T if tall else x
