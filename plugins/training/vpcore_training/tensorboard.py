"""The log, for TensorBoard."""

import math
from collections.abc import Mapping
from typing import Any

from vpcore import UserError
from vpcore.components import Callback, Training


class TensorBoard(Callback):
    """Also writes the log for TensorBoard, into the run's `tensorboard` folder."""

    def __init__(self, options: object, training: Training) -> None:
        super().__init__(options, training)
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError:
            raise UserError(
                "train.tensorboard needs TensorBoard: pip install tensorboard"
            ) from None
        self.writer = None
        if training.is_main_rank:
            folder = str(training.folder / "tensorboard")
            self.writer = SummaryWriter(folder, purge_step=training.step + 1)

    def on_log(self, row: Mapping[str, Any]) -> None:
        assert self.writer is not None
        scalars = {key: row[key] for key in ("loss", "lr", "val_loss") if key in row}
        for table in ("terms", "scores"):
            scalars |= {f"{table}/{name}": value for name, value in row.get(table, {}).items()}
        for name, value in scalars.items():
            self.writer.add_scalar(name, math.nan if value is None else value, row["step"])

    def close(self) -> None:
        if self.writer:
            self.writer.close()
