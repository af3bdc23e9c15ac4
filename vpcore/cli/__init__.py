"""The `vpcore` command. Each subcommand is one file, and a thin call of a public function."""

from typing import Any

import click

from vpcore.cli import (
    build,
    evaluate,
    export,
    init,
    new_plugin,
    pack,
    plugins,
    predict,
    presets,
    report,
    score,
    sweep,
    train,
)
from vpcore.errors import UserError, printable


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (UserError, PermissionError) as error:
            click.echo(printable(f"Error: {error}"), err=True)
            ctx.exit(2)
        except KeyboardInterrupt as interrupt:
            ctx.exit(128 + getattr(interrupt, "number", 2))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="vpcore")
def main() -> None:
    """Forecast video, gridded fields and motion. To see it work: vpcore train quickstart."""


for _module in (
    init,
    build,
    train,
    evaluate,
    score,
    predict,
    report,
    sweep,
    pack,
    export,
    plugins,
    presets,
    new_plugin,
):
    main.add_command(_module.command)
