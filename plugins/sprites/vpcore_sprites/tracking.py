"""Taking a clip apart into rigid layers (Wang and Adelson, 1994). Nothing here is learnt."""

from typing import NamedTuple

import torch
from torch import Tensor


class Scene(NamedTuple):
    """A clip as the sum of a still picture and some pictures that slide over it."""

    background: Tensor
    """`[batch, channels, height, width]`."""
    sprites: Tensor
    """`[batch, layers, channels, height, width]`, each where it is in the last frame.

    The last one is what the others leave unexplained there, and has no moves.
    """
    moves: Tensor
    """`[batch, layers, time - 1, 2]`: whole pixels down and right, from each frame to the next."""


def take_apart(clip: Tensor, count: int, rounds: int) -> Scene:
    """Fit one layer at a time to what the others leave unexplained.

    A layer's track is where its sprite matches each frame best, and its sprite is what stays the
    same along that track. The first guess at a sprite is all that is left of the last frame.
    """
    residual, background = clip, torch.zeros_like(clip[:, 0])
    found: dict[int, tuple[Tensor, Tensor]] = {}  # each layer's sprite and track
    for _ in range(rounds):
        # The first background is the minimum: a median would include any object that is slow
        # enough to cover a pixel half the time.
        still = _approximate_median(residual) if found else residual.amin(1)
        residual, background = residual - still[:, None], background + still
        for layer in range(count):
            if layer in found:
                residual = residual + _rolled(*found[layer])
                sprite, _ = found[layer]
            else:
                sprite = residual[:, -1:]
            track = _best_match(residual, sprite)
            track = track - track[:, -1:]
            found[layer] = _approximate_median(_rolled(residual, -track))[:, None], track
            residual = residual - _rolled(*found[layer])
    unexplained = residual[:, -1:], torch.zeros_like(track)
    sprites, tracks = zip(*found.values(), unexplained, strict=True)
    down, right = torch.stack(tracks, dim=1).diff(dim=2).unbind(-1)
    moves = torch.stack(
        [_signed_shift(down, clip.shape[3]), _signed_shift(right, clip.shape[4])], dim=-1
    )
    return Scene(background, torch.cat(sprites, dim=1), moves)


def _signed_shift(shift: Tensor, side: int) -> Tensor:
    """Shifts go around the edges, so `side - 1` to the right is 1 to the left."""
    return (shift + side // 2) % side - side // 2


def _best_match(clip: Tensor, sprite: Tensor) -> Tensor:
    """`[batch, time, 2]`: the shift of the sprite that correlates best with each frame."""
    height, width = clip.shape[3:]
    spectrum = (torch.fft.rfft2(clip) * torch.fft.rfft2(sprite).conj()).sum(2)
    matches = torch.fft.irfft2(spectrum, (height, width)).flatten(2)
    # Take the first of equal matches, not the one that a device's rounding favours.
    top = matches.amax(2, keepdim=True)
    best = (matches >= top - 1e-5 * top.abs()).byte().argmax(2)
    return torch.stack([best // width, best % width], dim=-1)


def _rolled(pictures: Tensor, shifts: Tensor) -> Tensor:
    """Each step's picture, or one for all steps, shifted around the edges of the frame."""
    channels, height, width = pictures.shape[2:]
    down, right = shifts[..., None].unbind(2)
    rows = (torch.arange(height, device=shifts.device) - down) % height
    columns = (torch.arange(width, device=shifts.device) - right) % width
    places = (rows[..., None] * width + columns[..., None, :]).flatten(2)[:, :, None]
    flat = pictures.flatten(3).expand(-1, shifts.shape[1], -1, -1)
    return flat.gather(3, places.expand(-1, -1, channels, -1)).unflatten(3, (height, width))


def _approximate_median(x: Tensor) -> Tensor:
    """About the median over time, from medians of three, at a tenth of the exact one's cost."""
    while (length := x.shape[1]) > 2:
        kept = 1 if length == 3 else (length + 1) // 2
        a, b, c = (x.narrow(1, start, kept) for start in (0, (length - kept) // 2, length - kept))
        x = a.minimum(b).maximum(a.maximum(b).minimum(c))
    return x.mean(1)
