"""Open a spec's data set, and read its splits."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import attrs
import torch

from vpcore.components import Batch, Dataset, Split, Window
from vpcore.data.order import shuffled
from vpcore.errors import UserError, at, some
from vpcore.recordings import Reader, format_1
from vpcore.signals import Signal
from vpcore.spec import Spec


def open_dataset(spec: Spec, facts: Mapping[str, Any]) -> Dataset:
    """The data set of a spec. `facts` are those of its run, or empty for a new one."""
    with at("data"):
        dataset: Dataset = spec.data.cls(spec.data.options, facts)
    return dataset


def inherited_facts(parent: Spec, facts: Mapping[str, Any], spec: Spec) -> dict[str, Any]:
    """The facts with which a run of `spec` opens its data, if it starts from another's weights.

    `parent` and `facts` are that other run's. Nothing that it or its ancestors trained on is then
    validation or test data.
    """
    cls, options = parent.data.cls, parent.data.options
    if not issubclass(spec.data.cls, Reader if issubclass(cls, Reader) else cls):
        return {}
    if issubclass(cls, Reader) and format_1.is_format_1(facts):
        # Its record knows only three frames of each file. The files themselves tell the rest.
        readers = []
        for path in dict.fromkeys((options.path, spec.data.options.path)):
            with suppress(UserError):
                readers.append(cls(attrs.evolve(options, path=path), facts))
        if readers:
            facts = min(readers, key=lambda reader: len(reader.changes)).ledger
    inherited: dict[str, Any] | None = cls.inheritance(options, facts)
    if inherited is None:
        return dict(facts) if parent.data == spec.data else {}
    return inherited


@attrs.frozen(slots=False)
class Clips:
    """One split, cut to one window, at the spec's stride."""

    dataset: Dataset
    split: Split
    window: Window

    @cached_property
    def _raw(self) -> Window:
        stride = self.dataset.options.stride
        return Window(*((frames - 1) * stride + 1 for frames in attrs.astuple(self.window)))

    @cached_property
    def size(self) -> int:
        """How many clips there are: at least one."""
        if size := self.dataset.size(self.split, self._raw):
            return size
        options = self.dataset.options
        keys = [
            f"data.{key}" for key in ("context", "horizon", "stride") if getattr(options, key) > 1
        ]
        sentences = [
            f"the {self.split} split has no clip of {self._raw.shortest} frames.",
            *self.dataset.changes,
            self.left_out,
            *(f"{line}." for line in self.dataset.describe_splits() if not self.left_out),
            f"Lower {' or '.join(keys)}, or bring more data." if keys else "Bring more frames.",
        ]
        if self.dataset.changes:
            sentences[-1] = "Restore the data, or build a new run for it."
        raise UserError(" ".join(filter(None, sentences)))

    @property
    def left_out(self) -> str | None:
        """A sentence on the recordings that are too short to use."""
        if names := self.dataset.too_short(self.split, self._raw):
            return (
                f"Left out of the {self.split} split, for lack of {self._raw.shortest} frames "
                f"in a row: {some(names, 20)}."
            )
        return None

    def batch(self, indices: Sequence[int]) -> Batch:
        """These clips, whole."""
        return self._strided(self.dataset.batch(self.split, indices, self._raw), len(indices))

    def drawn(self, positions: Sequence[int], seed: int, *, crop: bool = False) -> Batch:
        """The clips at these positions of the seeded training order; with `crop`, as trained on."""
        indices = [shuffled(position, self.size, seed) for position in positions]
        if not crop or not (size := self.dataset.options.crop):
            return self.batch(indices)
        seeds = [(seed << 48) + position for position in positions]
        return self._strided(self.dataset.crops(indices, self._raw, seeds), len(indices), size)

    def _strided(self, batch: Batch, count: int, size: tuple[int, int] | None = None) -> Batch:
        stride, streams = self.dataset.options.stride, {}
        for name, signal in self.dataset.streams.items():
            steps = 1 if signal.role == "static" else self._raw.length
            shape = (count, steps, *(signal.resized(size) if size else signal).shape)
            given = tuple(batch.streams[name].shape)
            if given != shape:
                raise UserError(f"the data set's stream {name!r} should be {shape}, but is {given}")
            streams[name] = strided(batch.streams[name], signal, stride)
        lengths = None if batch.lengths is None else (batch.lengths - 1) // stride + 1
        return attrs.evolve(batch, streams=streams, lengths=lengths)


def strided(values: torch.Tensor, signal: Signal, stride: int) -> torch.Tensor:
    """Every `stride`th step. All actions from one such frame to the next lie side by side."""
    if signal.role != "action" or stride == 1:
        return values[:, ::stride]
    steps = -(-values.shape[1] // stride)
    rows = torch.arange(steps * stride).clamp(max=values.shape[1] - 1)
    return values[:, rows].unflatten(1, (steps, stride)).flatten(2, 3)


def move(batch: Batch, device: torch.device) -> Batch:
    """A batch on a device. Through pinned memory, the copy to a GPU does not stall the host."""

    def send(x: torch.Tensor) -> torch.Tensor:
        if device.type != "cuda":
            return x.to(device)
        return x.contiguous().pin_memory().to(device, non_blocking=True)

    return attrs.evolve(
        batch,
        streams={name: send(values) for name, values in batch.streams.items()},
        lengths=None if batch.lengths is None else send(batch.lengths),
    )
