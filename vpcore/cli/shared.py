"""Options and output that several commands have."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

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
run_option = click.option("--run", metavar="DIR", help="The run folder. [default: runs/NAME]")


def print_json(value: Any) -> None:
    """Print valid JSON."""
    click.echo(json.dumps(value, indent=1, allow_nan=False))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], numbers_from: int = 99
) -> None:
    """Print a table. Into a file or a pipe, no cell is folded."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        table.add_column(
            title, justify="right" if index >= numbers_from else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*row)
    width = None if sys.stdout.isatty() else 1000
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def print_scores(result: Mapping[str, Any]) -> None:
    """Print a result for people."""
    from vpcore.scoring.results import as_table

    protocol = result["protocol"]
    split = "validation" if protocol["split"] == "val" else "test"
    weights = f", {protocol['weights']} weights (step {protocol['step']:,})" * bool(
        protocol["weights"]
    )
    click.echo(f"{result['clips']:,} {split} clips{weights}; ± is the 95% interval over clips.\n")
    print_table(*as_table(dict(result)), numbers_from=2)
    for line in (*result["notes"], *result["findings"]):
        click.echo(f"! {line}")
