"""The run folder: spec, log, checkpoints, weights and scores."""

from vpcore.runs.building import build_run
from vpcore.runs.folder import Run, RunLike

__all__ = ["Run", "RunLike", "build_run"]
