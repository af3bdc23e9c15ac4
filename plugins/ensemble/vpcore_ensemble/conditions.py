"""A predictor's further wires: where values are missing, and what else is known."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vpcore.components import Site
from vpcore.signals import Signal
from vpcore_ensemble.resampling import SMOOTH, resize


def _width(signal: Signal) -> int:
    return signal.channels if signal.is_map else math.prod(signal.shape)


def _on_cells(x: Tensor, signal: Signal, cells: Sequence[int]) -> Tensor:
    """`[batch, time, channels, *cells]` for a map, and with one cell for a vector."""
    if not signal.is_map:
        return x.flatten(2)[..., None, None]
    return resize(x, cells, max(SMOOTH, x.shape[-1] / cells[1] / 2))


class Conditions(nn.Module):
    """Turns each wire into features to add: of the context, and of each step that follows."""

    def __init__(self, site: Site, past_width: int, future_width: int) -> None:
        super().__init__()
        self.context, self.signals = site.context, site.conditions
        masks = [
            index
            for index, signal in enumerate(self.signals)
            if signal == Signal(shape=site.input.shape)
        ]
        self.mask = masks[0] if masks else None
        """Which wire is the input's `valid`."""
        self.of_past, self.of_future = nn.ModuleDict(), nn.ModuleDict()
        for index, signal in enumerate(self.signals):
            if index != self.mask:
                self.of_past[str(index)] = nn.Conv2d(2 * _width(signal), past_width, 1)
            if signal.role in ("action", "known"):
                self.of_future[str(index)] = nn.Conv2d(2 * _width(signal), future_width, 1)

    def valid(self, context: Tensor, wires: Sequence[Tensor]) -> Tensor:
        """1 where the context has a value, and 0 elsewhere."""
        return torch.ones_like(context) if self.mask is None else wires[self.mask]

    def steps(self, wires: Sequence[Tensor], most: int) -> int:
        """How many steps after the context the wires reach."""
        return min([most, *(wires[int(key)].shape[1] - self.context for key in self.of_future)])

    def past(self, wires: Sequence[Tensor], cells: Sequence[int]) -> list[Tensor]:
        """From each wire's last value in the context, and its mean there."""
        found = []
        for key, layer in self.of_past.items():
            x = wires[int(key)][:, : self.context]
            summary = torch.stack([x[:, -1], x.mean(1)], dim=1)
            found.append(layer(_on_cells(summary, self.signals[int(key)], cells).flatten(1, 2)))
        return found

    def future(self, wires: Sequence[Tensor], cells: Sequence[int], steps: int) -> list[Tensor]:
        """`[batch, steps, width, ...]`, from each step's value and the sum of those up to it."""
        found = []
        for key, layer in self.of_future.items():
            x = wires[int(key)][:, self.context : self.context + steps]
            x = _on_cells(x, self.signals[int(key)], cells)
            both = torch.cat([x, x.cumsum(1) / 8], dim=2)
            found.append(layer(both.flatten(0, 1)).unflatten(0, (-1, steps)))
        return found
