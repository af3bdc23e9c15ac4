"""Specs as plain tables: reading them, following `extends`, and laying one over another."""

import copy
import os
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from vpcore.discovery import Plugins
from vpcore.errors import UserError, at
from vpcore.spec.schema import WIRINGS

Key = tuple[str, ...]
Table = dict[str, Any]
Overrides = Mapping[str, Any] | Iterable[str | tuple[str, Any]]
"""`{"train.lr": 1e-3}`, or `["train.lr=1e-3"]` as on the command line."""

MAX_FILE_BYTES = 1 << 20
MAX_FILES = 64
MAX_DEPTH = 8
KEPT_BY_NEW_DATA = {"context", "horizon"}


@attrs.frozen
class Origin:
    """Who set a key, and the folder that its relative paths start from."""

    label: str
    folder: Path


@attrs.define
class Document:
    """A merged spec that remembers where each key came from."""

    table: Table = attrs.Factory(dict)
    origins: dict[Key, Origin] = attrs.Factory(dict)

    def origin(self, key: Key) -> Origin:
        """Who set this key, or the nearest table above it."""
        while key and key not in self.origins:
            key = key[:-1]
        return self.origins.get(key, Origin("the spec", Path.cwd()))

    def place(self, *key: str) -> str:
        """A key as messages name it."""
        return f"{self.origin(key).label}: {'.'.join(key)}"

    def lay(self, table: Mapping[str, Any], origin: Origin) -> None:
        """Lay a table over what is here."""
        self._merge(self.table, table, (), origin)

    def overridden(self, overrides: Overrides) -> "Document":
        """A copy, with `--set` applied."""
        document = copy.deepcopy(self)
        with at("--set"):
            pairs = assignments(overrides)
        for dotted, value in pairs:
            for part in reversed(dotted.split(".")):
                value = {part: value}
            document.lay(value, Origin("--set", Path.cwd()))
        return document

    def _merge(self, old: Table, new: Mapping[str, Any], key: Key, origin: Origin) -> None:
        if len(key) > MAX_DEPTH:
            raise UserError(f"{origin.label}: {'.'.join(key)} is nested deeper than any option")
        if "use" in new and old.get("use", new["use"]) != new["use"]:
            # The options of one component mean nothing to another.
            for name in old.keys() - _kept_by_new_component(key):
                del old[name]
        for name, value in new.items():
            here = (*key, name)
            self.origins[here] = origin
            if value is False and len(here) <= 2 and here[0] in (*WIRINGS, "metric"):
                old.pop(name, None)  # `false` removes a node or a metric, or all of its kind
            elif isinstance(value, Mapping):
                # A head's `loss` is replaced whole. Other tables are merged key by key.
                is_head_loss = len(key) == 2 and name == "loss"
                if not isinstance(old.get(name), dict) or is_head_loss:
                    old[name] = {}
                self._merge(old[name], value, here, origin)
            else:
                old[name] = value
                if here == ("train", "steps"):
                    old.pop("minutes", None)  # the budget that is set last holds


def _kept_by_new_component(key: Key) -> set[str]:
    if len(key) == 2 and key[0] in WIRINGS:
        return {field.name.rstrip("_") for field in attrs.fields(WIRINGS[key[0]])}
    return KEPT_BY_NEW_DATA


def assignments(overrides: Overrides) -> list[tuple[str, Any]]:
    """The dotted keys and the values of overrides in either form."""
    if isinstance(overrides, Mapping):
        return list(plain(overrides).items())
    items = [overrides] if isinstance(overrides, str) else overrides
    return [_parse(item) if isinstance(item, str) else (item[0], plain(item[1])) for item in items]


def _parse(assignment: str) -> tuple[str, Any]:
    key, equals, text = assignment.partition("=")
    if not equals or not key.strip():
        raise UserError(f"{assignment!r}: write KEY=VALUE, such as train.lr=1e-3")
    try:
        return key.strip(), tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return key.strip(), text


def plain(value: Any) -> Any:
    """A Python value as TOML would give it: sequences as lists, NumPy scalars as numbers."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.floating):
        return float(str(value))  # float32(0.001) stands for 0.001, not for 0.00100000004
    if isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value


def read_document(
    sources: str | Path | list[str], plugins: Plugins, read: Callable[[Path], Table] | None = None
) -> Document:
    """A file or a preset, or several as in `extends`, over all that they extend.

    `read` gives one file's table, in place of `read_toml`.
    """
    document, walk = Document(), _Walk(plugins, read or read_toml)
    for source in sources if isinstance(sources, list) else [str(sources)]:
        for table, origin in walk.layers(source, Path.cwd(), ()):
            document.lay(table, origin)
    return document


@attrs.frozen
class _Walk:
    plugins: Plugins
    read: Callable[[Path], Table]
    seen: set[Path] = attrs.Factory(set)

    def layers(
        self, source: str, folder: Path, chain: tuple[Path, ...]
    ) -> Iterator[tuple[Table, Origin]]:
        """Parents first. A spec that is reached twice counts once, where it first appears."""
        path, label = _locate(source, folder, self.plugins)
        if path in chain:
            loop = " -> ".join(link.name for link in (*chain[chain.index(path) :], path))
            raise UserError(f"`extends` goes in a loop: {loop}. Remove one of these links.")
        if path in self.seen:
            return
        self.seen.add(path)
        if len(self.seen) > MAX_FILES:
            raise UserError(f"a spec can extend at most {MAX_FILES} others")
        table = self.read(path)
        with at(f"{label}: extends"):
            for parent in pop_parents(table):
                yield from self.layers(parent, path.parent, (*chain, path))
        yield table, Origin(label, path.parent)


def pop_parents(table: Table) -> list[str]:
    """Take `extends` out of a table."""
    value = table.pop("extends", [])
    parents = value if isinstance(value, list) else [value]
    if not all(isinstance(parent, str) for parent in parents):
        raise UserError(f"expected names of presets or files, got {value!r}")
    return parents


def _locate(source: str, folder: Path, plugins: Plugins) -> tuple[Path, str]:
    path = folder / Path(source).expanduser()
    if path.suffix.lower() == ".toml":
        return path.resolve(), source
    return plugins.find("preset", source).target.resolve(), f"preset {source}"


def read_toml(path: Path) -> Table:
    """One file's own table."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is larger than {MAX_FILE_BYTES:,} bytes, the limit for a spec")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML: {error}") from None
