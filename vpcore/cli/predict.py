"""`vpcore predict`."""

from pathlib import Path
from typing import Any

import click

import vpcore
from vpcore.cli.shared import plugin_option, set_option
from vpcore.errors import UserError, at
from vpcore.progress import echo, say


@click.command("predict")
@click.argument("run")
@click.argument("clip", type=Path)
@click.option(
    "-o",
    "--output",
    type=Path,
    required=True,
    help="A .mp4, .gif, .npz, .nc or .bvh, or a folder.",
)
@click.option("--horizon", type=int, help="Ticks to predict. [default: as trained]")
@click.option("--samples", type=int, default=1, show_default=True, help="Futures to draw.")
@click.option("--seed", type=int, default=0, show_default=True, help="Decides the futures.")
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="NAME=FILE",
    help="Actions, or a known or static input, that the clip does not hold.",
)
@click.option("--with-context", is_flag=True, help="In a video, play the context first.")
@click.option(
    "--option",
    "format_options",
    multiple=True,
    metavar="KEY=VALUE",
    help="An option of the format. `vpcore plugins NAME` lists a writer's.",
)
@set_option
@plugin_option
def command(
    run: str,
    clip: Path,
    output: Path,
    horizon: int | None,
    samples: int,
    seed: int,
    inputs: tuple[str, ...],
    with_context: bool,
    format_options: tuple[str, ...],
    **options: Any,
) -> None:
    """Forecast from the end of a video, image folder, array, NetCDF or BVH file."""
    from vpcore.devices.allocator import keep_freed_memory
    from vpcore.forecasting.writers import choose_writer
    from vpcore.runs import outputs
    from vpcore.spec.document import assignments

    keep_freed_memory()
    files = _input_files(inputs)
    with at("--option"):
        keys = dict(assignments(format_options))
    if with_context:
        keys["context"] = True
    model = vpcore.load(run, **options)
    writer = choose_writer(output, keys, model.spec.plugins)
    outputs.check_output(output, "forecast", [clip, *files.values()])
    data = model.spec.data.options.path
    if data and data.is_file():
        outputs.check_output(output, "forecast", [data])
    forecast = model.predict(clip, horizon, samples, seed, inputs=files)
    if samples > 1 and not model.model.stochastic:
        say(f"This model is deterministic, so its {samples:,} samples are all the same.")
    with outputs.output(output, "forecast") as draft:
        writer.write(forecast, draft)
    echo(f"{forecast.describe()}\nWrote {output}")


def _input_files(assignments: tuple[str, ...]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for assignment in assignments:
        name, _, file = assignment.partition("=")
        if not name or not file:
            raise UserError(f"--input {assignment!r}: write NAME=FILE, such as actions=plan.npy")
        if name in files:
            raise UserError(f"--input {name} is given twice. Remove one.")
        files[name] = Path(file).expanduser()
        if not files[name].exists():
            raise UserError(f"--input {name}: {file} does not exist. Check the path.")
    return files
