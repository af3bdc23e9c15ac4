"""`vpcore eval`."""

from typing import Any

import click

import vpcore
from vpcore.cli import shared


@click.command("eval")
@click.argument("run", required=False)
@shared.set_option
@click.option("--samples", type=int, metavar="N", help="Futures for each clip: eval.samples.")
@shared.json_option
@shared.csv_option
@click.option("--save", metavar="FOLDER", help="Save all forecasts, with their truth and context.")
@shared.per_clip_option
@shared.plugin_option
def command(
    run: str | None,
    overrides: tuple[str, ...],
    samples: int | None,
    as_json: bool,
    as_csv: bool,
    **options: Any,
) -> None:
    """Score the test split beside the baselines."""
    from vpcore.devices.allocator import keep_freed_memory

    keep_freed_memory()
    if as_json and as_csv:
        raise click.UsageError("Choose --json or --csv. The run's scores folder gets both.")
    if samples is not None:
        overrides = (*overrides, f"eval.samples={samples}")
    result = vpcore.evaluate(run, overrides=overrides, **options)
    shared.print_result(result, as_json=as_json, as_csv=as_csv)
