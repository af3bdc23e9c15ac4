"""Build a run, and train it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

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
from vpcore.api.plugin_objects import PluginList, load_plugins
from vpcore.devices import ProcessGroup
from vpcore.errors import UserError, some
from vpcore.progress import say
from vpcore.runs import Run, RunLike, build_run, packs
from vpcore.runs.building import check_same_data, revise
from vpcore.runs.layout import REPORT
from vpcore.runs.migration import FORMAT
from vpcore.scoring import score_run
from vpcore.scoring.evaluation import open_run_data
from vpcore.spec import Overrides
from vpcore.training import train_run
from vpcore.training.launch import launch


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
