"""Check a spec against its data, and give it a run folder without ever overwriting another."""

import json
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import attrs
import psutil
import torch

from vpcore.components import Dataset, Metric
from vpcore.data import Clips, open_dataset
from vpcore.errors import UserError, some
from vpcore.graph import Graph
from vpcore.graph.summary import outline, summarise
from vpcore.progress import say
from vpcore.runs.folder import Run
from vpcore.spec import Spec

BYTES_A_PARAMETER = 16
"""A float32 weight, its gradient, and Adam's two moments."""

CHANGEABLE = (
    *("eval.", "metric."),
    *(f"train.{key}" for key in ("steps", "minutes", "device", "precision", "accumulate")),
    *(f"train.{key}" for key in ("recompute", "log_every", "checkpoint_every", "validate_every")),
    *("train.tensorboard", "train.compile"),
)
"""The keys that can change once a run has started."""


def build_run(spec: Spec, name: str, where: Path | None, *, extend: bool = False) -> Run:
    """The run of a spec: a new folder, or the one that this same spec already has.

    With `extend`, a run at `where` may differ in its budget, and in how it is logged and scored.
    """
    for path in [where] if where else _default_places(name):
        if not path.exists() or (path.is_dir() and not any(path.iterdir())):
            run = check_spec(path, spec, {})
            run.save()
            return run
        try:
            run = _same_run(path, spec, CHANGEABLE if extend and where else ())
        except UserError as error:
            if where:
                raise UserError(f"{error}. Choose a new or empty folder for --run.") from None
        else:
            return revise(run, spec)
    raise AssertionError("there is no end to the default places")


def _same_run(path: Path, spec: Spec, but_for: tuple[str, ...]) -> Run:
    if not Run.is_at(path):
        raise UserError(f"{path} is in use, and is not a run")
    run = Run.open(path, spec.plugins)
    if odd := [key for key in differences(run.spec, spec) if not key.startswith(but_for)]:
        raise UserError(f"{path} holds a run of another spec, which differs at {some(odd)}")
    return run


def revise(run: Run, spec: Spec) -> Run:
    """Check a run again, with a spec that must leave its training so far meaningful."""
    changeable = (*CHANGEABLE, "data.path")  # the data may have moved
    odd = [key for key in differences(run.spec, spec) if not key.startswith(changeable)]
    if odd and run.started:
        raise UserError(
            f"{run.path} has started training, so {some(odd)} cannot change. Start a new run from "
            f"it: vpcore train {run.quoted}/spec.toml --set train.start_from={run.quoted}"
        )
    with run.locked():
        checked = check_spec(run.path, spec, run.facts if run.started else {})
        checked = attrs.evolve(checked, streams=run.streams) if run.started else checked
        checked.save()
    return checked


def differences(old: Spec, new: Spec) -> list[str]:
    """The dotted keys at which two specs differ."""
    before, after = dict(_flat(old.table())), dict(_flat(new.table()))
    return sorted(key for key in before | after if before.get(key) != after.get(key))


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _default_places(name: str) -> Iterator[Path]:
    yield Path("runs", name)
    yield from (Path("runs", f"{name}-{number}") for number in count(2))


def check_spec(path: Path, spec: Spec, facts: Mapping[str, Any]) -> Run:
    """Check the graph and the data, and return the run that `path` would hold, unwritten."""
    dataset = open_dataset(spec, facts)
    graph = outline(spec, dataset.streams)
    _check_memory(graph)
    _check_metrics(spec, graph)
    summary = summarise(spec, graph) | {"clips": _count_clips(spec, dataset, graph)}
    if (source := spec.train.start_from) and not facts and not Run.is_at(source):
        raise UserError(
            f"{spec.document.place('train', 'start_from')}: {source} is not a run folder"
        )
    for note in dataset.notes:
        say(note)
    return Run(path, spec, dataset.streams, json.loads(json.dumps(dataset.facts)), summary)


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
    if (needed := parameters * BYTES_A_PARAMETER) > memory:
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
