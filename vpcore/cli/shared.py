"""Options and output that several commands have."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from vpcore.errors import printable
from vpcore.progress import echo, is_main_process

set_option = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a key of the spec."
)
plugin_option = click.option(
    "--plugin",
    "plugins",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Load a Python file as a plugin.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
per_clip_option = click.option("--per-clip", metavar="FILE", help="Save each clip's scores as CSV.")
run_option = click.option("--run", metavar="DIR", help="The run folder. [default: runs/NAME]")


def print_json(value: Any) -> None:
    """Print valid JSON."""
    click.echo(json.dumps(value, indent=1, allow_nan=False))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], numbers_from: int | None = None
) -> None:
    """Print a table, whose columns from `numbers_from` on are set to the right.

    Into a file or a pipe, no cell is folded.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        is_number = numbers_from is not None and index >= numbers_from
        table.add_column(
            printable(title), justify="right" if is_number else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(printable, row))
    width = None if sys.stdout.isatty() else 1000
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def print_scores(result: Mapping[str, Any]) -> None:
    """Print a result for people."""
    from vpcore.scoring.tables import as_table, headline

    echo(f"{result['summary']}\n{headline(result)}\n")
    print_table(*as_table(result), numbers_from=2)
    for line in (*result["notes"], *result["findings"]):
        echo(f"! {line}")


def print_result(result: Mapping[str, Any], *, as_json: bool, as_csv: bool) -> None:
    """Print a result in the form that was asked for, from the main process alone."""
    from vpcore.scoring import tables

    if not is_main_process():
        return
    if as_csv:
        echo(tables.as_csv(result), end="")
    else:
        (print_json if as_json else print_scores)(result)
