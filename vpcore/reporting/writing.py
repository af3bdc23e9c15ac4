"""Write a page or a table, by the suffix of the path."""

from collections.abc import Sequence
from pathlib import Path

from vpcore.errors import UserError, some
from vpcore.progress import say
from vpcore.reporting.animation import Animation
from vpcore.reporting.page import render_page
from vpcore.reporting.protocols import differences
from vpcore.reporting.scoreboard import contests
from vpcore.reporting.table_files import WRITERS
from vpcore.reporting.tables import Comparison
from vpcore.reporting.variants import Variant, group_runs, split_notice
from vpcore.runs import Run
from vpcore.runs.outputs import check_output, output
from vpcore.spec import Overrides
from vpcore.spec.document import assignments

PAGE_SUFFIXES = (".html", ".htm")


def write_report(
    runs: Sequence[Run],
    path: Path,
    *,
    overrides: Overrides = (),
    animate: bool = False,
    best: bool = False,
) -> None:
    """Write the page of some runs, or their table alone; with `animate`, a lone run's GIF too.

    `overrides` can only say where the data of the page's pictures is. `best` adds the best of N
    to a table.
    """
    suffix = path.suffix.lower()
    if suffix not in (*PAGE_SUFFIXES, *WRITERS) or path.is_dir():
        raise UserError(
            f"cannot write a report as {path}. Name a .html file for the page, or a .md, .tex or "
            ".csv file for the table alone."
        )
    kind = "table" if suffix in WRITERS else "report"
    pairs = dict(assignments(overrides))
    if unused := [key for key in pairs if key != "data.path" or kind == "table"]:
        raise UserError(
            f"--set {unused[0]}: a report shows stored scores, and takes only data.path, for the "
            "pictures of a page. `vpcore eval` takes other keys."
        )
    if best and kind != "table":
        raise UserError("--best adds columns to a table. Give -o a .md, .tex or .csv file.")
    check_output(path, kind)
    variants, animation = group_runs(runs), Animation()
    if suffix in WRITERS:
        text = _table(variants, suffix, best=best)
    else:
        text = render_page(variants, pairs, animation if animate else None)
    with output(path, kind) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")
    if animation.frames:
        animation.save(runs[0].path / "forecast.gif")


def markdown_table(runs: Sequence[Run]) -> str:
    """The table of some runs that have scores, with its notes."""
    return _table(group_runs(runs), ".md")


def _table(variants: Sequence[Variant], suffix: str, *, best: bool = False) -> str:
    unscored = [member for variant in variants if not variant.results for member in variant.members]
    found = contests(variants)
    if not found:
        run = unscored[0].run
        raise UserError(f"{run.path} has no scores for a table. Run `vpcore eval {run.quoted}`.")
    notices = split_notice(variants)
    if unscored:
        names = some([member.name for member in unscored], 10)
        notices.append(f"Left out, for having no scores yet: {names}.")
    if len(found) > 1:
        parts = differences({x.variants[0].label: x.results[0] for x in found})
        notices.append(
            f"The runs were scored by different protocols ({'. '.join(parts)}), "
            "so only those on the same clips are compared."
        )
    for notice in notices:
        say(notice)
    return WRITERS[suffix]([Comparison.of(contest, best=best) for contest in found], notices)
