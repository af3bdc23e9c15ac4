"""`vpcore report`."""

from typing import Any

import click

import vpcore
from vpcore.cli.shared import plugin_option


@click.command("report")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@click.option(
    "-o", "--output", metavar="FILE", help="[default: report.html, in a lone run's folder]"
)
@plugin_option
def command(runs: tuple[str, ...], **options: Any) -> None:
    """Write one HTML page about a run, or one that compares several."""
    click.echo(vpcore.report(*runs, **options))
