"""Checkpoints: the weights, the states of the optimiser and the callbacks, and the progress.

Schedules, noise and the position in the data are functions of the progress, so that is everything.
"""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
from torch import Tensor
from torch.optim import Optimizer

from vpcore.components import Callback
from vpcore.errors import UserError
from vpcore.graph import Graph
from vpcore.progress import say
from vpcore.runs.folder import Run
from vpcore.runs.tensors import (
    FROZEN,
    load_note,
    load_tensors,
    present_name,
    save_tensors,
    set_weights,
)

KEPT = 2
_OPTIMISER, _CALLBACK = "optimiser/", "callback/"
_NUMBERS = (bool, int, float)


@attrs.define
class Progress:
    """How far a run has come."""

    step: int = 0
    seconds: float = 0.0
    """Spent on training steps, without validation, saving and compiling."""


@attrs.frozen
class Checkpoint:
    """A checkpoint that has been read into memory without error."""

    path: Path
    tensors: dict[str, Tensor]
    note: dict[str, Any]

    @property
    def progress(self) -> Progress:
        """When it was saved."""
        return Progress(self.note["step"], self.note["seconds"])

    def restore(self, graph: Graph, optimiser: Optimizer) -> None:
        """Fill a model and its optimiser."""
        frozen = load_tensors(self.path.parents[1] / FROZEN) if graph.frozen else {}
        set_weights(graph, frozen | self.tensors, self.path)
        parameters = dict(graph.named_parameters())
        ordered = [parameter for group in optimiser.param_groups for parameter in group["params"]]
        index = {parameter: position for position, parameter in enumerate(ordered)}
        state: dict[int, dict[str, Any]] = defaultdict(dict)
        for label, value in (self._under(_OPTIMISER) | self.note.get("numbers", {})).items():
            name, key = label.split("/")
            parameter = parameters.get(present_name(graph, name))
            if parameter is None:
                continue  # its node has folded it into other weights
            if isinstance(value, Tensor) and value.shape == parameter.shape:
                # A fused optimiser ignores strides, so its state needs the weights' memory format.
                value = parameter.detach().to(value.dtype, copy=True).copy_(value)
            state[index[parameter]][key] = value
        optimiser.load_state_dict({**optimiser.state_dict(), "state": dict(state)})
        for group, stored in zip(optimiser.param_groups, self.note.get("groups", ()), strict=False):
            group.update(stored)

    def callback_state(self, name: str) -> dict[str, Tensor]:
        """What a callback's `state_dict` gave."""
        return self._under(f"{_CALLBACK}{name}/")

    def _under(self, prefix: str) -> dict[str, Tensor]:
        return {k.removeprefix(prefix): x for k, x in self.tensors.items() if k.startswith(prefix)}


def stored_checkpoints(run: Run) -> list[Path]:
    """The newest first."""
    return sorted(run.path.glob("checkpoints/step-*.safetensors"), reverse=True)


def save_checkpoint(
    run: Run,
    graph: Graph,
    optimiser: Optimizer,
    callbacks: Mapping[str, Callback],
    progress: Progress,
) -> None:
    """Save, and only then drop old checkpoints."""
    tensors, numbers = graph.split_state()[0], {}
    run.log.sync()
    for name, parameter in graph.named_parameters():
        for key, value in optimiser.state.get(parameter, {}).items():
            if isinstance(value, Tensor):
                tensors[f"{_OPTIMISER}{name}/{key}"] = value
            elif value is None or isinstance(value, _NUMBERS):
                numbers[f"{name}/{key}"] = value
            else:
                raise UserError(
                    f"the optimiser's state {key!r} is a {type(value).__name__}, and a checkpoint "
                    "holds tensors and numbers. This is a fault of its plugin."
                )
    for name, callback in callbacks.items():
        tensors |= {f"{_CALLBACK}{name}/{key}": x for key, x in callback.state_dict().items()}
    # Some optimisers keep a running estimate in their groups.
    groups = [
        {key: value for key, value in group.items() if isinstance(value, _NUMBERS)}
        for group in optimiser.param_groups
    ]
    path = run.path / "checkpoints" / f"step-{progress.step:010}.safetensors"
    save_tensors(path, tensors, attrs.asdict(progress) | {"numbers": numbers, "groups": groups})
    for old in [stored for stored in stored_checkpoints(run) if stored <= path][KEPT:]:
        old.unlink()


def newest_checkpoint(run: Run) -> Checkpoint | None:
    """The newest whole one, or none if training has not saved anything yet."""
    stored = stored_checkpoints(run)
    for path in stored:
        try:
            return Checkpoint(path, load_tensors(path), load_note(path))
        except UserError as error:
            say(f"{error}. Trying the checkpoint before it.")
    if stored or run.weights("last").exists():
        raise UserError(
            f"{run.path} has no whole checkpoint to go on from. "
            f"Start a new run from its weights with --set train.start_from={run.quoted}"
        )
    return None
