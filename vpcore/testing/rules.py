"""What all checks use."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from vpcore.components import Component
from vpcore.signals import Signal
from vpcore.spec.convert import structure

BATCH, STEPS = 3, 4


class ContractError(AssertionError):
    """A component breaks a rule that the core relies on."""


def require(holds: object, rule: str) -> None:
    """Raise unless the rule holds."""
    if not holds:
        raise ContractError(rule)


def same(first: Tensor, second: Tensor) -> bool:
    """Equal but for rounding."""
    return first.shape == second.shape and torch.allclose(
        first.double(), second.double(), rtol=1e-3, atol=1e-4, equal_nan=True
    )


def options_of(cls: type[Component], options: Mapping[str, Any] | None) -> Any:
    """A component's options, from keys as a spec has them."""
    return structure(options or {}, cls.Options)


def random_clips(signal: Signal, steps: int = STEPS) -> Tensor:
    """Plausible values of a signal, `[batch, time, ...]`."""
    shape = (BATCH, steps, *signal.shape)
    if signal.kind == "labels":
        return torch.randint(len(signal.names), shape)
    return torch.rand(shape) * (min(signal.canvas) - 1 if signal.canvas else 1)
