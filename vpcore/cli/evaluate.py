"""`vpcore eval`."""

import os
from typing import Any

import click

import vpcore
from vpcore.cli.shared import json_option, plugin_option, print_json, print_scores, set_option


@click.command("eval")
@click.argument("run", required=False)
@set_option
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@plugin_option
def command(run: str | None, as_json: bool, as_csv: bool, **options: Any) -> None:
    """Score the test split beside the trivial baselines."""
    from vpcore.scoring import results

    if as_json and as_csv:
        raise click.UsageError("Choose --json or --csv. The run's scores folder gets both.")
    result = vpcore.evaluate(run, **options)
    if os.environ.get("RANK", "0") != "0":
        return
    if as_csv:
        click.echo(results.as_csv(result), nl=False)
    else:
        (print_json if as_json else print_scores)(result)
