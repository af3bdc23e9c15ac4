"""The functions behind the commands that work on one run."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import torch

from vpcore.api.arguments import (
    SpecLike,
    name_objects,
    named_overrides,
    open_run,
    overridden_spec,
    read_spec,
    require_data,
    spec_name,
    warn_of_changed_code,
)
from vpcore.api.model_card import model_card
from vpcore.api.plugin_objects import PluginList, load_plugins
from vpcore.data import open_dataset
from vpcore.devices import ProcessGroup
from vpcore.errors import UserError, some
from vpcore.forecasting import Forecaster
from vpcore.graph import Graph, build_graph
from vpcore.progress import say
from vpcore.runs import Run, RunLike, build_run, packs
from vpcore.runs.building import check_same_data, revise
from vpcore.runs.layout import REPORT
from vpcore.runs.migration import FORMAT
from vpcore.scoring import Result, score_forecasts, score_run
from vpcore.scoring.evaluation import open_run_data
from vpcore.spec import Overrides
from vpcore.spec_writer import write_spec
from vpcore.training import train_run
from vpcore.training.launch import launch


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


def build(
    spec: SpecLike,
    run: str | Path | None = None,
    *,
    data: Any = None,
    overrides: Overrides = (),
    plugins: PluginList = (),
) -> Run:
    """Check a spec against its data, and write its run folder.

    Without `run`, the folder is `runs/NAME`, or `runs/NAME-2` if another spec has that.
    """
    return _build(spec, run, data, overrides, plugins, extend=False)


def _build(
    source: SpecLike,
    run: str | Path | None,
    data: Any,
    overrides: Overrides,
    plugins: PluginList,
    *,
    extend: bool,
) -> Run:
    spec = read_spec(source, overrides, load_plugins(plugins), data)
    built = build_run(spec, spec_name(source), None if run is None else Path(run), extend=extend)
    warn_of_changed_code(built)
    built.remember()
    return built


def train(
    source: RunLike | SpecLike = None,
    run: str | Path | None = None,
    *,
    data: Any = None,
    overrides: Overrides = (),
    devices: int = 1,
    plugins: PluginList = (),
) -> Run:
    """Train a run, from its newest checkpoint if it has one, or build a spec and train that.

    It ends with validation scores, `report.html` and `forecast.gif` in the run's folder.
    """
    from vpcore.reporting import write_report

    with ProcessGroup.joined() as group:
        ready = _ready(source, run, data, overrides, plugins) if group.is_main_rank else None
        path = group.gather(ready.path if ready else Path())[0]
        ready = ready or _join(path, source, overrides, plugins)
        if devices > 1 and group.size == 1:
            _launch(ready, devices)
            return Run.open(ready)
        dataset = open_run_data(ready, ready.spec)
        if ready.summary["parameters"]:
            step = ready.step
            train_run(ready, dataset, group)
            if ready.step != step:
                ready = _with_present_code(ready, save=group.is_main_rank)
        else:
            say("This model has no parameters, so there is nothing to train.")
        score_run(ready, ready.spec, "val", group, dataset)
    if group.is_main_rank:
        write_report([ready], ready.path / REPORT, animate=True)
    return ready


def _ready(
    source: RunLike | SpecLike,
    run: str | Path | None,
    data: Any,
    overrides: Overrides,
    plugins: PluginList,
) -> Run:
    """The run to train, stored in the present format."""
    if source is None and run is None and data is not None:
        source = {}
    if source is not None and not _names_a_run(source, plugins):
        ready = _build(source, run, data, overrides, plugins, extend=True)
    elif source is not None and run is not None:
        raise UserError(f"--run goes with a spec, but {source} is a run. Leave one of them out.")
    else:
        assert not isinstance(source, Mapping)
        ready = _resumed(open_run(source or run, plugins), data, overrides)
    if not ready.started:
        return _with_present_code(ready, save=True)
    if ready.format < FORMAT:
        with ready.locked():
            ready.save()
    return attrs.evolve(ready, format=FORMAT)


def _resumed(run: Run, data: Any, overrides: Overrides) -> Run:
    if run.packed:
        raise UserError(
            "a packed run has no checkpoint to go on from. Start a new run from its weights: "
            f"vpcore train {run.quoted}/spec.toml --set train.start_from={run.quoted} "
            "--set data.path=..."
        )
    spec = overridden_spec(run, overrides, data)
    require_data(run, spec)
    if overrides or data is not None:
        return revise(run, spec)
    if run.started:
        check_same_data(run, spec)
    return run


def _with_present_code(run: Run, *, save: bool) -> Run:
    present = attrs.evolve(run.with_present_code(), format=FORMAT)
    if save and (present.versions, present.code, FORMAT) != (run.versions, run.code, run.format):
        with present.locked():
            present.save()
    return present


def _join(path: Path, source: RunLike | SpecLike, overrides: Overrides, plugins: PluginList) -> Run:
    """Open the run that the main process has built, with the same Python objects as it has."""
    found = (
        source.spec.plugins if isinstance(source, Run) and not plugins else load_plugins(plugins)
    )
    if isinstance(source, Mapping):
        name_objects(source, found)
    named_overrides(overrides, found)
    return Run.open(path, found)


def _launch(run: Run, devices: int) -> None:
    if objects := run.spec.plugins.objects:
        raise UserError(
            f"devices={devices}: other processes cannot be given {some(objects)}. "
            "Put it in a plugin file, or start your script with torchrun."
        )
    launch(run, devices)


def _names_a_run(source: RunLike | SpecLike, plugins: PluginList) -> bool:
    if isinstance(source, Run) or not isinstance(source, str | os.PathLike):
        return isinstance(source, Run)
    path = Path(source)
    if Run.is_at(path) or packs.is_pack(path):
        return True
    presets = {entry.name for entry in load_plugins(plugins).entries("preset")}
    return path.is_dir() and str(source) not in presets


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
    overrides: Overrides = (),
    plugins: PluginList = (),
) -> Path:
    """Write one self-contained HTML page, or with `.md`, `.tex` or `.csv` the table of scores.

    A sweep's folder stands for its runs. By default the page goes into a lone run's folder, or
    else to `report.html`. `overrides` can give `data.path`, for the pictures of a run whose data is
    elsewhere.
    """
    from vpcore.reporting import write_report

    named = [open_run(run, plugins) for given in runs or [None] for run in _members(given)]
    opened = list({run.path.resolve(): run for run in named}.values())
    is_lone_folder = len(opened) == 1 and not opened[0].packed
    path = Path(output or (opened[0].path if is_lone_folder else Path()) / REPORT)
    write_report(opened, path, overrides=overrides)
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
