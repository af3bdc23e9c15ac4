"""What is where in a run folder."""

from fnmatch import fnmatch
from pathlib import Path

from vpcore.errors import UserError

SPEC = "spec.toml"
RECORD = "run.json"
LOCK = ".lock"
LEASE = ".lease"
REPORT = "report.html"

ENTRIES = (
    *(SPEC, RECORD, LOCK, LEASE, REPORT, "log.jsonl", "forecast.gif", "*.safetensors"),
    *("checkpoints", "scores", "baselines", "tensorboard"),
)
"""Glob patterns of the files and folders that belong to a run. Any others in it are the user's."""


def is_run(path: Path) -> bool:
    """Whether a folder is a run."""
    return (path / RECORD).is_file()


def is_entry(path: Path) -> bool:
    """Whether a file or folder has a name that, in a run, is the run's."""
    return any(fnmatch(path.name.lower(), pattern) for pattern in ENTRIES)


def check_links(path: Path) -> None:
    """Refuse a run through whose links vpcore would read or write other files.

    Weights can be links, as tools for large files make them: they are replaced and never written
    through, and only tensors are read from them.
    """
    for entry in filter(is_entry, path.iterdir()):
        _check_link(entry)
        for inner in entry.rglob("*"):
            _check_link(inner)


def _check_link(path: Path) -> None:
    if path.is_symlink() and path.suffix != ".safetensors":
        raise UserError(
            f"{path} is a link to {path.readlink()}, and vpcore follows no link in a run folder. "
            "Delete the link, or put a copy in its place."
        )
