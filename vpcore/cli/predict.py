"""`vpcore predict`."""

from pathlib import Path
from typing import Any

import click

import vpcore
from vpcore.cli.shared import plugin_option, set_option


@click.command("predict")
@click.argument("run")
@click.argument("clip", type=Path)
@click.option("-o", "--output", type=Path, required=True, help="A .mp4, .gif or .npz, or a folder.")
@click.option("--horizon", type=int, help="Ticks to predict. [default: as trained]")
@click.option("--samples", type=int, default=1, show_default=True, help="Futures to draw.")
@click.option("--seed", type=int, default=0, show_default=True, help="Decides the futures.")
@set_option
@plugin_option
def command(
    run: str, clip: Path, output: Path, horizon: int | None, samples: int, seed: int, **options: Any
) -> None:
    """Forecast from the end of a video, image folder, BVH file or array."""
    from vpcore.forecasting.forecast import check_output

    if check_output(output).resolve() == clip.resolve():
        raise vpcore.UserError(f"the forecast would overwrite {clip}. Choose another -o.")
    forecast = vpcore.load(run, **options).predict(clip, horizon, samples, seed)
    forecast.save(output)
    for head, times in forecast.times.items():
        click.echo(f"{head}: {forecast[head].shape}, {times[0]} to {times[-1]} frames ahead")
    click.echo(f"Wrote {output}")
