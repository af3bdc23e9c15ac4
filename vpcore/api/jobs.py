"""The functions behind the commands, other than building and training."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from vpcore.api.arguments import (
    SpecLike,
    open_run,
    overridden_spec,
    read_spec,
    require_data,
)
from vpcore.api.model_card import model_card
from vpcore.api.plugin_objects import PluginList, load_plugins
from vpcore.data import open_dataset
from vpcore.devices import ProcessGroup
from vpcore.forecasting import Forecaster
from vpcore.graph import Graph, build_graph
from vpcore.runs import Run, RunLike, packs
from vpcore.runs.layout import REPORT
from vpcore.scoring import Result, score_forecasts, score_run
from vpcore.spec import Overrides
from vpcore.spec_writer import write_spec


def init(
    data: str | Path,
    output: str | Path = "spec.toml",
    *,
    preset: str | None = None,
    overrides: Overrides = (),
    plugins: PluginList = (),
) -> list[str]:
    """Write a spec for a user's files, and a picture of them. Returns what was found."""
    return write_spec(Path(data), Path(output), preset, overrides, load_plugins(plugins))


def evaluate(
    run: RunLike = None,
    *,
    data: Any = None,
    save: str | Path | None = None,
    per_clip: str | Path | None = None,
    overrides: Overrides = (),
    plugins: PluginList = (),
) -> Result:
    """Score the test split beside the baselines. The result is stored in the run too.

    The folder `save` gets all forecasts, and the CSV file `per_clip` each clip's scores.
    """
    opened = open_run(run, plugins)
    spec = overridden_spec(opened, overrides, data)
    require_data(opened, spec)
    with ProcessGroup.joined() as group:
        return score_run(opened, spec, "test", group, save=save, per_clip=per_clip)


def score(
    forecast: Any,
    truth: Any,
    metrics: str | Sequence[str] | None = None,
    *,
    context: Any = None,
    per_clip: str | Path | None = None,
    overrides: Overrides = (),
    plugins: PluginList = (),
) -> Result:
    """Score forecasts that another program has made, as `evaluate` scores a run's.

    Each is a path, an array or an xarray object. Arrays are `[clips, samples, steps, ...]` and
    `[clips, steps, ...]`, with the channels last. `context` has the frames before, for baselines.
    """
    found = load_plugins(plugins)
    return score_forecasts(forecast, truth, context, metrics or (), overrides, found, per_clip)


def load(run: RunLike = None, *, overrides: Overrides = (), plugins: PluginList = ()) -> Forecaster:
    """A run's model, ready to forecast."""
    opened = open_run(run, plugins)
    return Forecaster(opened, overridden_spec(opened, overrides))


def model(
    spec: SpecLike, *, data: Any = None, overrides: Overrides = (), plugins: PluginList = ()
) -> Graph:
    """A spec's model with fresh weights, for a training loop of your own. No run is written."""
    checked = read_spec(spec, overrides, load_plugins(plugins), data)
    # As for any module, `torch.manual_seed` decides the weights.
    seed = int(torch.randint(2**62, ()))
    graph = build_graph(checked, open_dataset(checked, {}).streams, seed=seed)
    graph.load_pretrained()
    return graph


def report(
    *runs: RunLike,
    output: str | Path | None = None,
    best: bool = False,
    overrides: Overrides = (),
    plugins: PluginList = (),
) -> Path:
    """Write one self-contained HTML page, or with `.md`, `.tex` or `.csv` the table of scores.

    A sweep's folder stands for its runs. By default the page goes into a lone run's folder, or
    else to `report.html`. `overrides` can give `data.path`, for the pictures of a run whose data is
    elsewhere. `best` adds the papers' best of N to a table.
    """
    from vpcore.reporting import write_report

    named = [open_run(run, plugins) for given in runs or [None] for run in _members(given)]
    opened = list({run.path.resolve(): run for run in named}.values())
    is_lone_folder = len(opened) == 1 and not opened[0].packed
    path = Path(output or (opened[0].path if is_lone_folder else Path()) / REPORT)
    write_report(opened, path, overrides=overrides, best=best)
    return path


def _members(run: RunLike) -> list[RunLike]:
    if run is None or Run.is_at(Path(run)) or not Path(run).is_dir():
        return [run]
    return [*sorted(filter(Run.is_at, Path(run).iterdir()))] or [run]


def export(
    run: RunLike,
    output: str | Path,
    *,
    horizon: int | None = None,
    overrides: Overrides = (),
    plugins: PluginList = (),
) -> dict[str, dict[str, list[int | str]]]:
    """Write the model as ONNX. Returns the shapes of its `"inputs"` and `"outputs"`, by name."""
    from vpcore.exporting import export_onnx

    return export_onnx(load(run, overrides=overrides, plugins=plugins), Path(output), horizon)


def pack(
    run: RunLike = None, output: str | Path | None = None, *, plugins: PluginList = ()
) -> Path:
    """Write a run as one zip file with a model card, without checkpoints or local paths.

    By default the file is `NAME.zip`. Whatever takes a run takes that file too.
    """
    opened = open_run(run, plugins)
    path = Path(output or f"{opened.path.resolve().name}.zip")
    packs.write_pack(opened, path, model_card(opened, path.name))
    return path
