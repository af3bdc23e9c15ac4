"""`vpcore pack`."""

from typing import Any

import click

import vpcore
from vpcore.cli.shared import plugin_option
from vpcore.progress import echo


@click.command("pack")
@click.argument("run", required=False)
@click.option("-o", "--output", metavar="FILE", help="The zip file to write. [default: NAME.zip]")
@plugin_option
def command(run: str | None, output: str | None, **options: Any) -> None:
    """Write a run as one file to share, with a model card and without local paths."""
    echo(f"Wrote {vpcore.pack(run, output, **options)}")
