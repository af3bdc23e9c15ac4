"""`vpcore report`."""

from typing import Any

import click

import vpcore
from vpcore.cli.shared import plugin_option, set_option
from vpcore.progress import echo


@click.command("report")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="A .html file for the page; .md, .tex or .csv for the table alone. "
    "[default: report.html, in a lone run's folder]",
)
@click.option("--best", is_flag=True, help="Add the papers' best of N to a table.")
@set_option
@plugin_option
def command(runs: tuple[str, ...], **options: Any) -> None:
    """Write a page or a table about a run, several runs, or a sweep's folder."""
    echo(str(vpcore.report(*runs, **options)))
