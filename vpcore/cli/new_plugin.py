"""`vpcore new-plugin`."""

import click

from vpcore.discovery import SCAFFOLDED_KINDS
from vpcore.progress import echo


@click.command("new-plugin")
@click.argument("name")
@click.option("--kind", type=click.Choice(SCAFFOLDED_KINDS), default="predictor", show_default=True)
def command(name: str, kind: str) -> None:
    """Write a working plugin project, in ./vpcore-plugin-NAME."""
    from vpcore.scaffold import new_plugin

    folder = new_plugin(name, kind)
    echo(f"Wrote {folder}. Next:\n  pip install -e './{folder}[test]'")
    echo(f"  pytest {folder}\n  vpcore train {name}-demo")
