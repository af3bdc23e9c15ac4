"""Whether a training step is replayed as a CUDA graph, and what its optimiser then needs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from vpcore.devices import Hardware, ProcessGroup
from vpcore.spec import Spec


def replays(spec: Spec, hardware: Hardware, group: ProcessGroup) -> bool:
    """See `train.cuda_graph`."""
    options = spec.train
    if hardware.device.type != "cuda" or group.size > 1 or options.recompute:
        return False
    if options.cuda_graph is not None:
        return options.cuda_graph
    return options.accumulate == 1 and all(
        spec.plugins.find(kind, name).replayable for kind, name in _parts_of_a_step(spec)
    )


def _parts_of_a_step(spec: Spec) -> Iterator[tuple[str, str]]:
    yield "optimizer", spec.optimizer.use
    # A callback runs at every step, but a replay would miss what it changes in the model.
    yield from (("callback", choice.use) for choice in spec.callbacks.values())
    for node in spec.nodes.values():
        yield node.kind, node.choice.use
        yield from (("metric", spec.metrics[x].use) for x in getattr(node.wiring, "loss", ()))


@contextmanager
def capturable(optimiser: torch.optim.Optimizer) -> Iterator[None]:
    """Let a step be recorded. The flag must not stay: a CPU refuses a checkpoint that has it."""
    recording = torch.cuda.is_current_stream_capturing()
    for group in optimiser.param_groups:
        group["capturable"] = recording
    try:
        yield
    finally:
        for group in optimiser.param_groups:
            group["capturable"] = False
