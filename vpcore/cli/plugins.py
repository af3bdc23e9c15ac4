"""`vpcore plugins`."""

import click

from vpcore import catalogue
from vpcore.cli.shared import json_option, plugin_option, print_json, print_table
from vpcore.discovery import Plugins
from vpcore.progress import echo


@click.command("plugins")
@click.argument("name", required=False)
@json_option
@plugin_option
def command(name: str | None, as_json: bool, plugins: tuple[str, ...]) -> None:
    """List the installed components, or show the options of one."""
    found = Plugins(plugins)
    if name:
        described = catalogue.describe(found, name)
        if as_json:
            print_json(described)
            return
        for item in described:
            echo(f"{item['kind']} {item['name']} ({item['distribution']})\n\n{item['about']}\n")
            columns = ["option", "type", "default", "about"]
            if item["options"]:
                print_table(
                    columns, ([option[key] for key in columns] for option in item["options"])
                )
            echo()
    elif as_json:
        print_json({"components": catalogue.components(found), "broken": found.broken})
    else:
        for item in catalogue.components(found):
            echo(f"{item['kind']:<10} {item['name']:<22} {item['distribution']}")
        for plugin, error in found.broken.items():
            echo(f"{'broken':<10} {plugin:<22} {error}")
