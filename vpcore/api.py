"""Everything that the commands do, as functions.

`overrides` is what `--set` is, as `{"train.lr": 1e-3}` or `["train.lr=1e-3"]`. `plugins` are Python
files to load as plugins. A run is a `Run`, a folder, or `None` for the one last built from the
current folder. A user's mistake raises `UserError`.
"""

from collections.abc import Sequence
from pathlib import Path

from vpcore.data import open_dataset
from vpcore.devices import ProcessGroup
from vpcore.discovery import Plugins
from vpcore.errors import UserError
from vpcore.forecasting import Forecaster
from vpcore.graph import Graph, build_graph
from vpcore.progress import say
from vpcore.runs import Run, RunLike, build_run
from vpcore.runs.building import revise
from vpcore.runs.migration import read_spec_file
from vpcore.scoring import Result, score_run
from vpcore.scoring.evaluation import open_run_data
from vpcore.spec import Overrides, Spec, read_document, resolve
from vpcore.training import train_run
from vpcore.training.launch import launch

Files = Sequence[str | Path]


def init(
    data: str | Path,
    output: str | Path = "spec.toml",
    *,
    preset: str | None = None,
    overrides: Overrides = (),
    plugins: Files = (),
) -> list[str]:
    """Write a spec for a user's data, and a picture of it. Returns what was found."""
    from vpcore.spec_writer import write_spec

    return write_spec(Path(data), Path(output), preset, overrides, Plugins(plugins))


def build(
    spec: str | Path,
    run: str | Path | None = None,
    *,
    overrides: Overrides = (),
    plugins: Files = (),
) -> Run:
    """Check a spec file or a preset against its data, and write its run folder.

    Without `run`, the folder is `runs/NAME`, or `runs/NAME-2` if another spec has that.
    """
    return _build(spec, run, overrides, plugins, extend=False)


def _build(
    spec: str | Path, run: str | Path | None, overrides: Overrides, plugins: Files, *, extend: bool
) -> Run:
    where = None if run is None else Path(run)
    built = build_run(_spec(spec, overrides, plugins), Path(spec).stem, where, extend=extend)
    built.remember()
    return built


def _spec(source: str | Path, overrides: Overrides, plugins: Files) -> Spec:
    found = Plugins(plugins)
    return resolve(read_document(source, found, read_spec_file).overridden(overrides), found)


def train(
    source: RunLike = None,
    run: str | Path | None = None,
    *,
    overrides: Overrides = (),
    devices: int = 1,
    plugins: Files = (),
) -> Run:
    """Train a run, from its newest checkpoint if it has one, or build a spec and train that.

    It ends with validation scores, `report.html` and `forecast.gif` in the run's folder.
    """
    from vpcore.reporting import write_report

    with ProcessGroup.joined() as group:
        ready = _ready(source, run, overrides, plugins) if group.is_main_rank else None
        path = group.gather(ready and ready.path)[0]
        ready = ready or Run.open(path, Plugins(plugins))
        if devices > 1 and group.size == 1:
            launch(ready, devices)
            return ready
        dataset = open_run_data(ready, ready.spec)
        if ready.summary["parameters"]:
            train_run(ready, dataset, group)
        else:
            say("This model has no parameters, so there is nothing to train.")
        score_run(ready, ready.spec, "val", group, dataset)
    if group.is_main_rank:
        write_report([ready], ready.path / "report.html", animate=True)
    return ready


def _ready(source: RunLike, run: str | Path | None, overrides: Overrides, plugins: Files) -> Run:
    if isinstance(source, str | Path) and not _names_a_run(source, plugins):
        return _build(source, run, overrides, plugins, extend=True)
    if source is not None and run is not None:
        raise UserError(
            f"--run goes with a spec, but {Path(source)} is a run. Leave one of them out."
        )
    opened = _open(source or run, plugins)
    return revise(opened, opened.spec.overridden(overrides)) if overrides else opened


def _names_a_run(source: str | Path, plugins: Files) -> bool:
    presets = {entry.name for entry in Plugins(plugins).entries("preset")}
    return Run.is_at(Path(source)) or (Path(source).is_dir() and str(source) not in presets)


def _open(run: RunLike, plugins: Files) -> Run:
    return Run.open(run, Plugins(plugins) if plugins else None)


def evaluate(run: RunLike = None, *, overrides: Overrides = (), plugins: Files = ()) -> Result:
    """Score the test split beside the trivial baselines. The result is stored in the run too."""
    opened = _open(run, plugins)
    with ProcessGroup.joined() as group:
        return score_run(opened, opened.spec.overridden(overrides), "test", group)


def load(run: RunLike = None, *, overrides: Overrides = (), plugins: Files = ()) -> Forecaster:
    """A run's model, ready to forecast."""
    opened = _open(run, plugins)
    return Forecaster(opened, opened.spec.overridden(overrides))


def model(spec: str | Path, *, overrides: Overrides = (), plugins: Files = ()) -> Graph:
    """A spec's model with fresh weights, for a training loop of your own. Nothing is written."""
    checked = _spec(spec, overrides, plugins)
    return build_graph(checked, open_dataset(checked, {}).streams)


def report(*runs: RunLike, output: str | Path | None = None, plugins: Files = ()) -> Path:
    """Write one self-contained HTML page: by default into the run, or for several `report.html`."""
    from vpcore.reporting import write_report

    opened = list(
        {run.path: run for run in (_open(run, plugins) for run in runs or [None])}.values()
    )
    path = Path(output or (opened[0].path if len(opened) == 1 else Path()) / "report.html")
    write_report(opened, path)
    return path


def export(
    run: RunLike,
    output: str | Path,
    *,
    horizon: int | None = None,
    overrides: Overrides = (),
    plugins: Files = (),
) -> dict[str, dict[str, list[int | str]]]:
    """Write the model as ONNX. Returns the shapes of its `"inputs"` and `"outputs"`, by name."""
    from vpcore.exporting import export_onnx

    return export_onnx(load(run, overrides=overrides, plugins=plugins), Path(output), horizon)
