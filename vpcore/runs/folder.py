"""What is where in a run folder, and opening one."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import attrs
import cattrs
import filelock

from vpcore.atomic import write_text, writing
from vpcore.discovery import Plugins
from vpcore.errors import UserError
from vpcore.graph import Graph, build_graph
from vpcore.runs.layout import SPEC, is_run
from vpcore.runs.log import Log
from vpcore.runs.migration import FORMAT, damaged, read_run
from vpcore.runs.tensors import load_weights
from vpcore.signals import Signal
from vpcore.spec import Document, Spec, resolve
from vpcore.spec.document import Origin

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
        """Open a folder; by default the run last built from the current folder."""
        if isinstance(where, Run):
            return cls.open(where.path, plugins or where.spec.plugins)
        path = _last_built() if where is None else Path(where)
        if not cls.is_at(path):
            near = Path("runs", path.name)
            remedy = f"Did you mean {near}?" if cls.is_at(near) else "`vpcore build` makes one."
            raise UserError(f"{path} is not a run folder. {remedy}")
        table, record = read_run(path)
        try:
            streams = cattrs.structure(record["streams"], dict[str, Signal])
            facts, summary = record["facts"], record["summary"]
        except (KeyError, cattrs.BaseValidationError) as error:
            raise damaged(path, error) from None
        document = Document()
        document.lay(table, Origin(str(path / SPEC), path.resolve()))
        return cls(path, resolve(document, plugins or Plugins()), streams, facts, summary)

    def save(self) -> None:
        """Write the spec and the record. The record comes last: it marks the folder as a run."""
        record = {
            "format": FORMAT,
            "versions": {"vpcore": version("vpcore")},
            "code": {},
            "streams": cattrs.unstructure(self.streams),
            "facts": self.facts,
            "summary": self.summary,
        }
        write_text(self.path / "spec.toml", self.spec.toml())
        write_text(self.path / "run.json", json.dumps(record, indent=1))

    def remember(self) -> None:
        """Make this the run that commands in the current folder take by default."""
        with suppress(OSError):  # the current folder may be read-only when --run is elsewhere
            POINTER.write_text(str(self.path), encoding="utf-8")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only trainer in this folder. The system frees the lock if the process dies."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        with writing(self.path):
            try:
                lock.acquire()
            except filelock.Timeout:
                raise UserError(
                    f"another process is training {self.path}. Stop it, or use another --run."
                ) from None
        try:
            for draft in self.path.rglob(".*.part.safetensors"):
                draft.unlink()
            yield
        finally:
            lock.release()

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

    def trained_graph(self, spec: Spec) -> tuple[Graph, dict[str, Any]]:
        """The model in evaluation mode, and which weights it has."""
        graph = build_graph(spec, self.streams).eval()
        if not graph.state_dict():
            return graph, {"weights": None, "step": 0}
        which = self.available(spec.eval.weights)
        return graph, {"weights": which, "step": load_weights(graph, self.weights(which))["step"]}


RunLike = Run | Path | str | None


def _last_built() -> Path:
    if not POINTER.is_file():
        raise UserError("no run was built from this folder. Name one, or run `vpcore build SPEC`.")
    return Path(POINTER.read_text(encoding="utf-8"))
