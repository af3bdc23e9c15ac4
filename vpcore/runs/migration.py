"""Runs of earlier formats, brought to the present one in memory.

A run is rewritten only when it is trained on. Its spec is saved before its record, so a step can
meet a table that it has already changed, and must then leave it as it is.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vpcore.errors import UserError
from vpcore.runs.layout import RECORD, SPEC, check_links, is_run
from vpcore.spec.document import Table, read_toml

FORMAT = 2

Record = dict[str, Any]
"""What `run.json` holds."""
Step = Callable[[Table, Record], None]
"""Changes a run's spec and record in place."""


def _record_versions(table: Table, record: Record) -> None:
    record["versions"] = {"vpcore": record.pop("vpcore")}
    record["code"] = {}


def _keep_losses(table: Table, record: Record) -> None:
    """In format 1, metrics were losses in the data's units, and saw one sample."""
    for head in table.get("head", {}).values():
        head.setdefault("loss_units", "data")
        losses = head.get("loss", {})
        for name in [name for name in losses if table["metric"][name]["use"] == "crps"]:
            losses["mae"] = losses.get("mae", 0) + losses.pop(name)


def _unset_default_batch(table: Table, record: Record) -> None:
    """Scores do not depend on `eval.batch_size`, and unset it fills the device."""
    if table["eval"].get("batch_size") == 16:
        del table["eval"]["batch_size"]


STEPS: dict[int, list[Step]] = {1: [_record_versions, _keep_losses, _unset_default_batch]}
"""For each earlier format, the steps that lead to the next."""


def read_run(path: Path) -> tuple[Table, Record]:
    """A run's spec and record in the present format. `record["format"]` stays the stored one."""
    try:
        check_links(path)
        record = json.loads((path / RECORD).read_text(encoding="utf-8-sig"))
        if record["format"] > FORMAT:
            raise UserError(
                f"{path} has the run format {record['format']}, and this vpcore reads up to "
                f"{FORMAT}. Upgrade vpcore."
            )
        table = read_toml(path / SPEC)
        if "extends" in table:
            raise UserError(
                f"{path / SPEC} has `extends`, but a run's spec is complete and reads no other "
                "file. Remove that line."
            )
        for version in range(record["format"], FORMAT):
            for step in STEPS[version]:
                step(table, record)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(path, error) from None
    return table, record


def read_spec_file(path: Path) -> Table:
    """A spec file's table. That of a run keeps the meaning that it had in the run's format."""
    if path.name == SPEC and is_run(path.parent):
        return read_run(path.parent)[0]
    return read_toml(path)


def damaged(path: Path, error: Exception) -> UserError:
    """The message for a record that cannot be read."""
    return UserError(f"{path / RECORD} is damaged ({error!r}). Restore it.")
