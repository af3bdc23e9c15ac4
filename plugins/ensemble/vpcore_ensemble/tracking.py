"""Layered motion (Wang and Adelson, 1994): which parts of the foreground move as one, and how.

Only a rigid thing gets a layer of its own. Limbs do not, so a body stays in one piece.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from vpcore_ensemble.motion import FASTEST
from vpcore_ensemble.resampling import blur, per_side, warp

HISTORY = 5
"""Steps back over which a layer is followed."""
NOISE, TOLERANCE = 0.04, 0.6
"""Two pixels match up to this difference of brightness, plus this share of the local contrast."""
RIGID = 0.74
"""Further layers are used if they explain this share of what the first one does not."""


class Tracks(NamedTuple):
    """Each `[batch, layers, ...]`."""

    masks: Tensor
    """A map of the last frame with one channel, from 0 to 1. Things that overlap both have 1."""
    matches: Tensor
    """Such a map: in how many of the earlier frames a pixel is found along the track."""
    moves: Tensor
    """`[..., HISTORY, 2]`: pixels across and down from each frame to the next, the latest first."""


def track_layers(frames: Tensor, contrast: Tensor, weight: Tensor, count: int) -> Tracks:
    """Follow one layer at a time, among the pixels that the others do not explain.

    Args:
        frames: `[batch, time, channels, height, width]`.
        contrast: `[batch, 1, height, width]`, the last frame's distance from the background.
        weight: Of that shape, how much each pixel counts.
        count: How many layers.
    """
    frames = frames[:, -HISTORY - 1 :].mean(2)
    if frames.shape[1] == 1:
        frames = frames.expand(-1, 2, -1, -1)
    tolerance = NOISE**2 + (TOLERANCE * blur(contrast[:, 0], 1.5)).square()
    matcher = _Matcher(frames, tolerance)
    moves: dict[int, Tensor] = {}
    matches: dict[int, Tensor] = {}
    # The early layers are followed again, now without the pixels of the later ones.
    for layer in (*range(count), *range(count - 1)):
        others = [match for index, match in matches.items() if index != layer]
        unexplained = (1 - torch.stack(others).amax(0)).square() + 0.003 if others else 1
        moves[layer], matches[layer] = matcher.follow(weight[:, 0] * unexplained)
    stacked = torch.stack(list(matches.values()), dim=1)
    masks = _masks(stacked, weight)
    return Tracks(masks[:, :, None], stacked[:, :, None], torch.stack(list(moves.values()), dim=1))


class _Matcher:
    """Finds the shift of each earlier frame with the least weighted squared error, by FFT."""

    def __init__(self, frames: Tensor, tolerance: Tensor) -> None:
        self.last, self.earlier, self.tolerance = frames[:, -1], frames[:, :-1], tolerance
        self.spectra = _spectrum(torch.stack([self.earlier.square(), -2 * self.earlier], dim=2))

    def follow(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """One layer's moves and matches. Pixels that do not match lose weight, step by step."""
        size, shift = self.last.shape[-2:], self.last.new_zeros(self.last.shape[0], 2)
        moves, matches = [], []
        for time in reversed(range(self.earlier.shape[1])):
            weight = weight / weight.sum((1, 2), keepdim=True).clamp(min=1e-3)
            template = _spectrum(torch.stack([weight, weight * self.last], dim=1))
            errors = _correlation(template, self.spectra[:, time], size)
            moves.append(_best_move(errors, shift))
            shift = shift + moves[-1]
            flow = per_side(shift[:, None, :, None, None], size)
            moved = warp(self.earlier[:, time, None], flow)[:, 0, 0]
            matches.append(1 / (1 + ((moved - self.last).square() / self.tolerance).square()))
            weight = weight * (0.2 + matches[-1])
        moves += moves[-1:] * (HISTORY - len(moves))
        return torch.stack(moves, dim=1), torch.stack(matches).mean(0)


def _spectrum(maps: Tensor) -> Tensor:
    """With real and imaginary parts on a last axis, since ONNX has no complex numbers."""
    return torch.view_as_real(torch.fft.rfft2(maps))


def _correlation(first: Tensor, second: Tensor, size: Sequence[int]) -> Tensor:
    """For every shift of the second of two maps, from their spectra, summed over axis 1."""
    (a, b), (c, d) = first.unbind(-1), second.unbind(-1)
    product = torch.stack([(a * c + b * d).sum(1), (b * c - a * d).sum(1)], dim=-1)
    correlation: Tensor = torch.fft.irfft2(torch.view_as_complex(product), size)
    return correlation


def _best_move(errors: Tensor, shift: Tensor) -> Tensor:
    """`[batch, 2]`: from `shift` to the least of `errors`, to a fraction of a pixel.

    `errors` is `[batch, down, across]` for all shifts, which wrap around the edges.
    """
    height, width = errors.shape[1:]
    across, down = (
        (torch.arange(side, device=errors.device) - start[:, None] + side / 2) % side - side / 2
        for side, start in zip((width, height), shift.unbind(1), strict=True)
    )
    speeds = down[:, :, None].square() + across[:, None].square()
    # The first term settles ties, as on a blank frame, in favour of standing still.
    penalty = 1e-6 * speeds + (speeds - FASTEST**2).relu()
    best = (errors + penalty).flatten(1).argmin(1, keepdim=True)
    row, column = best // width, best % width

    def vertex(rows: int, columns: int) -> Tensor:
        """Of the parabola through the least error and its neighbours in this direction."""
        before, least, after = (
            errors.flatten(1).gather(
                1, (row + sign * rows) % height * width + (column + sign * columns) % width
            )
            for sign in (-1, 0, 1)
        )
        curvature = (before + after - 2 * least).clamp(min=1e-5)
        return ((before - after) / (2 * curvature)).clamp(-0.5, 0.5)

    return torch.cat(
        [across.gather(1, column) + vertex(0, 1), down.gather(1, row) + vertex(1, 0)], dim=1
    )


def _masks(matches: Tensor, weight: Tensor) -> Tensor:
    """A pixel goes to the layer that matches it and its neighbours best, or to several."""
    if matches.shape[1] == 1:
        return torch.ones_like(matches)
    support = matches + blur(weight * matches, 2) / (blur(weight, 2) + 1e-4)
    shares = (16 * (support - support.amax(1, keepdim=True))).exp()
    masks = torch.maximum(shares, (20 * (matches - 0.8)).sigmoid())

    left = weight * (1 - matches[:, :1]).square()
    # With the blur, outlines must match too. A dark arm alone would match anywhere in a dark coat.
    explained = (left * blur(matches[:, 1:], 1).amax(1, keepdim=True)).sum((2, 3), keepdim=True)
    total = (left + 0.01 * weight).sum((2, 3), keepdim=True).clamp(min=1e-3)
    is_rigid = (0.5 + 20 * (explained / total - RIGID)).clamp(0, 1)
    first = torch.lerp(torch.ones_like(is_rigid), masks[:, :1], is_rigid)
    return torch.cat([first, is_rigid * masks[:, 1:]], dim=1)
