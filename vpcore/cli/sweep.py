"""`vpcore sweep`."""

import shlex
from typing import Any

import click

import vpcore
from vpcore.cli.shared import plugin_option, set_option
from vpcore.progress import echo, say


@click.command("sweep")
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True)
@click.option("--vary", multiple=True, metavar="'KEY=[A, B]'", help="A key, and its values.")
@click.option("--seeds", type=int, default=1, show_default=True, help="Runs of each combination.")
@click.option("-o", "--output", required=True, metavar="FOLDER", help="Gets a subfolder a run.")
@click.option("--jobs", type=int, help="Runs at a time. [default: one for each GPU]")
@set_option
@plugin_option
def command(specs: tuple[str, ...], output: str, **options: Any) -> None:
    """Train and test a run for each spec, combination of values and seed, or go on with that."""
    from vpcore.devices.allocator import keep_freed_memory
    from vpcore.reporting import markdown_table

    keep_freed_memory()
    runs = vpcore.sweep(specs, output, **options)
    echo(markdown_table(runs), end="")
    say(f"For the page: vpcore report {shlex.quote(output)}")
