"""Check a spec against its data, and give it a run folder without ever overwriting another."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from itertools import count
from pathlib import Path
from typing import Any

import attrs
import psutil
import torch

from vpcore.atomic import writing
from vpcore.components import Dataset, Metric
from vpcore.data import Clips, inherited_facts, open_dataset
from vpcore.errors import UserError, at, some
from vpcore.graph import Graph
from vpcore.graph.summary import outline, summarise
from vpcore.progress import say
from vpcore.runs.folder import Run, differences
from vpcore.runs.layout import LEASE, LOCK, SPEC
from vpcore.runs.locking import BusyError, locked
from vpcore.runs.tensors import FROZEN
from vpcore.spec import Spec

BYTES_PER_PARAMETER = 16
"""A float32 weight, its gradient, and Adam's two moments."""

CHANGEABLE = (
    *("eval.", "metric."),
    *(f"train.{key}." for key in ("steps", "minutes", "device", "precision", "accumulate")),
    *(f"train.{key}." for key in ("recompute", "log_every", "checkpoint_every", "validate_every")),
    *("train.workers.", "train.compile.", "train.cuda_graph."),
)
"""The keys that can change once a run has started, but for the metrics that a loss uses.
Callbacks that leave the weights alone can too."""

CLAIM_SECONDS = 5
"""How long to wait for another process that is writing the first files of the same folder."""


def build_run(spec: Spec, name: str, where: Path | None, *, extend: bool = False) -> Run:
    """The run of a spec: a new folder, or the one that this same spec already has.

    With `extend`, a run at `where` may differ in its budget, and in how it is logged and scored.
    """
    checked = None
    for path in [where] if where else _default_places(name):
        if _is_vacant(path, spec):
            checked = checked or check_spec(path, spec)
            run = attrs.evolve(checked, path=path)
            if _claim(run):
                return run
        try:
            run = _same_run(path, spec, extend=extend and where is not None)
        except UserError as error:
            if where:
                raise UserError(f"{error}. Choose a new or empty folder for --run.") from None
            continue
        # The same spec with other data or edited code is another experiment.
        if where or not (run.code_changes() or _data_changes(run, spec)):
            return revise(run, spec)
        say(f"{path} has this spec, but its data or its plugins have changed since it was trained.")
    raise AssertionError("there is no end to the default places")


def _is_vacant(path: Path, spec: Spec) -> bool:
    """Whether a folder is empty, but for what a build leaves that is under way or was killed."""
    if not path.is_dir():
        return not os.path.lexists(path)
    names = {entry.name for entry in path.iterdir() if not _is_ignorable(entry.name)}
    if names == {SPEC}:
        file = path / SPEC
        return file.is_file() and file.read_text("utf-8", "replace") == spec.toml()
    return not names


def _is_ignorable(name: str) -> bool:
    return name in (LOCK, LEASE, ".DS_Store", "Thumbs.db") or fnmatch(name, ".*.part.*")


def _claim(run: Run) -> bool:
    """Save a new run, unless another process has taken its folder in the meantime."""
    if not _is_vacant(run.path, run.spec):
        return False
    with writing(run.path):
        run.path.mkdir(parents=True, exist_ok=True)
    with suppress(BusyError), locked(run.path, CLAIM_SECONDS):
        if _is_vacant(run.path, run.spec):
            run.save()
            return True
    return False


def _same_run(path: Path, spec: Spec, *, extend: bool) -> Run:
    if not Run.is_at(path):
        raise UserError(f"{path} is in use, and is not a run")
    run = Run.open(path, spec.plugins)
    changed = _fixed_keys(run.spec, spec) if extend else differences(run.spec, spec)
    if changed:
        raise UserError(f"{path} holds a run of another spec, which differs at {some(changed)}")
    return run


def revise(run: Run, spec: Spec) -> Run:
    """Check a run again, with a spec that must leave its training so far meaningful."""
    with run.locked():
        if not run.started:
            checked = check_spec(run.path, spec)
            (run.path / FROZEN).unlink(missing_ok=True)
            checked.save()
            return checked
        # The data may have moved.
        if changed := [key for key in _fixed_keys(run.spec, spec) if key != "data.path"]:
            raise UserError(
                f"{run.path} has started training, so {some(changed)} cannot change. "
                f"Start a new run from it: {_fine_tuning(run)}"
            )
        check_same_data(run, spec)
        if not differences(run.spec, spec):
            return run
        checked = check_spec(run.path, spec, run.facts)
        # A plugin that is already in use keeps its recorded version until training goes on.
        code = {name: run.code.get(name, plugin) for name, plugin in checked.code.items()}
        checked = attrs.evolve(checked, streams=run.streams, versions=run.versions, code=code)
        checked.save()
        return checked


