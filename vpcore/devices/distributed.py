"""The process group. It has size 1 without `torchrun`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import attrs
import torch
from torch import distributed

T = TypeVar("T")


@attrs.frozen
class ProcessGroup:
    """This process's place among the others."""

    rank: int = 0
    size: int = 1

    @classmethod
    @contextmanager
    def joined(cls) -> Iterator["ProcessGroup"]:
        """Join the processes that `torchrun` has started, if it has."""
        if int(os.environ.get("WORLD_SIZE", "1")) == 1:
            yield cls()
            return
        if distributed.is_initialized():
            yield cls(distributed.get_rank(), distributed.get_world_size())
            return
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        )
        yield cls(distributed.get_rank(), distributed.get_world_size())
        # Not after an error: NCCL would wait here for the other ranks, and hide the message.
        distributed.destroy_process_group()

    @property
    def is_main_rank(self) -> bool:
        """Whether this is the one process that writes files and messages."""
        return self.rank == 0

    def shard(self, items: range) -> range:
        """This process's part of some work. No item is repeated or dropped."""
        return items[self.rank :: self.size]

    def gather(self, value: T) -> list[T]:
        """Every process's value, in the order of the ranks. It waits for them all."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, value)
        return values
