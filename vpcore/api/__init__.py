"""Everything that the commands do, as functions.

A spec is a file, a preset's name, or a dict. `overrides` is what `--set` is, as
`{"train.lr": 1e-3}` or `["train.lr=1e-3"]`. `data` is a path, an array, an xarray object or a torch
`Dataset` of clips. `plugins` are Python files, modules, component classes or plain `nn.Module`s. A
run is a `Run`, a folder, a packed file, or `None` for the one last built from the current folder. A
user's mistake raises `UserError`.
"""

from vpcore.api.jobs import evaluate, export, init, load, model, pack, report, score
from vpcore.api.sweeps import sweep
from vpcore.api.training import build, train

__all__ = [
    "build",
    "evaluate",
    "export",
    "init",
    "load",
    "model",
    "pack",
    "report",
    "score",
    "sweep",
    "train",
]
