"""What is kept of a batch's samples, which come one at a time."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor

from vpcore.atomic import writing
from vpcore.signals import Signal


class RunningMean:
    """The mean of samples, or for labels the class that most of them have."""

    def __init__(self, first: Tensor, signal: Signal) -> None:
        self.first, self.count = first, 1
        self.classes = len(signal.names) if signal.kind == "labels" else 0
        self.total: Tensor | None = None

    def add(self, sample: Tensor) -> None:
        """Count one more."""
        if self.total is None:
            self.total = self._term(self.first)
        self.total += self._term(sample)
        self.count += 1

    def _term(self, sample: Tensor) -> Tensor:
        if not self.classes:
            return sample - self.first  # a large offset would cost the sum its precision
        votes = sample.new_zeros(*sample.shape, self.classes, dtype=torch.int16)
        return votes.scatter_(-1, sample[..., None], 1)

    def value(self) -> Tensor:
        """The mean, or the majority class, of the samples so far."""
        if self.total is None:
            return self.first
        return self.total.argmax(-1) if self.classes else self.first + self.total / self.count


class SampleStore:
    """Samples `[batch, time, ...]`, to be read together a few steps at a time.

    Those that exceed `budget` bytes wait in a temporary file, which `files` closes.
    """

    def __init__(self, budget: int, files: ExitStack) -> None:
        self.budget, self.files = budget, files
        self.held: list[Tensor] = []
        self.count = 0
        self.file: IO[bytes] | None = None

    def add(self, sample: Tensor) -> None:
        """Keep one more."""
        self.count += 1
        if not self.held or self.count * sample.nbytes <= self.budget:
            self.held.append(sample)
            return
        with writing(Path(tempfile.gettempdir())):
            self.file = self.file or self.files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            # Time comes first in the file, so that consecutive steps of a sample are one read.
            self.file.write(sample.transpose(0, 1).contiguous().cpu().numpy().data)

    def pieces(self, *, whole: bool = False) -> Iterator[tuple[range, Tensor]]:
        """Consecutive steps, with all samples of them as `[samples, batch, time, ...]`.

        A piece has the steps that fit an eighth of the budget, or with `whole` all steps.
        """
        first = self.held[0]
        steps = first.shape[1]
        step_bytes = first.nbytes // steps
        length = steps if whole else max(1, self.budget // 8 // (self.count * step_bytes))
        for start in range(0, steps, length):
            chosen = range(start, min(start + length, steps))
            parts = [sample[:, start : chosen.stop] for sample in self.held]
            if self.file is None:
                yield chosen, torch.stack(parts)
                continue
            piece = first.new_empty(self.count, *parts[0].shape)
            piece[: len(parts)] = torch.stack(parts)
            # The other samples come from the file, each as `[time, batch, ...]`.
            like = parts[0].transpose(0, 1).cpu().numpy()
            for number, row in enumerate(piece[len(parts) :]):
                self.file.seek(number * first.nbytes + start * step_bytes)
                values = np.fromfile(self.file, like.dtype, like.size).reshape(like.shape)
                row.copy_(torch.from_numpy(values).transpose(0, 1))
            yield chosen, piece
