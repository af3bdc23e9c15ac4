"""What can end a run early: a signal, a loss that is not finite, and a lack of memory."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch
from torch import Tensor

from vpcore.devices import Hardware, ProcessGroup
from vpcore.errors import UserError
from vpcore.progress import say
from vpcore.runs import Run
from vpcore.runs.checkpoints import stored_checkpoints
from vpcore.spec import TrainOptions

SAVE_MEMORY = (
    "Use --set train.accumulate=N (the same batch in N passes), --set train.recompute=true "
    "(slower, with far fewer activations kept), or a lower train.batch_size"
)
BYTES_PER_VALUE = 5
"""With the backward pass's buffers, steps take 3.5 to 6 bytes for each value that the forward pass
holds at its peak. bfloat16 saves little, since norms, heads and losses stay in float32."""


class _Diverged(Exception):
    """A loss or a weight is not finite. `explained_failures` adds the advice."""


@contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM in the yielded list, so that the loop can save before it stops."""
    caught: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and signal.SIGINT in caught:
            raise KeyboardInterrupt
        caught.append(number)

    if threading.current_thread() is not threading.main_thread():
        yield caught
        return
    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class LossWatch:
    """Keeps each step's terms on the device, so that the host waits only when it needs them."""

    def __init__(self, group: ProcessGroup) -> None:
        self.group = group
        self.steps: dict[int, dict[str, Tensor]] = {}

    def add(self, step: int, terms: dict[str, Tensor]) -> None:
        """Record this process's part of a step."""
        self.steps[step] = terms

    def latest(self) -> dict[str, float]:
        """The last step's terms, if those of every step since the last call are finite."""
        steps, self.steps = self.steps, {}
        mine = torch.stack([torch.stack(list(terms.values())) for terms in steps.values()])
        whole = torch.stack(self.group.gather(mine.cpu())).sum(0)
        for (step, terms), values in zip(steps.items(), whole, strict=True):
            bad = [name for name, x in zip(terms, values, strict=True) if not x.isfinite()]
            if bad:
                names = ", ".join(bad[1:] or bad)  # the first is their sum
                raise _Diverged(f"at step {step}, the term {names} is not finite")
        return dict(zip(terms, whole[-1].tolist(), strict=True))


def check_weights(model: torch.nn.Module, step: int) -> None:
    """A finite loss can still have had a gradient that is not."""
    for name, values in model.state_dict().items():
        if not values.isfinite().all():
            raise _Diverged(f"at step {step}, the weights {name} are not finite")


def check_room(
    activations: int, options: TrainOptions, hardware: Hardware, group: ProcessGroup
) -> None:
    """A CPU has no error for a full memory: the system kills the process. So look first."""
    clips = options.batch_size / group.size / options.accumulate
    needed, free = activations * BYTES_PER_VALUE * clips, psutil.virtual_memory().available
    if hardware.device.type == "cpu" and not options.recompute and needed > free:
        raise UserError(
            f"a pass over {clips:g} clips needs about {needed / 2**30:,.1f} GiB, and "
            f"{free / 2**30:,.1f} are free. {SAVE_MEMORY}."
        )


@contextmanager
def explained_failures(run: Run) -> Iterator[None]:
    """Give advice for the errors of torch that the user can mend."""
    try:
        yield
    except _Diverged as error:
        kept = "The last good checkpoint is kept. " if stored_checkpoints(run) else ""
        raise UserError(
            f"{error}. {kept}Start a new run with a lower train.lr, with train.clip, "
            "or with train.precision=float32."
        ) from None
    except (MemoryError, RuntimeError, ValueError) as error:
        if "more than 1 value per channel" in str(error):
            raise UserError(
                "batch norm needs at least two clips in each pass of each process. "
                "Raise train.batch_size, or lower train.accumulate."
            ) from None
        if type(error).__name__ in ("BackendCompilerFailed", "InductorError"):
            raise UserError(f"{error}\nGo on with --set train.compile=false.") from None
        words = ("out of memory", "can't allocate memory")
        if not isinstance(error, MemoryError) and not any(word in str(error) for word in words):
            raise
        say(str(error))
        raise UserError(
            f"out of memory. {SAVE_MEMORY}; in validation, lower eval.batch_size."
        ) from None
