"""`vpcore export`."""

from typing import Any

import click

import vpcore
from vpcore.cli.shared import plugin_option, set_option
from vpcore.progress import echo


@click.command("export")
@click.argument("run", required=False)
@click.option("-o", "--output", required=True, metavar="FILE", help="The .onnx file to write.")
@click.option("--horizon", type=int, help="Ticks to predict. [default: as trained]")
@set_option
@plugin_option
def command(run: str | None, output: str, **options: Any) -> None:
    """Write a model as ONNX, to run without vpcore or torch."""
    for side, shapes in vpcore.export(run, output, **options).items():
        for name, shape in shapes.items():
            echo(f"{side[:-1]} {name}: [{', '.join(map(str, shape))}]")
    echo(f"Wrote {output}")
