"""Random fields that are smooth in space and in time, with a learnt spectrum."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from vpcore.layers import without_autocast
from vpcore.signals import features
from vpcore_ensemble.resampling import count_to, gaussian_matrix, reduced

BANDS = (1, 2, 4, 10, 28)
"""The spacing of each band's independent numbers, in cells of the result."""
KNOTS = 4
"""Independent fields along the horizon. The steps between them are blends."""


class BandNoise(nn.Module):
    """Standard normal at each cell. How its variance is shared among scales depends on the lead."""

    def __init__(self, channels: int, size: Sequence[int], horizon: int) -> None:
        super().__init__()
        self.size, self.horizon = tuple(size), horizon
        self.signals = {
            f"band{spacing}": features(channels * KNOTS, *reduced(size, spacing))
            for spacing in BANDS
        }
        self.spectrum = nn.Parameter(torch.zeros(channels * len(BANDS)))
        self.trend = nn.Parameter(torch.zeros(channels * len(BANDS)))

    def forward(self, noise: Mapping[str, Tensor], steps: int) -> Tensor:
        """`[batch, steps, channels, *size]`."""
        with without_autocast(self.spectrum):
            bands = [self._enlarged(noise[name]).unflatten(1, (-1, KNOTS)) for name in self.signals]
            fields = self._weights(steps) @ torch.cat(bands, dim=2).flatten(3)
        fields = fields.unflatten(3, self.size).transpose(1, 2)
        return _antithetic(fields) if self.training else fields

    def _enlarged(self, white: Tensor) -> Tensor:
        if white.shape[-2:] == self.size:
            return white
        rows, columns = (
            functional.normalize(gaussian_matrix(old, new, 0.7, white), dim=1)
            for old, new in zip(white.shape[-2:], self.size, strict=True)
        )
        return rows @ white @ columns.T

    def _weights(self, steps: int) -> Tensor:
        """`[channels, steps, bands * knots]`, with squares that sum to 1."""
        leads = count_to(steps, self.spectrum)[:, None] / self.horizon
        logits = 3 * self.spectrum + 1.5 * self.trend * leads.log()
        bands = (logits.unflatten(1, (-1, len(BANDS))).log_softmax(2) / 2).exp().transpose(0, 1)
        distances = leads * (KNOTS - 1) - (count_to(KNOTS, leads) - 1)
        knots = functional.normalize((-distances.square()).exp(), dim=1)
        return (bands[..., None] * knots[:, None]).flatten(2)


def _antithetic(fields: Tensor) -> Tensor:
    """With steps negated and turned by turns.

    A loss takes each step alone, so this leaves its mean as it is, and steadies its gradient.
    """
    steps = [(-1) ** time * x for time, x in enumerate(fields.unbind(1))]
    return torch.stack([x.flip(-2, -1) if time % 4 > 1 else x for time, x in enumerate(steps)], 1)
