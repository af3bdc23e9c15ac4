"""`vpcore presets`."""

import click

from vpcore import catalogue
from vpcore.cli.shared import json_option, plugin_option, print_json
from vpcore.discovery import Plugins
from vpcore.progress import echo


@click.command("presets")
@click.argument("name", required=False)
@click.option(
    "--parts", is_flag=True, help="List the parts that specs can extend, such as data/NAME."
)
@json_option
@plugin_option
def command(name: str | None, parts: bool, as_json: bool, plugins: tuple[str, ...]) -> None:
    """List the bundled specs, or print one."""
    found = Plugins(plugins)
    if name:
        echo(found.find("preset", name).target.read_text(encoding="utf-8-sig"), end="")
    elif as_json:
        print_json(catalogue.presets(found, parts=parts))
    else:
        for item in catalogue.presets(found, parts=parts):
            echo(f"{item['name']:<30} {item['about']}")
