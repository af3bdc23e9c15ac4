"""Random pushes, generated as they are asked for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from vpcore.components import Batch, DataOptions, Dataset, Split, Window
from vpcore.signals import Signal
from vpcore_actions import world

SIZES: dict[Split, int] = {"train": 10**9, "val": 10_000, "test": 10_000}
PULL = 1.2
"""Pixels a frame by which the random moves lean towards the puck, so that many of them push it."""


class Pushing(Dataset):
    """A pusher that moves at random, and a puck. Its streams are `video` and `action`.

    An action is the pusher's move to the right and down, in pixels.
    """

    def __init__(self, options: DataOptions, facts: Mapping[str, Any]) -> None:
        super().__init__(options, facts)
        self.streams = {
            "video": Signal(kind="image", shape=(3, world.SIDE, world.SIDE)),
            "action": Signal(shape=(2,), role="action", range=(0, world.MAX_MOVE), units="px"),
        }

    def size(self, split: Split, window: Window) -> int:
        return SIZES[split]

    def batch(self, split: Split, indices: Sequence[int], window: Window) -> Batch:
        generators = (np.random.default_rng([list(SIZES).index(split), i]) for i in indices)
        # [clips, 2 + time, 2]: the puck's start, the pusher's offset from it, then the moves.
        draws = np.stack([rng.uniform(-1, 1, (window.length + 2, 2)) for rng in generators])
        puck = (world.SIDE - 1) / 2 + 8 * draws[:, 0]
        # A step without a move pushes the puck away if the two overlap.
        pusher, puck = world.step(puck + 10 * draws[:, 1], puck, np.zeros(2))
        rows = []
        for draw in draws[:, 2:].swapaxes(0, 1):
            towards = (puck - pusher) / np.linalg.norm(puck - pusher, axis=1, keepdims=True).clip(1)
            action = (world.MAX_MOVE * draw + PULL * towards).clip(-world.MAX_MOVE, world.MAX_MOVE)
            rows.append((pusher, puck, action))
            pusher, puck = world.step(pusher, puck, action)
        pushers, pucks, actions = (np.stack(column, axis=1) for column in zip(*rows, strict=True))
        frames = torch.from_numpy(world.render(pushers, pucks)).movedim(-1, 2)
        return Batch({"video": frames, "action": torch.from_numpy(actions).float()})
