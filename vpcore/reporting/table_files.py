"""Comparisons as Markdown, LaTeX and CSV. Users' text stays text in each."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Sequence

from vpcore.errors import printable
from vpcore.reporting.scoreboard import Cell
from vpcore.reporting.tables import MAX_NAME_WIDTH, SCORE_WIDTH, Column, Comparison
from vpcore.scoring.tables import csv_cell

LATEX_WIDTH = 90
"""Characters. Scores that do not fit go on in another `tabular`."""
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*-`'"},  # they would join with their neighbours
    **{sign: f"${sign}$" for sign in "<>|"},
    "\\": r"$\backslash$",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "≈": r"$\approx$",
    "†": r"$\dagger$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "°": r"$^\circ$",
    "²": "$^2$",
    "³": "$^3$",
    "·": r"$\cdot$",
    "\N{MICRO SIGN}": r"$\mu$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{EN DASH}": "--",
    "ß": r"{\ss}",
    "ø": r"{\o}",
    "æ": r"{\ae}",
    "ł": r"{\l}",
}
# By Unicode combining mark, the LaTeX accent command.
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def _title(column: Column) -> str:
    units = f" ({column.measure.units})" if column.measure.units else ""
    return f"{column.title}{units} {column.arrow}".rstrip()


def _grid(
    table: Comparison,
    columns: Sequence[Column],
    escape: Callable[[str], str],
    bold: str,
    italic: str,
) -> list[list[str]]:
    """The header and the rows as escaped text. `bold` and `italic` are format strings."""

    def score(cell: Cell) -> str:
        text = cell.text
        if cell.is_best:
            text = bold.format(text)
        elif cell.is_best_run:
            text = italic.format(text)
        interval = f" {escape('±')} {cell.interval}" if cell.interval else ""
        return text + interval + (f" {escape(cell.signs)}" if cell.signs else "")

    grid = [[*map(escape, [*table.name_titles, *map(_title, columns)])]]
    for index, names in enumerate(_padded_names(table)):
        grid.append([*map(escape, names), *(score(column.cells[index]) for column in columns)])
    return grid


def _padded_names(table: Comparison) -> list[list[str]]:
    width = len(table.name_titles)
    return [[*names, *("" for _ in range(width - len(names)))] for names in table.names]


def _markdown_text(text: str) -> str:
    # An underscore inside a word starts no emphasis, and keys are easier to read with it bare.
    special = r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])"
    text = re.sub(special, r"\\\g<0>", printable(text).replace("\n", " "))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def as_markdown(tables: Sequence[Comparison], notices: Sequence[str]) -> str:
    """A pipe table for each comparison, with its notes below it."""
    blocks = []
    for table in tables:
        header, *rows = _grid(table, table.columns, _markdown_text, "**{}**", "*{}*")
        rule = [*("---" for _ in table.name_titles), *("---:" for _ in table.columns)]
        blocks.append("\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *rows)))
        blocks.append(_markdown_text(" ".join(table.notes())))
    return "\n\n".join([*blocks, *map(_markdown_text, notices)]) + "\n"


def _latex_text(text: str) -> str:
    """As ASCII that needs no package. A character that LaTeX lacks becomes its code point."""

    def escaped(character: str) -> str:
        if character in _LATEX or character.isascii():
            return _LATEX.get(character, character)
        letter, *marks = list(unicodedata.normalize("NFD", character))
        if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
            return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
        return f"(U+{ord(character):04X})"

    text = unicodedata.normalize("NFC", printable(text).replace("\n", " "))
    # A hyphen inside a word joins with nothing, so it needs no braces.
    return re.sub(r"(?<=\w)\{-\}(?=\w)", "-", "".join(map(escaped, text)))


def as_latex(tables: Sequence[Comparison], notices: Sequence[str]) -> str:
    r"""A `table` for each comparison, to `\input` into a document. It needs no package."""
    lines: list[str] = []
    for table in tables:
        lines += [r"\begin{table}[htbp]", r"\centering", r"\footnotesize", r"\tabcolsep=3pt"]
        for columns in table.chunks(LATEX_WIDTH):
            lines += _tabular(table, columns)
        caption = _latex_text(" ".join([*table.notes(), *notices]))
        lines += [rf"\caption{{{caption}}}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def _tabular(table: Comparison, columns: Sequence[Column]) -> list[str]:
    header, *rows = _grid(table, columns, _latex_text, r"\textbf{{{}}}", r"\textit{{{}}}")
    alignment = ""
    for index, names in enumerate(zip(*_padded_names(table), strict=True)):
        is_long = max(map(len, names)) > MAX_NAME_WIDTH
        alignment += "p{11em}" if is_long else "l"
        if is_long:
            for row in rows:
                row[index] = r"\raggedright " + re.sub(r"\S{30,}", _breakable, row[index])
    for index, column in enumerate(columns, len(table.name_titles)):
        if len(column.title) > SCORE_WIDTH:
            stacked = re.sub(r"(?<=,) ", r"\\\\", header[index])
            header[index] = rf"\shortstack[r]{{{stacked}}}"
    lines = [rf"\begin{{tabular}}{{{alignment}{'r' * len(columns)}}}", r"\hline"]
    models = len(table.contest.variants)
    for part in filter(None, ([header], rows[:models], rows[models:])):
        lines += [*(" & ".join(row) + r" \\" for row in part), r"\hline"]
    return [*lines, r"\end{tabular}", r"\par\medskip"]


def _breakable(word: re.Match[str]) -> str:
    return re.sub(r"\\_|,", r"\g<0>\\allowbreak{}", word[0])


def as_csv(tables: Sequence[Comparison], notices: Sequence[str]) -> str:
    """One row for each variant and baseline, with each score's value, interval and standing."""
    names: list[dict[str, str]] = []
    scores: list[dict[str, float | str | None]] = []
    for table in tables:
        for index in range(len(table.rows)):
            own = dict(zip(table.name_titles, table.names[index], strict=False))
            if len(tables) > 1:
                own["scored on"] = table.contest.description
            names.append(own)
            scores.append({})
            for column in table.columns:
                cell, units = column.cells[index], column.measure.units
                scores[-1] |= {
                    f"{column.title} ({units})" if units else column.title: cell.value,
                    f"{column.title} ci95": cell.ci95,
                    f"{column.title} standing": _standing(cell),
                }
    header = list(dict.fromkeys(itertools.chain(*names, *scores)))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(csv_cell, header))
    for own, values in zip(names, scores, strict=True):
        writer.writerow(_csv_name(own[key]) if key in own else values.get(key) for key in header)
    return text.getvalue()


def _csv_name(text: str) -> str:
    """A key's negative value is a number, and no formula."""
    return text if re.fullmatch(r"-[\d.]+(e[-+]?\d+)?", text) else csv_cell(text)


def _standing(cell: Cell) -> str:
    if cell.is_best:
        return "best"
    standings = {
        "within noise of best": cell.within_noise,
        "worse": cell.within_noise is False,
        "best run": cell.is_best_run,
        "within noise of best run": cell.ties_best_run,
    }
    return "; ".join(standing for standing, holds in standings.items() if holds)


WRITERS = {".md": as_markdown, ".tex": as_latex, ".csv": as_csv}
"""By suffix. Each takes the comparisons, and sentences on what they leave out."""
