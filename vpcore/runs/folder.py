"""A run folder: opening it, saving it, and its weights."""

import json
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import attrs
import cattrs

from vpcore.atomic import replacing, write_text
from vpcore.components import Dataset
from vpcore.discovery import Plugins
from vpcore.errors import UserError, some
from vpcore.graph import Graph, build_graph
from vpcore.runs import locking, packs, provenance
from vpcore.runs.layout import RECORD, SPEC, is_run
from vpcore.runs.log import Log
from vpcore.runs.migration import FORMAT, damaged, read_run
from vpcore.runs.tensors import load_note, load_weights
from vpcore.signals import Signal
from vpcore.spec import Document, Spec, resolve
from vpcore.spec.document import Origin, Table

POINTER = Path(".vpcore-run")
"""In the current folder: the path of the run last built from it."""


@attrs.frozen
class Run:
    """A run folder. It is complete in itself, can be moved, and holds no code."""

    path: Path
    spec: Spec = attrs.field(repr=False)
    streams: dict[str, Signal] = attrs.field(repr=False)
    facts: dict[str, Any] = attrs.field(repr=False)
    """What the data set wants remembered."""
    summary: dict[str, Any] = attrs.field(repr=False)
    """Nodes, shapes, clocks, parameters and FLOPs."""
    versions: dict[str, str] = attrs.field(factory=provenance.versions, repr=False)
    """Of vpcore and its main libraries, when the run was last trained."""
    code: provenance.Code = attrs.field(factory=dict, repr=False)
    """The other plugins that it was last trained with."""
    format: int = attrs.field(default=FORMAT, repr=False)
    """That of the files on the disk."""
    packed: bool = attrs.field(default=False, repr=False)
    """Whether it came from `vpcore pack`, and so has no checkpoints and no path to its data."""

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def quoted(self) -> str:
        """The path, for a command that a user is to copy."""
        return shlex.quote(str(self.path))

    @staticmethod
    def is_at(path: Path) -> bool:
        """Whether a folder is a run."""
        return is_run(path)

    @classmethod
    def open(cls, where: "RunLike" = None, plugins: Plugins | None = None) -> "Run":
        """Open a folder or a pack; by default the run last built from the current folder."""
        if isinstance(where, Run):
            return cls.open(where.path, plugins or where.spec.plugins)
        path = _last_built() if where is None else Path(where)
        if packs.is_pack(path):
            path = packs.unpack(path)
        elif path.is_file():
            raise UserError(f"{path} is not a run folder, and not a whole packed run. Name one.")
        if not cls.is_at(path):
            near = Path("runs", path.name)
            remedy = f"Did you mean {near}?" if cls.is_at(near) else "`vpcore build` makes one."
            raise UserError(f"{path} is not a run folder. {remedy}")
        table, record = read_run(path)
        plugins = plugins or Plugins()
        try:
            streams = cattrs.structure(record["streams"], dict[str, Signal])
            stored = {
                key: record[key] for key in ("facts", "summary", "versions", "code", "format")
            }
            needs = provenance.missing(record["code"], plugins)
        except (KeyError, TypeError, AttributeError, cattrs.BaseValidationError) as error:
            raise damaged(path, error) from None
        spec = _resolve(path, table, plugins, needs)
        if needs and provenance.replaced_by_bundled(record["code"], spec):
            raise UserError(_needs(path, needs))
        return cls(path, spec, streams, **stored, packed="packed" in record)

    def record(self) -> dict[str, Any]:
        """What `run.json` holds."""
        return {
            "format": FORMAT,
            "versions": self.versions,
            "code": self.code,
            "streams": cattrs.unstructure(self.streams),
            "facts": self.facts,
            "summary": self.summary,
        }

    def save(self) -> None:
        """Write the spec and the record. The record comes last: it marks the folder as a run."""
        write_text(self.path / SPEC, self.spec.toml())
        write_text(self.path / RECORD, json.dumps(self.record(), indent=1))

    def with_present_code(self) -> "Run":
        """This run, with the versions of the code that is now loaded."""
        return attrs.evolve(
            self, versions=provenance.versions(), code=provenance.code_of(self.spec)
        )

    def code_changes(self) -> dict[str, str]:
        """The present version of each plugin that is not the one that made the weights."""
        # Format 1 recorded the version of vpcore alone, so nothing is known of its plugins.
        if not self.started or self.versions.keys() == {"vpcore"}:
            return {}
        return provenance.changes(self.code, provenance.code_of(self.spec))

    def check_data(self, spec: Spec, dataset: Dataset) -> None:
        """Refuse data that the run was not built on, unless the user has just named it.

        The files may have been replaced, or the run may be someone else's, whose `data.path`
        leads to other files on this machine.
        """
        named = spec.document.origin(("data", "path")).label != str(self.path / SPEC)
        if dataset.unseen and not named:
            path = spec.data.options.path
            raise UserError(
                f"{path} holds recordings that {self.path} was not built on. To "
                f"use them all the same, name them: --set data.path={shlex.quote(str(path))}"
            )

    def remember(self) -> None:
        """Make this the run that commands in the current folder take by default."""
        # The current folder may be read-only when --run is elsewhere.
        with suppress(UserError), replacing(POINTER) as draft:
            draft.write_bytes(os.fsencode(self.path))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only trainer in this folder, which must still hold this run."""
        with locking.locked(self.path):
            if changed := differences(Run.open(self).spec, self.spec):
                raise UserError(
                    f"another process has just changed {some(changed)} in {self.path}. "
                    "Run the command again, with another --run."
                )
            for draft in self.path.rglob(".*.part.safetensors"):
                draft.unlink()
            yield

    @property
    def log(self) -> Log:
        """`log.jsonl`."""
        return Log(self.path / "log.jsonl")

    def weights(self, which: str) -> Path:
        """The file of the `"best"` or the `"last"` weights."""
        return self.path / f"{which}.safetensors"

    def available(self, wanted: str) -> str:
        """The wanted weights, or the last ones if the run has not validated yet."""
        for which in (wanted, "last"):
            if self.weights(which).exists():
                return which
        raise UserError(f"{self.path} has no weights yet. Run `vpcore train {self.quoted}`.")

    @property
    def started(self) -> bool:
        """Whether any training is stored here."""
        stored = [self.weights("best"), self.weights("last"), *self.path.glob("checkpoints/step-*")]
        return any(path.exists() for path in stored)

    @property
    def step(self) -> int:
        """How many steps of training are stored."""
        stored = [path for path in map(self.weights, ("last", "best")) if path.exists()]
        return load_note(stored[0])["step"] if stored else 0

    @property
    def finished(self) -> bool:
        """Whether the budget is spent, or there is nothing to train."""
        options, rows = self.spec.train, self.log.rows()
        if not rows or rows[-1]["step"] != self.step or not self.weights("last").exists():
            return not self.summary["parameters"]
        if options.minutes:
            return rows[-1]["seconds"] >= 60 * options.minutes
        return self.step >= options.steps

    def trained_graph(self, spec: Spec) -> tuple[Graph, dict[str, Any]]:
        """The model in evaluation mode, and which weights it has."""
        graph = build_graph(spec, self.streams).eval()
        if not graph.state_dict():
            return graph, {"weights": None, "step": 0}
        which = self.available(spec.eval.weights)
        return graph, {"weights": which, "step": load_weights(graph, self.weights(which))["step"]}


RunLike = Run | os.PathLike[str] | str | None


def differences(old: Spec, new: Spec) -> list[str]:
    """The dotted keys at which two specs differ."""
    before, after = dict(flattened(old.table())), dict(flattened(new.table()))
    return sorted(key for key in before | after if before.get(key) != after.get(key))


def flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A nested table's values, by their dotted keys."""
    for key, value in table.items():
        # A callback without options is an empty table, whose presence is its value.
        if isinstance(value, Mapping) and (value or prefix != "train."):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _resolve(path: Path, table: Table, plugins: Plugins, needs: list[str]) -> Spec:
    document = Document()
    document.lay(table, Origin(str(path / SPEC), path.resolve()))
    try:
        return resolve(document, plugins)
    except UserError as error:
        if needs:
            raise UserError(f"{_needs(path, needs)} ({error})") from None
        raise


def _needs(path: Path, needs: list[str]) -> str:
    return f"{path} needs {'. It also needs '.join(needs)}."


def _last_built() -> Path:
    if not POINTER.is_file():
        raise UserError("no run was built from this folder. Name one, or run `vpcore build SPEC`.")
    return Path(os.fsdecode(POINTER.read_bytes()))
