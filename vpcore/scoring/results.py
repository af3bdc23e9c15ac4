"""A result: a dict that JSON can hold, with each clip's scores beside it."""

import html
import json
from functools import cached_property
from pathlib import Path
from typing import Any

from vpcore.errors import UserError, printable
from vpcore.scoring.tables import as_table, headline

FORMAT = 2


def read_json(path: Path) -> dict[str, Any]:
    """A file of scores."""
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Delete it and score again.") from None


class Result(dict[str, Any]):
    """What `vpcore eval --json` prints. In a notebook it shows itself as a table."""

    per_clip_file: Path | None = None

    @cached_property
    def per_clip(self) -> dict[str, Any] | None:
        """The `clips`, and their `scores` by source, head, metric and statistic, if they are kept.

        Each has the clips' `values`, and as `shifts` how far the score moves without each block.
        """
        if self.per_clip_file is None or not self.per_clip_file.is_file():
            return None
        return read_json(self.per_clip_file)

    def _repr_html_(self) -> str:
        def tag(name: str, text: str) -> str:
            return f"<{name}>{html.escape(printable(text))}</{name}>"

        header, rows = as_table(self)
        lines = [[tag("th", x) for x in header], *([tag("td", x) for x in row] for row in rows)]
        table = "".join(f"<tr>{''.join(line)}</tr>" for line in lines)
        remarks = "".join(tag("li", line) for line in (*self["notes"], *self["findings"]))
        return (
            f"<p>{tag('b', self['summary'])}</p>{tag('p', headline(self))}"
            f"<table>{table}</table><ul>{remarks}</ul>"
        )
