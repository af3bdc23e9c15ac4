"""The one training loop."""

from vpcore.training.loop import Stopped, train_run

__all__ = ["Stopped", "train_run"]
