"""Train in several processes on this machine, through `torchrun`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from vpcore.devices import Hardware
from vpcore.errors import UserError
from vpcore.runs import Run
from vpcore.training.loop import Stopped

MAX_PROCESSES = 64


def launch(run: Run, devices: int) -> None:
    """Train a built run on this many GPUs, or in this many processes on a CPU."""
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    kind = Hardware.choose(run.spec.train.device, "float32").device.type
    limit = {"cuda": torch.cuda.device_count(), "cpu": MAX_PROCESSES}.get(kind, 1)
    if devices > min(limit, run.spec.train.batch_size):
        raise UserError(
            f"--devices {devices}: there can be {limit} on this {kind}, and no more than "
            f"train.batch_size ({run.spec.train.batch_size}). Use fewer."
        )
    arguments = [
        f"--nproc-per-node={devices}",
        *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
        *("-m", "--", "vpcore", "train", "--quiet", str(run.path.resolve())),
        *(f"--plugin={file}" for file in run.spec.plugins.files),
    ]
    threads = max(1, torch.get_num_threads() // devices)
    try:
        with _environment("OMP_NUM_THREADS", str(threads)):
            torchrun.run(torchrun.parse_args(arguments))
    except SignalException as error:
        raise Stopped(error.sigval) from None
    except ChildFailedError:
        raise UserError(
            f"a training process failed; see above. `vpcore train {run.quoted}` resumes the run."
        ) from None


@contextmanager
def _environment(name: str, value: str) -> Iterator[None]:
    """Set a variable for the processes that are started within."""
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
