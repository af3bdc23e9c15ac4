"""What baselines learn from a run's training data. The run keeps it until that data changes."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

import attrs
import torch
from torch import Tensor

from vpcore.components import Dataset, Window
from vpcore.data import Clips, shuffled
from vpcore.errors import UserError, some
from vpcore.graph import Graph
from vpcore.runs import Run
from vpcore.runs.tensors import load_note, load_tensors, save_tensors
from vpcore.scoring.baselines import Baselines, Learnt
from vpcore.scoring.scorer import digest
from vpcore.spec import Spec

VALUES_AT_ONCE = 2**23
MAX_BATCH = 64
PROBES = 4
"""Clips that are hashed, to tell the training data of a set that has no fingerprint."""


@attrs.frozen(eq=False)
class HeadData:
    """The `TrainingData` of one head."""

    graph: Graph
    head: str
    windows: Clips

    def clips(self, limit: int) -> Iterator[Tensor]:
        graph, stream = self.graph, self.graph.topology.heads[self.head]
        times = graph.topology.times(self.head, graph.horizon)
        for positions in self._batches(min(self.windows.size, limit), self.windows.window.length):
            batch = self.windows.drawn(positions, seed=0)
            yield graph.expected(self.head, batch.streams[stream], times)

    def frames(self) -> Iterator[tuple[Tensor, Tensor]]:
        dataset, topology = self.windows.dataset, self.graph.topology
        if not self.windows.batch([0]).phases:
            return
        singles = Clips(dataset, "train", Window(1, 1, 1))
        count = singles.size // dataset.views
        for positions in self._batches(count, 1):
            # Only each clip's first view is the data as it is.
            batch = singles.batch([dataset.views * shuffled(i, count, 0) for i in positions])
            values = batch.streams[topology.heads[self.head]]
            as_context = values.expand(-1, topology.context, *values.shape[2:])
            yield self.graph.expected(self.head, as_context, [0])[:, 0], torch.tensor(batch.phases)

    def _batches(self, count: int, frames: int) -> Iterator[range]:
        values = frames * sum(math.prod(x.shape) for x in self.windows.dataset.streams.values())
        size = max(1, min(MAX_BATCH, VALUES_AT_ONCE // values))
        return (range(start, min(start + size, count)) for start in range(0, count, size))


def fit_baselines(
    baselines: Baselines, run: Run, spec: Spec, graph: Graph, dataset: Dataset, *, store: bool
) -> list[str]:
    """Give baselines what they need, from the present training data or else from the run's.

    With `store`, the run keeps what is newly learnt. Returns notes for the result.
    """
    windows = Clips(dataset, "train", graph.window())
    fingerprint = _fingerprint(spec, windows)
    data = {head: HeadData(graph, head, windows) for head in graph.results}
    for name, instances in baselines.instances.items():
        path = run.path / "baselines" / f"{quote(name, safe='')}.safetensors"
        signals = {head: _target(spec, graph, head) for head in instances}
        note = {
            "data": fingerprint,
            "heads": signals,
            "code": [version("vpcore"), run.code_changes()],
        }
        stored_note, stored = _load(path)
        if fingerprint is None:
            # No training data: use what was stored, for the heads whose targets are unchanged.
            same = [h for h in signals if stored_note.get("heads", {}).get(h) == signals[h]]
            kept = {head: stored.get(head, {}) for head in same}
            baselines.learnt[name] = _format_1_means(run, graph) | kept
        elif stored_note == note:
            baselines.learnt[name] = stored
        else:
            learnt = {head: baseline.learn(data[head]) for head, baseline in instances.items()}
            baselines.learnt[name] = learnt
            flat = {f"{head}/{key}": x for head, own in learnt.items() for key, x in own.items()}
            if store and flat:
                with suppress(UserError):  # a run that cannot be written is still scored
                    save_tensors(path, flat, note)
    if fingerprint is not None:
        return []
    unready = [name for name, own in baselines.instances.items() if own != baselines.ready(name)]
    if unready:
        return [
            f"There is no training data here, so these baselines are left out: {some(unready)}."
        ]
    return ["There is no training data here, so baselines use what they learnt from the run's own."]


def _fingerprint(spec: Spec, windows: Clips) -> str | None:
    """A hash of the training data as baselines get it; nothing if there is none."""
    try:
        size = windows.size
    except UserError:
        return None
    options = {key: value for key, value in spec.data.table().items() if key != "path"}
    contents = windows.dataset.fingerprint("train") or [
        digest(values).hex()
        for position in range(min(size, PROBES))
        for values in windows.drawn([position], seed=0).streams.values()
    ]
    text = json.dumps([options, size, windows.window.length, contents], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _target(spec: Spec, graph: Graph, head: str) -> str:
    """A hash of all that decides a head's targets, other than the data."""
    times = graph.topology.times(head, graph.horizon)
    parts = spec.nodes[head].choice.table(), graph.topology.heads[head], times, graph.results[head]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _load(path: Path) -> tuple[Mapping[str, Any], Learnt]:
    """A file's note and tensors. One that is missing or damaged has none, and is learnt again."""
    try:
        note, tensors = load_note(path), load_tensors(path)
    except UserError:
        return {}, {}
    learnt: Learnt = {}
    for name, values in tensors.items():
        head, _, key = name.partition("/")
        # A copy, since the loaded tensor maps the file, which may be replaced.
        learnt.setdefault(head, {})[key] = values.clone()
    return note, learnt


def _format_1_means(run: Run, graph: Graph) -> Learnt:
    """The mean of each head that a run of format 1 stored, with no note of its data."""
    path = run.path / "means.safetensors"
    means = load_tensors(path) if path.exists() else {}
    return {
        head: {"mean": means[head]}
        for head, signal in graph.results.items()
        if head in means and means[head].shape == signal.shape
    }
