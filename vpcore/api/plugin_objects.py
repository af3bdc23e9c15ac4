"""Python objects as plugins: modules with hooks, component classes, and plain `nn.Module`s."""

import copy
import inspect
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from vpcore import components
from vpcore.components import Component, DirectPredictor, Site
from vpcore.discovery import Plugins, code_hash
from vpcore.errors import UserError
from vpcore.forecasting import Writer

PluginLike = str | os.PathLike[str] | ModuleType | type | nn.Module
PluginList = Sequence[PluginLike]

_KINDS: dict[type, str] = {
    components.Encoder: "encoder",
    components.Predictor: "predictor",
    components.Loss: "loss",
    components.Stage: "head",
    components.Latent: "latent",
    components.Prior: "latent",
    components.Optimizer: "optimizer",
    components.Callback: "callback",
    components.Dataset: "dataset",
    components.Metric: "metric",
    components.Baseline: "baseline",
    Writer: "writer",
}


def load_plugins(given: PluginList) -> Plugins:
    """What is installed, and what the user has given."""
    items = given if isinstance(given, list | tuple) else [given]
    plugins = Plugins(os.fspath(x) for x in items if isinstance(x, str | os.PathLike))
    for item in items:
        if not isinstance(item, str | os.PathLike):
            add_object(plugins, item)
    return plugins


def add_object(plugins: Plugins, item: Any) -> str:
    """Add an object, unless it is there already. Returns the name that a spec can `use`."""
    owner = item if isinstance(item, type | ModuleType) else type(item)
    name = owner.__name__
    if name in plugins.objects:
        if plugins.objects[name] is not item:
            raise UserError(f"two different objects are named {name}. Give each its own class.")
        return name
    plugins.objects[name] = item
    version = _version(_sources(owner))
    if isinstance(item, type) and issubclass(item, Component):
        plugins.add_component(_kind(item), name, item, version)
    elif isinstance(owner, type) and issubclass(owner, nn.Module):
        plugins.add_component("predictor", name, _predictor(item), _version(_structure(item)))
    elif not any(attribute.startswith("vpcore_") for attribute in dir(item)):
        raise UserError(
            f"{name} is no plugin. Give a file, a component's class, an nn.Module, or a module or "
            "class with hooks such as vpcore_predictors."
        )
    else:
        plugins.add_hooks(name, item() if isinstance(item, type) else item, version)
    return name


def _kind(cls: type) -> str:
    for base, kind in _KINDS.items():
        if issubclass(cls, base):
            return kind
    bases = ", ".join(base.__name__ for base in _KINDS)
    raise UserError(f"{cls.__name__} must be a subclass of one of: {bases}")


def _version(texts: Iterable[str]) -> str:
    return code_hash(text.encode(errors="backslashreplace") for text in texts)


def _structure(module: nn.Module | type[nn.Module]) -> Iterator[str]:
    """What tells two modules of one class apart, other than their weights: layers and settings."""
    if isinstance(module, type):
        try:
            inspect.signature(module).bind()
        except TypeError:
            name = module.__name__
            raise UserError(f"{name} takes arguments. Give an instance: {name}(...)") from None
        with torch.random.fork_rng(devices=[]):
            module = module()
    for name, layer in module.named_modules():
        cls = type(layer)
        yield f"{name}: {cls.__name__}"
        yield str({key: tuple(x.shape) for key, x in layer.named_parameters(recurse=False)})
        if cls.__module__.startswith("torch."):
            yield re.sub(r" at 0x\w+", "", layer.extra_repr())
            continue
        yield from _sources(cls)
        for key, value in sorted(vars(layer).items()):
            if isinstance(value, int | float | str) and key != "training" and key[0] != "_":
                yield f"{key} = {value!r}"


def _sources(owner: type | ModuleType) -> Iterator[str]:
    """A notebook keeps the source of functions but not of classes, so go by a class's methods."""
    parts = [owner] if isinstance(owner, ModuleType) else vars(owner).values()
    yield owner.__name__
    for part in parts:
        if inspect.ismodule(part) or inspect.isfunction(part):
            with suppress(OSError, TypeError):
                yield inspect.getsource(part)


class ModulePredictor(DirectPredictor):
    """A plain module from `[batch, context, ...]` to `[batch, horizon, ...]`."""

    prototype: nn.Module | type[nn.Module]

    def __init__(self, options: Any, site: Site) -> None:
        super().__init__()
        self.output, self.block = site.input, site.horizon
        self.module = self._make()

    def _make(self) -> nn.Module:
        prototype = type(self).prototype
        if isinstance(prototype, nn.Module):
            # The default device is "meta" while a spec is being checked.
            return copy.deepcopy(prototype).to(torch.get_default_device())
        return prototype()

    def forecast(self, context: Tensor, steps: int) -> Tensor:
        future = self.module(context)
        wanted = (len(context), self.block, *context.shape[2:])
        found = tuple(future.shape) if isinstance(future, Tensor) else type(future).__name__
        if found != wanted:
            raise UserError(
                f"{type(self.module).__name__} turns a context of {tuple(context.shape)} into "
                f"{found}, not {wanted}. Return [batch, data.horizon, ...]."
            )
        return future[:, :steps]


def _predictor(prototype: nn.Module | type[nn.Module]) -> type[ModulePredictor]:
    return type("ModulePredictor", (ModulePredictor,), {"prototype": prototype})
