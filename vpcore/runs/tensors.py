"""Tensors with a JSON note, as one safetensors file. Nothing in a run is a pickle."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from vpcore.atomic import replacing
from vpcore.errors import UserError, some

FROZEN = "frozen.safetensors"
"""The weights of frozen nodes, which a run's other files of weights then leave out."""


def save_tensors(path: Path, tensors: Mapping[str, Tensor], note: Mapping[str, Any]) -> None:
    """Write atomically."""
    # safetensors refuses channels-last tensors, and tensors that share memory.
    dense = {
        name: x.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, x in tensors.items()
    }
    with replacing(path) as draft:
        draft.write_bytes(safetensors.torch.save(dense, {"vpcore": json.dumps(note)}))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield file
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error})") from None


def load_note(path: Path) -> dict[str, Any]:
    """The note alone."""
    with _opened(path) as file:
        return dict(json.loads(file.metadata()["vpcore"]))


def load_tensors(path: Path) -> dict[str, Tensor]:
    """The tensors alone, as copies: Windows cannot delete a file that a tensor still maps."""
    with _opened(path) as file:
        return {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118


def stored_weights(path: Path) -> dict[str, Tensor]:
    """A run's best or last weights, with those of its frozen nodes."""
    frozen = path.with_name(FROZEN)
    return (load_tensors(frozen) if frozen.exists() else {}) | load_tensors(path)


def load_weights(model: nn.Module, path: Path) -> dict[str, Any]:
    """Fill a model from a file, and return the file's note."""
    set_weights(model, stored_weights(path), path)
    return load_note(path)


def present_name(model: nn.Module, name: str) -> str:
    """A stored weight's name, after any renaming of its node's submodules."""
    node, *path = name.split(".")
    renamed = getattr(getattr(model, node, None), "renamed", {})
    return ".".join([node, *(renamed.get(part, part) for part in path)])


def misfits(model: nn.Module, tensors: Mapping[str, Tensor]) -> list[str]:
    """The entries of a model's `state_dict` that these tensors lack, or have in another shape."""
    own = model.state_dict()
    return [name for name in own if name not in tensors or tensors[name].shape != own[name].shape]


def set_weights(model: nn.Module, tensors: Mapping[str, Tensor], path: Path) -> None:
    """Fill a model with tensors that came from `path`. The file may have more nodes than it."""
    tensors = {present_name(model, name): x for name, x in tensors.items()}
    if wrong := misfits(model, tensors):
        raise UserError(
            f"the weights in {path} do not fit this model, at {some(wrong, 3)}. Keep the keys that "
            "shape the model as they were, and the size unless the model is convolutional; to "
            "score further ahead, set eval.horizon."
        )
    model.load_state_dict(tensors, strict=False)
