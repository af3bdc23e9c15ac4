"""The batches of each step, read ahead by other processes where that pays.

A step's clips follow from its number alone, so reading ahead keeps no state for a checkpoint.
"""

import os
import signal
import sys
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import attrs
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from vpcore.components import Batch
from vpcore.data import Clips, move
from vpcore.devices import ProcessGroup
from vpcore.errors import UserError
from vpcore.spec import TrainOptions

MAX_DEFAULT_WORKERS = 8


class _Part(NamedTuple):
    """A batch in a form that `DataLoader` can pin."""

    streams: dict[str, Tensor]
    lengths: Tensor | None


@attrs.frozen
class _Steps:
    clips: Clips
    options: TrainOptions
    group: ProcessGroup

    def positions(self, step: int) -> list[range]:
        """This process's places in the order of the data, for each of a step's passes."""
        size, passes = self.options.batch_size, self.options.accumulate
        own = self.group.shard(range(step * size, (step + 1) * size))
        return [own[part::passes] for part in range(passes)]

    def read(self, step: int) -> list[Batch]:
        return [self.clips.drawn(own, self.options.seed, crop=True) for own in self.positions(step)]

    def __getitem__(self, step: int) -> list[_Part] | UserError:
        try:
            batches = self.read(step)
        except UserError as error:
            return error  # DataLoader would wrap its message in a traceback
        return [
            _Part({k: x.contiguous() for k, x in b.streams.items()}, b.lengths) for b in batches
        ]


class Batches:
    """Gives each step's passes on a device."""

    def __init__(
        self, clips: Clips, options: TrainOptions, group: ProcessGroup, device: torch.device
    ) -> None:
        self.steps, self.device = _Steps(clips, options, group), device
        self.workers = _default_workers(device) if options.workers is None else options.workers
        self._ahead: Iterator[Any] | None = None
        self._next_step = -1

    def passes(self, step: int) -> Iterator[tuple[range, Batch]]:
        """The positions and the clips of each pass."""
        batches = self._read_ahead(step) if self.workers else self.steps.read(step)
        for positions, batch in zip(self.steps.positions(step), batches, strict=True):
            yield positions, move(batch, self.device)

    def close(self) -> None:
        """End the workers."""
        self._ahead, self._next_step = None, -1

    def _read_ahead(self, step: int) -> list[Batch]:
        if self._ahead is None or step != self._next_step:
            loader: DataLoader[Any] = DataLoader(
                self.steps,  # type: ignore[arg-type]
                batch_size=None,
                sampler=count(step),
                num_workers=self.workers,
                collate_fn=_unchanged,
                pin_memory=self.device.type == "cuda",
                worker_init_fn=_ignore_signals,
                generator=torch.Generator(),  # it would otherwise draw from torch's own
            )
            self._ahead = iter(loader)
        parts, self._next_step = next(self._ahead), step + 1
        if isinstance(parts, UserError):
            raise parts
        return [Batch(*part) for part in parts]


def _default_workers(device: torch.device) -> int:
    # Elsewhere workers are spawned, and not every data set can be pickled.
    if device.type != "cuda" or sys.platform != "linux":
        return 0
    cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return max(0, min(MAX_DEFAULT_WORKERS, cores - 1))


def _unchanged(parts: Any) -> Any:
    return parts


def _ignore_signals(_: int) -> None:
    """A signal reaches the workers too, and they must live until the trainer has saved."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
