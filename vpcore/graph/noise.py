"""Randomness that is addressed, not consumed.

Each number is a hash of (seed, step, clip, sample, node, tick, element). So results depend neither
on the batch size nor on the number of processes, and there is no generator state to save.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

# SplitMix64 (Steele, Lea and Flood, 2014), with its constants as signed 64-bit integers.
_STRIDE = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1))


def mix(key: Tensor, counter: Tensor | int) -> Tensor:
    """Hash two 64-bit integers into one."""
    # Inductor would fold a plain zero and the counter into a constant of more than 64 bits.
    zero = key ^ key
    x = key + (zero + counter + 1) * _STRIDE
    for shift, factor in _ROUNDS:
        x = (x ^ ((x >> shift) & (2 ** (64 - shift) - 1))) * factor
    return x


def _number(name: str) -> int:
    return sum(ord(letter) * 257**place for place, letter in enumerate(name)) % (2**61 - 1)


class NoiseSource(Protocol):
    """Where a rollout gets its random numbers."""

    def normal(self, node: str, ticks: Sequence[int], like: Tensor) -> Tensor:
        """Standard normal noise shaped as `like`, `[batch, ticks, ...]`."""


class FreshNoise:
    """Noise from torch's global generator, as an ordinary module would draw it."""

    def normal(self, node: str, ticks: Sequence[int], like: Tensor) -> Tensor:
        """See `NoiseSource`."""
        return torch.randn_like(like)


@dataclass(frozen=True)  # torch.compile cannot make an instance of a frozen attrs class
class Noise:
    """Addressed noise for a batch."""

    keys: Tensor
    """One 64-bit integer for each row of the batch."""

    @classmethod
    def of(cls, seed: int, step: int, clips: Sequence[int]) -> "Noise":
        """For these clips, on the CPU."""
        return cls(mix(mix(mix(torch.tensor(0), seed), step), torch.tensor(list(clips))))

    def to(self, device: torch.device) -> "Noise":
        """The same numbers, made on another device."""
        return Noise(self.keys.to(device, non_blocking=device.type == "cuda"))

    def samples(self, first: int, count: int) -> "Noise":
        """For the batch repeated `count` times, once for each sample from `first` on."""
        numbers = torch.arange(first, first + count, device=self.keys.device)
        return Noise(mix(self.keys, numbers[:, None]).flatten())

    def seeds(self, node: str, tick: int) -> list[int]:
        """A seed for each row. This waits for the device."""
        return list(mix(mix(self.keys, _number(node)), tick).tolist())

    def uniform(self, node: str, ticks: Sequence[int], count: int) -> Tensor:
        """`[batch, ticks, count]`, strictly between 0 and 1."""
        keys = mix(self.keys, _number(node))
        elements = torch.arange(count, device=keys.device)
        counters = torch.stack([elements + tick * count for tick in ticks])
        bits = mix(keys[:, None, None], counters) & (2**23 - 1)
        return (bits.float() + 0.5) / 2**23

    def normal(self, node: str, ticks: Sequence[int], like: Tensor) -> Tensor:
        """See `NoiseSource`."""
        uniform = self.uniform(node, ticks, math.prod(like.shape[2:]))
        return (math.sqrt(2) * torch.erfinv(2 * uniform - 1)).reshape(like.shape).to(like.dtype)
