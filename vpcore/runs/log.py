"""`log.jsonl`: one JSON object a line. Rows have a `loss`, or else a `val_loss`."""

import json
import os
from pathlib import Path
from typing import Any

import attrs

from vpcore.atomic import write_text, writing
from vpcore.errors import UserError


@attrs.frozen
class Log:
    """A run's log."""

    path: Path

    def rows(self) -> list[dict[str, Any]]:
        """Every whole row. A line that a crash cut short has no line end, and does not count."""
        if not self.path.exists():
            return []
        try:
            return [json.loads(line) for line in self.path.read_bytes().split(b"\n")[:-1]]
        except ValueError as error:
            raise UserError(f"{self.path} is damaged ({error}). Remove the broken line.") from None

    def append(self, row: dict[str, Any]) -> None:
        """Add a row."""
        with writing(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    def sync(self) -> None:
        """Make sure that the rows so far are on the disk."""
        with writing(self.path), self.path.open("a", encoding="utf-8") as file:
            os.fsync(file.fileno())

    def rewind(self, step: int) -> None:
        """Drop the rows after a step, which a resumed run writes again."""
        kept = (json.dumps(row) + "\n" for row in self.rows() if row["step"] <= step)
        write_text(self.path, "".join(kept))
