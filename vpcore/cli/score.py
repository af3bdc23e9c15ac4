"""`vpcore score`."""

from typing import Any

import click

import vpcore
from vpcore.cli import shared


@click.command("score")
@click.argument("forecast")
@click.argument("truth")
@click.option("--context", metavar="PATH", help="The frames before the forecast, for baselines.")
@click.option(
    "--metric",
    "--metrics",
    "metrics",
    multiple=True,
    metavar="NAME[,NAME]",
    help="[default: the usual ones that fit]",
)
@shared.set_option
@shared.json_option
@shared.csv_option
@shared.per_clip_option
@shared.plugin_option
def command(
    forecast: str, truth: str, metrics: tuple[str, ...], as_json: bool, as_csv: bool, **options: Any
) -> None:
    """Score forecasts that another program has made.

    FORECAST and TRUTH are arrays [clips, samples, steps, ...] and [clips, steps, ...] with the
    channels last, gridded files, or videos and folders of them.
    """
    from vpcore.devices.allocator import keep_freed_memory

    keep_freed_memory()
    if as_json and as_csv:
        raise click.UsageError("Choose --json or --csv.")
    names = [name.strip() for listed in metrics for name in listed.split(",") if name.strip()]
    result = vpcore.score(forecast, truth, names, **options)
    shared.print_result(result, as_json=as_json, as_csv=as_csv)
