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
    """The tensors alone."""
    with _opened(path) as file:
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def load_weights(model: nn.Module, path: Path) -> dict[str, Any]:
    """Fill a model from a file, and return the file's note."""
    set_weights(model, load_tensors(path), path)
    return load_note(path)


def set_weights(model: nn.Module, tensors: Mapping[str, Tensor], path: Path) -> None:
    """Fill a model with tensors that came from `path`. The file may have more nodes than it."""
    own = model.state_dict()
    if odd := [
        name for name, x in own.items() if name not in tensors or tensors[name].shape != x.shape
    ]:
        raise UserError(
            f"the weights in {path} do not fit this model, at {some(odd, 3)}. Keep the keys that "
            "shape the model as they were; to score further ahead, set eval.horizon."
        )
    model.load_state_dict({name: tensors[name] for name in own})
