"""Step, log, validate and save, until the budget is spent."""

import math
import time
from contextlib import ExitStack
from typing import Any

from vpcore.components import Dataset
from vpcore.devices import ProcessGroup
from vpcore.errors import UserError
from vpcore.progress import progress, say
from vpcore.runs import Run
from vpcore.runs.checkpoints import restore_checkpoint, save_checkpoint, save_last
from vpcore.runs.tensors import load_note, load_weights, save_tensors
from vpcore.scoring.results import number
from vpcore.training.guards import (
    LossWatch,
    caught_signals,
    check_room,
    check_weights,
    explained_failures,
)
from vpcore.training.schedules import settings_at, spent
from vpcore.training.step import Learner
from vpcore.training.validation import Validator


class Stopped(KeyboardInterrupt):
    """Training was asked to stop by a signal, and has saved a checkpoint."""

    def __init__(self, number: int) -> None:
        self.number = number


def train_run(run: Run, dataset: Dataset, group: ProcessGroup) -> None:
    """Train from the newest checkpoint, or from the start."""
    with ExitStack() as stack:
        stack.enter_context(explained_failures())
        if group.is_main_rank:
            stack.enter_context(run.locked())
        trainer = _Trainer(run, dataset, group)
        if group.is_main_rank and run.spec.train.tensorboard:
            trainer.board = stack.enter_context(_tensorboard(run, trainer.clock.step))
        trainer.train()
        group.gather(None)  # the leader has saved before anyone reads the weights


class _Trainer:
    def __init__(self, run: Run, dataset: Dataset, group: ProcessGroup) -> None:
        learner = Learner(run.spec, dataset, group)
        self.run, self.learner, self.group, self.options = run, learner, group, run.spec.train
        self.validator = Validator(run.spec, learner.graph, dataset, learner.hardware, group)
        self.board: Any = None
        self.watch, self.note = LossWatch(group), ""
        self.unbilled = 0.0
        """Time spent waiting for the device. It joins the next step, so only a step ends a run."""
        self.clock = restore_checkpoint(run, learner.graph, learner.optimiser)
        if self.clock.step == 0 and self.options.start_from:
            source = Run.open(self.options.start_from, run.spec.plugins)
            load_weights(learner.graph, source.weights(source.available("best")))
        best = run.weights("best")
        self.best = load_note(best)["val_loss"] if best.exists() else math.inf
        group.gather(None)  # everyone has read the folder before the leader writes to it
        if group.is_main_rank:
            run.log.rewind(self.clock.step)

    def train(self) -> None:
        options, clock, learner = self.options, self.clock, self.learner
        if spent(options, clock) >= 1:
            say(f"{self.run.path} is finished, at step {clock.step:,}.")
            if self.group.is_main_rank:
                save_last(self.run, learner.graph, clock)
            return
        check_room(self.run.summary["activations"], options, learner.hardware, self.group)
        start = f"Going on from step {clock.step:,}" if clock.step else "Training"
        processes = f", with {self.group.size} processes" * (self.group.size > 1)
        say(f"{start} on {learner.hardware}{processes}: {self.run.path}")
        with caught_signals() as caught, progress("Training", spent(options, clock)) as update:
            while spent(options, clock) < 1:
                stop = self.advance(caught)
                update(spent(options, clock), self.note)
                if stop:
                    say(f"Saved step {clock.step:,}. `vpcore train {self.run.quoted}` goes on.")
                    raise Stopped(stop)

    def advance(self, caught: list[int]) -> int:
        """One step, and whatever is due after it. Returns the signal to stop on, or 0."""
        options, clock, learner = self.options, self.clock, self.learner
        began, settings = time.perf_counter(), settings_at(options, clock)
        self.watch.add(clock.step + 1, learner.step(clock.step, settings))
        clock.step += 1
        # All processes go by the leader's clock, and stop if any one is told to.
        news = self.group.gather((time.perf_counter() - began, max(caught, default=0)))
        clock.seconds, self.unbilled = clock.seconds + self.unbilled + news[0][0], 0.0
        stop, finished = max(number for _, number in news), spent(options, clock) >= 1
        logs = finished or clock.step == 1 or clock.step % options.log_every == 0
        validates = finished or clock.step % options.validate_every == 0
        saves = finished or bool(stop) or clock.step % options.checkpoint_every == 0
        if not (logs or validates or saves):
            return stop
        began, values = time.perf_counter(), self.watch.latest()  # here a GPU catches up
        self.unbilled = self.group.gather(time.perf_counter() - began)[0]
        self.note = f"step {clock.step:,}  loss {values['loss']:.4g}"
        if logs:
            self.log(loss=values.pop("loss"), terms=values, lr=settings.lr)
        if validates or saves:
            check_weights(learner.graph, clock.step)
        if validates:
            self.validate()
        if saves and self.group.is_main_rank:
            save_checkpoint(self.run, learner.graph, learner.optimiser, clock)
        return stop

    def validate(self) -> None:
        loss, scores = self.validator()
        scored = "".join(f", {name} {number(value)}" for name, value in scores.items())
        say(f"step {self.clock.step:,}: validation loss {loss:.4g}{scored}")
        self.log(val_loss=loss if math.isfinite(loss) else None, scores=scores)
        if loss < self.best:
            self.best = loss
            if self.group.is_main_rank:
                note = {"step": self.clock.step, "val_loss": loss}
                save_tensors(self.run.weights("best"), self.learner.graph.state_dict(), note)

    def log(self, **values: Any) -> None:
        if not self.group.is_main_rank:
            return
        self.run.log.append(
            {"step": self.clock.step, **values, "seconds": round(self.clock.seconds, 3)}
        )
        if self.board:
            for group in ("terms", "scores"):
                values |= {f"{group}/{name}": x for name, x in values.pop(group, {}).items()}
            for name, value in values.items():
                self.board.add_scalar(name, math.nan if value is None else value, self.clock.step)


def _tensorboard(run: Run, step: int) -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise UserError("train.tensorboard needs TensorBoard: pip install tensorboard") from None
    return SummaryWriter(str(run.path / "tensorboard"), purge_step=step + 1)