def check_same_data(run: Run, spec: Spec) -> None:
    """Refuse to go on training with other data."""
    if changes := _data_changes(run, spec):
        raise UserError(
            f"{run.path} has started training, and its data has changed. {' '.join(changes)} "
            f"Restore it, or start a new run from these weights: {_fine_tuning(run)}"
        )


def _data_changes(run: Run, spec: Spec) -> Sequence[str]:
    return open_dataset(spec, run.facts).changes if run.started else ()


def _fine_tuning(run: Run) -> str:
    return f"vpcore train {run.quoted}/spec.toml --set train.start_from={run.quoted}"


def _fixed_keys(old: Spec, new: Spec) -> list[str]:
    """The keys that differ, of those that the training so far depends on."""
    losses = tuple(
        f"metric.{name}."
        for node in old.nodes.values()
        for name in getattr(node.wiring, "loss", ())
    )
    observers = tuple(
        f"train.{name}."
        for name, choice in (old.callbacks | new.callbacks).items()
        if not choice.cls.changes_weights
    )
    return [
        key
        for key in differences(old, new)
        if key.startswith(losses) or not f"{key}.".startswith(CHANGEABLE + observers)
    ]


def _default_places(name: str) -> Iterator[Path]:
    yield Path("runs", name)
    yield from (Path("runs", f"{name}-{number}") for number in count(2))


def check_spec(
    path: Path, spec: Spec, facts: Mapping[str, Any] | None = None, dataset: Dataset | None = None
) -> Run:
    """Check the graph and the data, and return the run that `path` would hold, unwritten.

    `facts` are those of a run that has started. Without them, the data is divided anew.
    `dataset` is the spec's, if it is open already.
    """
    dataset = dataset or open_dataset(spec, _inherited_facts(spec) if facts is None else facts)
    graph = outline(spec, dataset.streams)
    _check_memory(graph)
    _check_metrics(spec, graph)
    with at(spec.document.place("eval", "baselines")):
        for name in spec.eval.baselines or ():
            spec.plugins.load("baseline", name)
    summary = summarise(spec, graph) | {"clips": _count_clips(spec, dataset, graph)}
    if facts is None:
        for line in dataset.describe_splits():
            say(line)
    for note in dataset.notes:
        say(note)
    stored_facts = json.loads(json.dumps(dataset.facts))
    return Run(path, spec, dataset.streams, stored_facts, summary).with_present_code()


def _inherited_facts(spec: Spec) -> dict[str, Any]:
    if spec.train.start_from is None:
        return {}
    with at(spec.document.place("train", "start_from")):
        parent = Run.open(spec.train.start_from, spec.plugins)
    return inherited_facts(parent.spec, parent.facts, spec)


def _count_clips(spec: Spec, dataset: Dataset, graph: Graph) -> dict[str, int]:
    train = Clips(dataset, "train", graph.window())
    splits = [
        train,
        Clips(dataset, "val", graph.window()),
        Clips(dataset, "test", graph.window(spec.eval.horizon)),
    ]
    sizes: dict[str, int] = {clips.split: clips.size for clips in splits}
    sizes["train"] //= dataset.views
    train.batch([0])  # data that cannot be read fails now, before there is a run
    for clips in splits:
        if note := clips.left_out:
            say(note)
    return sizes


def _check_memory(graph: Graph) -> None:
    parameters = sum(parameter.numel() for parameter in graph.parameters())
    memory = psutil.virtual_memory().total
    if torch.cuda.is_available():
        memory = max(memory, torch.cuda.get_device_properties(0).total_memory)
    needed = parameters * BYTES_PER_PARAMETER
    if needed > memory:
        raise UserError(
            f"the model has {parameters:,} parameters, "
            f"which need {needed / 2**30:,.0f} GiB to train; "
            f"this machine has {memory / 2**30:,.0f} GiB. Lower its widths, or data.size."
        )


def _check_metrics(spec: Spec, graph: Graph) -> None:
    for name in spec.eval.metrics:
        choice = spec.metrics[name]
        cls: type[Metric] = choice.cls
        for head, result in graph.results.items():
            if result.kind in cls.kinds and (problem := cls.objection(choice.options, result)):
                raise UserError(
                    f"{spec.document.place('eval', 'metrics')}: {name} cannot score {head!r} "
                    f"({result}): it {problem}. Take it off the list."
                )
