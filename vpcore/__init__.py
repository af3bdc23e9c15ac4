"""Forecast video, gridded fields and motion. Importing this package imports no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vpcore.errors import UserError
from vpcore.hookspecs import hookimpl

if TYPE_CHECKING:
    from vpcore.api import (
        build,
        evaluate,
        export,
        init,
        load,
        model,
        pack,
        report,
        score,
        sweep,
        train,
    )

__all__ = [
    "UserError",
    "build",
    "evaluate",
    "export",
    "hookimpl",
    "init",
    "load",
    "model",
    "pack",
    "report",
    "score",
    "sweep",
    "train",
]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("vpcore.api"), name)
    raise AttributeError(f"module 'vpcore' has no attribute {name!r}")
