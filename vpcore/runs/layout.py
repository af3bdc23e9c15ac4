"""What is where in a run folder."""

from pathlib import Path

SPEC = "spec.toml"
RECORD = "run.json"
LOCK = ".lock"
REPORT = "report.html"

ENTRIES = (
    *(SPEC, RECORD, LOCK, REPORT, "log.jsonl", "forecast.gif", "*.safetensors"),
    *("checkpoints", "scores", "tensorboard"),
)
"""Glob patterns of the files and folders that belong to a run. Any others in it are the user's."""


def is_run(path: Path) -> bool:
    """Whether a folder is a run."""
    return (path / RECORD).is_file()
