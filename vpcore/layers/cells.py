"""Running recurrent cells over a sequence, with their state in full precision."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor


def full_precision(x: Tensor) -> Tensor:
    """In float32, if it is in less."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def without_autocast(like: Tensor) -> torch.autocast:
    """A context in which layers on this tensor's device keep their inputs' precision."""
    return torch.autocast("cpu" if like.is_meta else like.device.type, enabled=False)


def scan(
    cell: Callable[[Tensor, Any], tuple[Tensor, Any]], steps: Iterable[Tensor], state: Any
) -> tuple[list[Tensor], Any]:
    """Run `cell(step, state) -> (output, state)` over some steps."""
    outputs = []
    for step in steps:
        output, state = cell(step, state)
        outputs.append(output)
    return outputs, state


def scan_stack(
    cells: Iterable[Any], steps: Iterable[Tensor], states: Any
) -> tuple[list[Tensor], list[Any]]:
    """`scan` several cells, each over the outputs of the one before."""
    outputs, after = list(steps), []
    for index, cell in enumerate(cells):
        outputs, state = scan(cell, outputs, states[index] if states else None)
        after.append(state)
    return outputs, after
