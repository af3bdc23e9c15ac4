"""Checkpoints: the weights, the optimiser's state and the clock.

Schedules, noise and the position in the data are functions of the clock, so that is everything.
"""

from collections import defaultdict
from pathlib import Path

import attrs
from torch import Tensor, nn
from torch.optim import Optimizer

from vpcore.errors import UserError
from vpcore.progress import say
from vpcore.runs.folder import Run
from vpcore.runs.tensors import load_note, load_tensors, save_tensors, set_weights

KEPT = 2
_OPTIMISER = "optimiser/"


@attrs.define
class Clock:
    """How far a run has come."""

    step: int = 0
    seconds: float = 0.0
    """Spent on training steps, without validation and saving."""


def _stored(run: Run) -> list[Path]:
    return sorted(run.path.glob("checkpoints/step-*.safetensors"), reverse=True)


def save_checkpoint(run: Run, model: nn.Module, optimiser: Optimizer, clock: Clock) -> None:
    """Save, and only then drop old checkpoints."""
    tensors = dict(model.state_dict())
    run.log.sync()
    for name, parameter in model.named_parameters():
        state = optimiser.state.get(parameter, {})
        tensors |= {f"{_OPTIMISER}{name}/{key}": value for key, value in state.items()}
    path = run.path / "checkpoints" / f"step-{clock.step:010}.safetensors"
    save_tensors(path, tensors, attrs.asdict(clock))
    save_last(run, model, clock)
    for old in [stored for stored in _stored(run) if stored <= path][KEPT:]:
        old.unlink()


def save_last(run: Run, model: nn.Module, clock: Clock) -> None:
    """Write the last weights."""
    save_tensors(run.weights("last"), model.state_dict(), {"step": clock.step})


def restore_checkpoint(run: Run, model: nn.Module, optimiser: Optimizer) -> Clock:
    """Load the newest whole checkpoint. With none stored, the clock is at 0."""
    stored = _stored(run)
    for path in stored:
        try:
            tensors, clock = load_tensors(path), Clock(**load_note(path))
        except UserError as error:
            say(f"{error}. Trying the checkpoint before it.")
            continue
        set_weights(model, tensors, path)
        _set_optimiser(model, optimiser, tensors)
        return clock
    if stored or run.weights("last").exists():
        raise UserError(
            f"{run.path} has no whole checkpoint to go on from. "
            f"Start a new run from its weights with --set train.start_from={run.quoted}"
        )
    return Clock()


def _set_optimiser(model: nn.Module, optimiser: Optimizer, tensors: dict[str, Tensor]) -> None:
    parameters = dict(model.named_parameters())
    ordered = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    index = {parameter: position for position, parameter in enumerate(ordered)}
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for label, value in tensors.items():
        if label.startswith(_OPTIMISER):
            _, name, key = label.split("/")
            parameter = parameters[name]
            if value.shape == parameter.shape:
                # The fused optimiser walks raw memory, so its state must lie as the weights do.
                value = parameter.detach().clone().copy_(value)
            state[index[parameter]][key] = value
    optimiser.load_state_dict({**optimiser.state_dict(), "state": dict(state)})
