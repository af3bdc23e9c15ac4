"""Step, log, validate and save, until the budget is spent."""

import math
import time
from contextlib import ExitStack
from typing import Any

from torch import Tensor

from vpcore.components import Callback, Dataset, Training
from vpcore.devices import ProcessGroup
from vpcore.graph.sizes import resize_graph
from vpcore.progress import progress, say
from vpcore.runs import Run
from vpcore.runs.checkpoints import Progress, newest_checkpoint, save_checkpoint
from vpcore.runs.tensors import FROZEN, load_weights, save_tensors
from vpcore.scoring.tables import number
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
from vpcore.training.warm_start import load_first_weights


class Stopped(KeyboardInterrupt):
    """Training was asked to stop by a signal, and has saved a checkpoint."""

    def __init__(self, number: int) -> None:
        self.number = number


def train_run(run: Run, dataset: Dataset, group: ProcessGroup) -> None:
    """Train from the newest checkpoint, or from the start."""
    with ExitStack() as stack:
        stack.enter_context(explained_failures(run))
        if group.is_main_rank:
            stack.enter_context(run.locked())
        learner = Learner(run.spec, dataset, group)
        stack.enter_context(learner.hardware.selected())
        stack.callback(learner.close)
        _Trainer(run, learner, dataset, stack).train()
        group.gather(None)  # the main rank has saved before anyone reads the weights


class _Trainer:
    def __init__(self, run: Run, learner: Learner, dataset: Dataset, stack: ExitStack) -> None:
        self.run, self.learner, self.options = run, learner, run.spec.train
        self.group = group = learner.group
        self.watch, self.status = LossWatch(group), ""
        self.pending_seconds = 0.0
        """Time spent waiting for the device. It joins the next step, so only a step ends a run."""
        self.best = math.inf
        graph, checkpoint = learner.graph, newest_checkpoint(run)
        self.progress = checkpoint.progress if checkpoint else Progress()
        if checkpoint:
            checkpoint.restore(graph, learner.optimiser)
        else:
            load_first_weights(run, graph)
        # Validation has a model of its own, for whole frames and for averaged weights.
        whole = resize_graph(graph, run.spec, dataset.streams)
        self.validator = Validator(run.spec, whole, dataset, learner.hardware, group)
        group.gather(None)  # everyone has read the folder before the main rank writes to it
        weights, frozen = graph.split_state()
        if group.is_main_rank:
            run.log.rewind(self.progress.step)
            if graph.frozen and not checkpoint:
                save_tensors(run.path / FROZEN, frozen, {})
        training = Training(
            model=graph,
            weights=weights,
            streams=graph.streams,
            context=graph.topology.context,
            folder=run.path,
            step=self.progress.step,
            is_main_rank=group.is_main_rank,
        )
        self.callbacks: dict[str, Callback] = {}
        for name, choice in run.spec.callbacks.items():
            self.callbacks[name] = callback = choice.cls(choice.options, training)
            stack.callback(callback.close)
            learner.callbacks.append(callback)
            if checkpoint and (state := checkpoint.callback_state(name)):
                callback.load_state_dict(state)

    def train(self) -> None:
        options, done, learner = self.options, self.progress, self.learner
        if spent(options, done) >= 1:
            say(f"{self.run.path} is finished, at step {done.step:,}.")
            self.save_weights("last")
            return
        check_room(self.run.summary["activations"], options, learner.hardware, self.group)
        start = f"Going on from step {done.step:,}" if done.step else "Training"
        processes = f", with {self.group.size} processes" if self.group.size > 1 else ""
        say(f"{start} on {learner.hardware}{processes}: {self.run.path}")
        best = self.run.weights("best")
        if best.exists():
            # The validation clips, the precision or a plugin's code may have changed since.
            load_weights(self.validator.graph, best)
            self.best = _or_infinite(self.validator().loss)
        with caught_signals() as caught, progress("Training", spent(options, done)) as update:
            while spent(options, done) < 1:
                stop = self.advance(caught)
                update(spent(options, done), self.status)
                if stop:
                    say(f"Saved step {done.step:,}. `vpcore train {self.run.quoted}` goes on.")
                    raise Stopped(stop)

    def advance(self, caught: list[int]) -> int:
        """One step, and whatever is due after it. Returns the signal to stop on, or 0."""
        options, done, learner = self.options, self.progress, self.learner
        began, settings = time.perf_counter(), settings_at(options, done)
        self.watch.add(done.step + 1, learner.step(done.step, settings))
        done.step += 1
        for callback in self.callbacks.values():
            callback.on_step(done.step)
        seconds = 0.0 if learner.compiled_last_step else time.perf_counter() - began
        # All processes go by the main rank's time, and stop if any one is told to.
        times, signals = zip(*self.group.gather((seconds, max(caught, default=0))), strict=True)
        done.seconds += self.pending_seconds + times[0]
        self.pending_seconds = 0.0
        stop, finished = max(signals), spent(options, done) >= 1
        logs = finished or done.step == 1 or done.step % options.log_every == 0
        validates = finished or done.step % options.validate_every == 0
        saves = finished or bool(stop) or done.step % options.checkpoint_every == 0
        if not (logs or validates or saves):
            return stop
        began, values = time.perf_counter(), self.watch.latest()  # here a GPU catches up
        self.pending_seconds = self.group.gather(time.perf_counter() - began)[0]
        self.status = f"step {done.step:,}  loss {values['loss']:.4g}"
        if logs:
            self.log(loss=values.pop("loss"), terms=values, lr=settings.lr)
        if validates or saves:
            check_weights(learner.graph, done.step)
        if validates:
            self.validate()
        if saves and self.group.is_main_rank:
            save_checkpoint(self.run, learner.graph, learner.optimiser, self.callbacks, done)
            self.save_weights("last")
        return stop

    def weights(self) -> dict[str, Tensor]:
        """The weights to validate and to forecast with, without the frozen ones."""
        weights = self.learner.graph.split_state()[0]
        for callback in self.callbacks.values():
            weights.update(callback.weights())
        return weights

    def save_weights(self, which: str, **note: float) -> None:
        if self.group.is_main_rank:
            note = {"step": self.progress.step, **note}
            save_tensors(self.run.weights(which), self.weights(), note)

    def validate(self) -> None:
        self.validator.graph.load_state_dict(self.weights(), strict=False)
        loss, scores = self.validator()
        scored = "".join(f", {name} {number(value)}" for name, value in scores.items())
        say(f"step {self.progress.step:,}: validation loss {loss:.4g}{scored}")
        self.log(val_loss=loss if math.isfinite(loss) else None, scores=scores)
        if loss < self.best:
            self.best = loss
            self.save_weights("best", val_loss=loss)

    def log(self, **values: Any) -> None:
        if self.group.is_main_rank:
            row = {"step": self.progress.step, **values, "seconds": round(self.progress.seconds, 3)}
            self.run.log.append(row)
            for callback in self.callbacks.values():
                callback.on_log(row)


def _or_infinite(loss: float) -> float:
    return loss if math.isfinite(loss) else math.inf
