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
from vpcore.runs.folder import Run
from vpcore.runs.folder import differences as differences
from vpcore.runs.layout import LEASE, LOCK, SPEC
from vpcore.runs.locking import BusyError, locked
from vpcore.spec import Spec

BYTES_PER_PARAMETER = 16
"""A float32 weight, its gradient, and Adam's two moments."""

CHANGEABLE = (
    *("eval.", "metric."),
    *(f"train.{key}" for key in ("steps", "minutes", "device", "precision", "accumulate")),
    *(f"train.{key}" for key in ("recompute", "log_every", "checkpoint_every", "validate_every")),
    *("train.tensorboard", "train.compile"),
)
"""The keys that can change once a run has started, but for the metrics that a loss uses."""

CLAIM_SECONDS = 5
"""How long to wait for another process that is writing the first files of the same folder."""


def build_run(spec: Spec, name: str, where: Path | None, *, extend: bool = False) -> Run:
    """The run of a spec: a new folder, or the one that this same spec already has.

    With `extend`, a run at `where` may differ in its budget, and in how it is logged and scored.
    """
    checked = None
    for path in [where] if where else _default_places(name):
        if _is_vacant(path):
            checked = checked or check_spec(path, spec)
            run = attrs.evolve(checked, path=path)
            if _claim(run):
                return run
        try:
            run = _same_run(path, spec, CHANGEABLE if extend and where else ())
        except UserError as error:
            if where:
                raise UserError(f"{error}. Choose a new or empty folder for --run.") from None
            continue
        # The same spec with other data or edited code is another experiment.
        if where or not (run.code_changes() or _data_changes(run, spec)):
            return revise(run, spec)
        say(f"{path} has this spec, but its data or its plugins have changed since it was trained.")
    raise AssertionError("there is no end to the default places")


def _is_vacant(path: Path) -> bool:
    """Whether a folder is empty, but for what a build leaves that is under way or was killed."""
    if not path.is_dir():
        return not os.path.lexists(path)
    names = {entry.name for entry in path.iterdir() if not _is_litter(entry.name)}
    return not names or (LOCK in names and names <= {LOCK, LEASE, SPEC})


def _is_litter(name: str) -> bool:
    return name in (".DS_Store", "Thumbs.db") or fnmatch(name, ".*.part.*")


def _claim(run: Run) -> bool:
    """Save a new run, unless another process has taken its folder in the meantime."""
    if not _is_vacant(run.path):
        return False
    with writing(run.path):
        run.path.mkdir(parents=True, exist_ok=True)
    with suppress(BusyError), locked(run.path, CLAIM_SECONDS):
        if _is_vacant(run.path):
            run.save()
            return True
    return False


def _same_run(path: Path, spec: Spec, but_for: tuple[str, ...]) -> Run:
    if not Run.is_at(path):
        raise UserError(f"{path} is in use, and is not a run")
    run = Run.open(path, spec.plugins)
    if odd := [key for key in differences(run.spec, spec) if not key.startswith(but_for)]:
        raise UserError(f"{path} holds a run of another spec, which differs at {some(odd)}")
    return run


def revise(run: Run, spec: Spec) -> Run:
    """Check a run again, with a spec that must leave its training so far meaningful."""
    with run.locked():
        if not run.started:
            checked = check_spec(run.path, spec)
            checked.save()
            return checked
        changed = differences(run.spec, spec)
        _check_changes(run, changed)
        check_same_data(run, spec)
        if not changed:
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


def _check_changes(run: Run, changed: list[str]) -> None:
    changeable = (*CHANGEABLE, "data.path")  # the data may have moved
    losses = tuple(
        f"metric.{name}."
        for node in run.spec.nodes.values()
        for name in getattr(node.wiring, "loss", ())
    )
    if odd := [key for key in changed if key.startswith(losses) or not key.startswith(changeable)]:
        raise UserError(
            f"{run.path} has started training, so {some(odd)} cannot change. Start a new run from "
            f"it: {_fine_tuning(run)}"
        )


def _default_places(name: str) -> Iterator[Path]:
    yield Path("runs", name)
    yield from (Path("runs", f"{name}-{number}") for number in count(2))


def check_spec(path: Path, spec: Spec, facts: Mapping[str, Any] | None = None) -> Run:
    """Check the graph and the data, and return the run that `path` would hold, unwritten.

    `facts` are those of a run that has started. Without them, the data is divided anew.
    """
    dataset = open_dataset(spec, _inherited_facts(spec) if facts is None else facts)
    graph = outline(spec, dataset.streams)
    _check_memory(graph)
    _check_metrics(spec, graph)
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
    splits = [
        Clips(dataset, "train", graph.window()),
        Clips(dataset, "val", graph.window()),
        Clips(dataset, "test", graph.window(spec.eval.horizon)),
    ]
    sizes: dict[str, int] = {clips.split: clips.size for clips in splits}
    sizes["train"] //= dataset.views
    splits[0].batch([0])
    for clips in splits:
        if note := clips.left_out:
            say(note)
    return sizes


def _check_memory(graph: Graph) -> None:
    parameters = sum(parameter.numel() for parameter in graph.parameters())
    memory = psutil.virtual_memory().total
    if torch.cuda.is_available():
        memory = max(memory, torch.cuda.get_device_properties(0).total_memory)
    if (needed := parameters * BYTES_PER_PARAMETER) > memory:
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
