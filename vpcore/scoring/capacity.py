"""How much is forecast and scored at once, and the device's settings while that goes on."""

import math
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import attrs
import torch
from torch.overrides import TorchFunctionMode

from vpcore.components import Task
from vpcore.devices import Hardware
from vpcore.errors import UserError

CPU_ROWS = 16
CPU_BYTES = 2**27
"""For the forecasts that are computed at once, and again for the samples that are held."""
GPU_ROWS = 4096
GPU_SHARE = 0.2
"""Of the memory: for the model, for the samples that are held, and for the metrics, each."""
METRIC_COPIES = 200
"""A perceptual metric's maps are up to about this many times the size of its input."""


@attrs.frozen(kw_only=True)
class Capacity:
    """Batch sizes and a memory budget for scoring. None of them changes a score."""

    clips: int = CPU_ROWS
    """In a batch."""
    rows: int = CPU_ROWS
    """Forecasts, of any clips and samples, that the model computes at once."""
    samples: int = 1
    """Of each clip of a batch, that a metric scores at once."""
    held_bytes: int = CPU_BYTES
    """Samples beyond this wait on the disk for the metrics that need them all."""


def task_bytes(task: Task) -> int:
    """The size of one sample of one clip."""
    wide = task.signal.needs_float64 or task.signal.kind == "labels"
    return len(task.times) * math.prod(task.signal.shape) * (8 if wide else 4)


def cpu_capacity(batch_size: int | None, forecast_bytes: int, samples: int) -> Capacity:
    """For one forecast of one clip that has `forecast_bytes`, with `samples` of it held."""
    rows = batch_size or _clamp(CPU_BYTES / forecast_bytes, CPU_ROWS)
    return Capacity(clips=_clamp(CPU_BYTES / (forecast_bytes * samples), rows), rows=rows)


def gpu_capacity(
    device: torch.device, forecast_bytes: int, samples: int, clips: int, row_bytes: int
) -> Capacity:
    """Fill the device. `row_bytes` is the model's peak for one forecast; `clips` are to be done."""
    total = torch.cuda.get_device_properties(device).total_memory
    budget = GPU_SHARE * (total - torch.cuda.memory_allocated(device))
    rows = _clamp(budget / row_bytes, GPU_ROWS)
    scored = _clamp(budget / (METRIC_COPIES * forecast_bytes), GPU_ROWS)
    clips = _clamp(budget / (forecast_bytes * samples), min(rows, scored, clips))
    return Capacity(clips=clips, rows=rows, samples=scored // clips, held_bytes=int(budget))


def _clamp(count: float, limit: int) -> int:
    """`count` rounded down, and kept from 1 to `limit`."""
    return max(1, min(int(count), limit))


class PeakMemory(TorchFunctionMode):
    """The most bytes that the tensors made inside it have had at once. Views count too.

    The device's own statistics would have to be reset, for the whole process.
    """

    def __init__(self) -> None:
        super().__init__()
        self.alive: set[int] = set()
        self.bytes = self.peak = 0

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        for x in result if isinstance(result, tuple | list) else [result]:
            if isinstance(x, torch.Tensor) and id(x) not in self.alive:
                size = x.numel() * x.element_size()
                self.alive.add(id(x))
                self.bytes += size
                weakref.finalize(x, self._forget, id(x), size)
        self.peak = max(self.peak, self.bytes)
        return result

    def _forget(self, identity: int, size: int) -> None:
        self.alive.discard(identity)
        self.bytes -= size


@contextmanager
def scoring_on(hardware: Hardware) -> Iterator[None]:
    """Select the device. A caller's choice of TF32 for matrix products is put back afterwards."""
    matmul = torch.backends.cuda.matmul
    tf32 = hardware.device.type == "cuda" and matmul.fp32_precision == "tf32"
    if tf32:
        matmul.allow_tf32 = False
    try:
        with hardware.selected(tune=False):  # a full card sees each shape only a few times
            yield
    except torch.OutOfMemoryError:
        raise UserError(
            f"scoring ran out of memory on {hardware.device}. Lower eval.batch_size, as in "
            "--set eval.batch_size=4."
        ) from None
    finally:
        if tf32:
            matmul.allow_tf32 = True
