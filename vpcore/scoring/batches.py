"""The clips of a split that are scored, and what each head should give for them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs
import torch
from torch import Tensor

from vpcore.components import Batch, Task
from vpcore.data import Clips, move
from vpcore.devices import Hardware
from vpcore.errors import UserError, some
from vpcore.graph import Graph, Noise, units
from vpcore.scoring.capacity import task_bytes
from vpcore.scoring.scorer import ClipInfo, Forecast, Truth, digest
from vpcore.spec import Spec


def clip_count(spec: Spec, clips: Clips) -> int:
    """How many clips of a split are scored."""
    limit = spec.train.validation_clips if clips.split == "val" else clips.size
    return min(clips.size, limit, spec.eval.clips or limit)


class Loaded(NamedTuple):
    """A batch on the device."""

    batch: Batch
    noise: Noise
    truth: Truth


@attrs.frozen
class Schedule:
    """Which steps of which heads are scored. Its times are in steps of `stride` frames."""

    graph: Graph
    horizon: int
    stride: int
    times: Mapping[str, Sequence[int]]

    @classmethod
    def of(cls, graph: Graph, horizon: int, stride: int, wanted: Sequence[int] = ()) -> "Schedule":
        """Only the steps that lie the `wanted` frames ahead, if there are any, and their heads."""
        times = {head: list(graph.topology.times(head, horizon)) for head in graph.results}
        offered = sorted({time * stride for own in times.values() for time in own})
        if absent := [time for time in wanted if time not in offered]:
            raise UserError(
                f"no head has a step {some(absent)} frames ahead. "
                f"Choose from {some(offered, 20)}, or raise eval.horizon."
            )
        if wanted:
            times = {head: [t for t in own if t * stride in wanted] for head, own in times.items()}
        return cls(graph, horizon, stride, {head: own for head, own in times.items() if own})

    @property
    def past(self) -> range:
        """The times of the context."""
        return range(1 - self.graph.topology.context, 1)

    def tasks(self) -> dict[str, Task]:
        """What each head forecasts, in the data's own frames."""
        graph = self.graph
        return {
            head: Task(
                signal=attrs.evolve(
                    graph.results[head], fps=graph.streams[graph.topology.heads[head]].fps
                ),
                context=tuple(time * self.stride for time in self.past),
                times=tuple(time * self.stride for time in times),
            )
            for head, times in self.times.items()
        }

    def forecast_bytes(self) -> int:
        """The size of one sample of one clip."""
        return sum(task_bytes(task) for task in self.tasks().values())

    def batches(
        self, clips: Clips, indices: range, size: int, seed: int, hardware: Hardware
    ) -> Iterator[Loaded]:
        """These clips, `size` at a time."""
        for start in range(0, len(indices), size):
            chosen = indices[start : start + size]
            read = clips.batch(chosen)
            batch, rows = move(read, hardware.device), self._rows(read)
            values = {head: self._expected(batch, head, own) for head, own in self.times.items()}
            truth = Truth(list(self._clips(read, chosen, rows)), values, rows)
            yield Loaded(batch, Noise.of(seed, 0, chosen).to(hardware.device), truth)

    def contexts(self, batch: Batch) -> dict[str, Tensor]:
        """What each head would have given for the context."""
        return {head: self._expected(batch, head, self.past) for head in self.times}

    def phases(self, batch: Batch, device: torch.device) -> Tensor | None:
        """Where each clip's last context frame lies in the data's cycle, in frames."""
        if not batch.phases:
            return None
        return (torch.tensor(batch.phases) - self.past[0] * self.stride).to(device)

    def chosen(self, forecast: Forecast) -> Forecast:
        """The steps of a forecast that are scored."""
        chosen = {}
        for head, times in self.times.items():
            every = self.graph.topology.times(head, self.horizon)
            steps = [every.index(time) for time in times]
            chosen[head] = forecast[head] if len(steps) == len(every) else forecast[head][:, steps]
        return chosen

    def _expected(self, batch: Batch, head: str, times: Sequence[int]) -> Tensor:
        return self.graph.expected(head, batch.streams[self.graph.topology.heads[head]], times)

    def _rows(self, batch: Batch) -> dict[str, list[int]]:
        """A head is scored on the clips that are long enough for all its steps."""
        lengths = [] if batch.lengths is None else batch.lengths.tolist()
        rows = {
            head: [row for row, length in enumerate(lengths) if length >= len(self.past) + own[-1]]
            for head, own in self.times.items()
        }
        return {head: own for head, own in rows.items() if len(own) < len(lengths)}

    def _clips(
        self, batch: Batch, indices: range, rows: Mapping[str, list[int]]
    ) -> Iterator[ClipInfo]:
        graph = self.graph
        digests: dict[str, dict[int, bytes]] = {}
        for head, times in self.times.items():
            # The data itself is hashed, so that no device's or model's rounding shows.
            stream = graph.topology.heads[head]
            values = graph.topology.at_times(batch.streams[stream], times)
            scale = units.full_scale(values, graph.streams[stream])
            counted = rows.get(head, range(len(indices)))
            digests[head] = {row: digest(values[row].float() / scale) for row in counted}
        for row, index in enumerate(indices):
            yield ClipInfo(
                index,
                batch.names[row] if batch.names else "",
                batch.blocks[row] if batch.blocks else "",
                tuple(batch.categories[row]) if batch.categories else (),
                {head: own[row] for head, own in digests.items() if row in own},
            )
