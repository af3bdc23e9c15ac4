"""`vpcore train`."""

from typing import Any

import click

import vpcore
from vpcore.cli.shared import plugin_option, print_scores, run_option, set_option
from vpcore.progress import echo, is_main_process


@click.command("train")
@click.argument("source", metavar="[RUN|SPEC]", required=False)
@run_option
@set_option
@click.option("--devices", type=click.IntRange(1), default=1, help="GPUs, or processes on a CPU.")
@click.option("--quiet", is_flag=True, help="Print no scores at the end.")
@plugin_option
def command(source: str | None, quiet: bool, **options: Any) -> None:
    """Train a spec, or go on with a run (by default the one last built)."""
    from vpcore.devices.allocator import keep_freed_memory
    from vpcore.scoring import stored_results

    keep_freed_memory()
    run = vpcore.train(source, **options)
    if quiet or not is_main_process():
        return
    wanted = ("val", run.code_changes())
    results = stored_results(run)
    print_scores(
        next(r for r in results if (r["protocol"]["split"], r["protocol"]["code"]) == wanted)
    )
    echo(f"\nRun: {run.path}\nReport: {run.path / 'report.html'}")
    echo(f"Animation: {run.path / 'forecast.gif'}")
