"""Showing a few storms as many, so that a model learns how fields move and not where."""

import math
import random
from collections.abc import Sequence

import attrs
import torch
from torch import Tensor

from vpcore.components import Batch, Callback, Training
from vpcore.signals import Signal, Variable
from vpcore_ensemble.resampling import reduced, resize

GAIN_SIGMA = 0.8
"""Of the logarithm of a clip's factor."""
LARGEST_POWER = 1.4


class AugmentFields(Callback):
    """Varies training clips of fields at random, in the ways that their streams allow.

    Clips with actions or known inputs other than the calendar stay as they are: the same inputs
    would not have led to the varied clip.
    """

    changes_weights = True

    @attrs.frozen(kw_only=True)
    class Options:
        turn: bool = True
        """Mirror clips, and transpose square ones, with their static maps. Only for one variable,
        since several can be the parts of a vector, and for a context that shows motion."""
        rescale: bool = True
        """Scale amounts such as rain, and raise them to a power. Only if every variable has a
        logarithm and no ceiling."""
        terrain: bool = True
        """Multiply half of the clips of amounts by a random pattern that stays in place, as hills
        or a blocked beam would. Not with static maps."""

    def __init__(self, options: Options, training: Training) -> None:
        super().__init__(options, training)
        self.streams = training.streams
        observed = [signal for signal in self.streams.values() if signal.role == "observed"]
        inputs = [
            s for name, s in self.streams.items() if s.role != "observed" and name != "calendar"
        ]
        field = observed[0]
        is_free = len(observed) == 1 and field.kind == "image"
        is_free = is_free and all(s.role == "static" and s.is_map for s in inputs)
        amounts = is_free and field.holds_amounts
        self.turns = options.turn and is_free and field.channels == 1 and training.context > 1
        self.transposes = all(s.shape[1] == s.shape[2] for s in self.streams.values() if s.is_map)
        self.rescales = options.rescale and amounts
        self.adds_terrain = options.terrain and amounts and not inputs

    def on_batch(self, batch: Batch, seeds: Sequence[int]) -> Batch:
        streams = {}
        for name, values in batch.streams.items():
            signal = self.streams[name]
            if signal.is_map:
                clips = zip(values, seeds, strict=True)
                values = torch.stack([self._varied(x, signal, seed) for x, seed in clips])
            streams[name] = values
        return attrs.evolve(batch, streams=streams)

    def _varied(self, clip: Tensor, signal: Signal, seed: int) -> Tensor:
        draws = random.Random(seed)
        down, across, transposed = (draws.random() < 0.5 and self.turns for _ in range(3))
        clip = clip.flip([axis for axis, is_flipped in ((2, down), (3, across)) if is_flipped])
        if transposed and self.transposes:
            clip = clip.transpose(2, 3)
        if self.rescales and signal.role == "observed":
            gain, power = (
                math.exp(draws.gauss(0, GAIN_SIGMA)),
                LARGEST_POWER ** draws.uniform(-1, 1),
            )
            channels = zip(clip.unbind(1), signal.variables, strict=True)
            clip = torch.stack([gain * _raised(x, v, power) for x, v in channels], dim=1)
        if self.adds_terrain and draws.random() < 0.5:
            clip = clip * (draws.random() * _pattern(clip, draws)).exp()
        return clip


def _pattern(clip: Tensor, draws: random.Random) -> Tensor:
    """A smooth random map of a clip's size, with a deviation of about 1."""
    cells = reduced(clip.shape[-2:], draws.randint(5, 24))
    white = torch.randn(cells, generator=torch.Generator().manual_seed(draws.getrandbits(63)))
    return 2 * resize(white.to(clip.device), clip.shape[-2:], 0.6)


def _raised(values: Tensor, variable: Variable, power: float) -> Tensor:
    """To a power, about a moderate amount that stays as it is."""
    pivot = 3 * (variable.knee or 1.0)
    return (pivot * (values.abs() / pivot) ** power).copysign(values)
