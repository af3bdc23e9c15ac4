"""`vpcore init`."""

from typing import Any

import click

import vpcore
from vpcore.cli.shared import plugin_option, set_option
from vpcore.progress import echo


@click.command("init")
@click.argument("data")
@click.option("--preset", metavar="NAME", help="The model to start from. [default: by the data]")
@set_option
@click.option("-o", "--output", default="spec.toml", show_default=True, help="The spec to write.")
@plugin_option
def command(data: str, output: str, **options: Any) -> None:
    """Write a spec that trains on your DATA: videos, images, arrays, NetCDF, Zarr or BVH."""
    echo("\n".join(vpcore.init(data, output, **options)))
