"""From entry points to classes. A broken plugin is recorded, and breaks nothing else."""

import hashlib
import runpy
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatch
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, Literal, NamedTuple

import pluggy

from vpcore import hookspecs
from vpcore.errors import UserError, suggest

HOOKS = {
    "vpcore_encoders": "encoder",
    "vpcore_predictors": "predictor",
    "vpcore_heads": "head",
    "vpcore_latents": "latent",
    "vpcore_losses": "loss",
    "vpcore_datasets": "dataset",
    "vpcore_readers": "dataset",
    "vpcore_writers": "writer",
    "vpcore_metrics": "metric",
    "vpcore_baselines": "baseline",
    "vpcore_optimizers": "optimizer",
    "vpcore_callbacks": "callback",
}
"""The kind of component that each hook offers."""
KINDS = tuple(dict.fromkeys(HOOKS.values()))
SCAFFOLDED_KINDS = ("encoder", "predictor", "head", "latent", "dataset", "metric")
"""Those that `vpcore new-plugin` has a template for."""


class Entry(NamedTuple):
    """Something that a plugin offers under a name."""

    kind: str
    name: str
    target: Any
    """`"module:Class"`, a class, or a preset's path."""
    distribution: str
    replayable: bool = False
    """What its plugin's `vpcore_replayable` says."""


class Source(NamedTuple):
    """Where some entries come from."""

    kind: Literal["package", "file", "object"]
    version: Callable[[], str]
    """Changes when the code does."""


class Plugins:
    """Everything that is installed, and what the given Python files add."""

    def __init__(self, files: Iterable[str | Path] = ()) -> None:
        self.files = tuple(dict.fromkeys(Path(file).resolve() for file in files))
        self.broken: dict[str, str] = {}
        """The error of each plugin that could not be loaded."""
        self.sources: dict[str, Source] = {}
        """By the name that their entries have as `distribution`."""
        self.objects: dict[str, object] = {}
        """The Python objects that were added, by name. Other processes cannot load them."""
        self._entries: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        for point in entry_points(group="vpcore"):
            distribution = point.dist.name if point.dist else point.name
            self._add(point.name, distribution, point.load, given=False)
            if point.name not in self.broken:
                self.sources[distribution] = Source("package", partial(_package_version, point))
        self._installed = set(self.sources)
        for file in self.files:
            self._add(str(file), file.name, partial(_run_file, file))
            if error := self.broken.get(str(file)):
                raise UserError(f"the plugin file {file} could not be loaded: {error}")
            # Hashed now, since the file can be edited while this process runs.
            self.sources[file.name] = Source("file", partial(str, code_hash([file.read_bytes()])))

    def add_hooks(self, name: str, plugin: object, version: str) -> None:
        """Add a module, or any other object, that implements hooks."""
        self._add(name, name, lambda: plugin)
        if error := self.broken.get(name):
            raise UserError(f"the plugin {name} could not be loaded: {error}")
        self.sources[name] = Source("object", partial(str, version))

    def add_component(self, kind: str, name: str, cls: type, version: str) -> None:
        """Add one class, which specs can then `use` by this name."""
        self._register(Entry(kind, name, cls, name), given=True)
        self.sources[name] = Source("object", partial(str, version))

    def entries(self, kind: str) -> list[Entry]:
        """What is offered of one kind of component, or of the kind `"preset"`, by name."""
        keys = sorted(key for key in self._entries if key[0] == kind)
        return [entry for key in keys for entry in self._entries[key]]

    def find(self, kind: str, name: str) -> Entry:
        """The one entry with this name."""
        match self._entries.get((kind, name), []):
            case [entry]:
                return entry
            case []:
                raise UserError(f"there is no {kind} named {name!r}. {self._remedy(kind, name)}")
            case rivals:
                owners = " and ".join(entry.distribution for entry in rivals)
                raise UserError(f"{owners} both have a {kind} named {name!r}. Uninstall one.")

    def load(self, kind: str, name: str) -> Any:
        """Import a component's class."""
        return self.class_of(self.find(kind, name))

    def class_of(self, entry: Entry) -> Any:
        """Import an entry's class."""
        try:
            return resolve_name(entry.target) if isinstance(entry.target, str) else entry.target
        except (Exception, SystemExit) as error:
            raise UserError(
                f"the {entry.kind} {entry.name!r} could not be imported from {entry.target}: "
                f"{error!r}. Mend or reinstall {entry.distribution}."
            ) from error

    def _add(
        self, name: str, distribution: str, load: Callable[[], object], *, given: bool = True
    ) -> None:
        try:
            entries = list(_entries(load(), distribution))
        except (Exception, SystemExit) as error:
            self.broken[name] = f"{type(error).__name__}: {error}"
            return
        for entry in entries:
            self._register(entry, given=given)

    def _register(self, entry: Entry, *, given: bool) -> None:
        """What the user gives takes the place of what is installed under the same name."""
        rivals = self._entries[entry.kind, entry.name]
        if given:
            rivals[:] = [rival for rival in rivals if rival.distribution not in self._installed]
        rivals.append(entry)

    def _remedy(self, kind: str, name: str) -> str:
        for entry in self.entries("elsewhere"):
            installed = any(e.distribution == entry.target for e in self.entries("preset"))
            if fnmatch(name, entry.name) and not installed:
                return f"It comes with the package {entry.target}: install that."
        remedy = suggest(name, (entry.name for entry in self.entries(kind)))
        if self.broken:
            remedy += f" Plugins that failed to load (see `vpcore plugins`): {list(self.broken)}."
        return remedy + (" A local plugin needs --plugin FILE." if kind in KINDS else "")


def _entries(plugin: object, distribution: str) -> Iterator[Entry]:
    # A manager for each plugin, so that one bad hook cannot spoil another plugin's results.
    manager = pluggy.PluginManager("vpcore")
    manager.add_hookspecs(hookspecs)
    manager.register(plugin)
    manager.check_pending()
    tables: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
    for hook, kind in HOOKS.items():
        tables[kind] += getattr(manager.hook, hook)()
    tables["elsewhere"] = manager.hook.vpcore_elsewhere()
    tables["preset"] = [
        {path.relative_to(folder).with_suffix("").as_posix(): path}
        for folder in manager.hook.vpcore_presets()
        for path in folder.rglob("*.toml")
    ]
    replayable = any(manager.hook.vpcore_replayable())
    for kind, results in tables.items():
        for table in results:
            for name, target in table.items():
                yield Entry(kind, name, target, distribution, replayable)


def _run_file(file: Path) -> ModuleType:
    module = ModuleType(file.stem)
    vars(module).update(runpy.run_path(str(file)))
    return module


def _package_version(point: EntryPoint) -> str:
    """The version, and a hash, since an editable package changes under one version."""
    module = sys.modules[point.module]
    folders = getattr(module, "__path__", [])
    files = sorted(file for folder in folders for file in Path(folder).rglob("*.py"))
    digest = code_hash(file.read_bytes() for file in files or [Path(str(module.__file__))])
    return f"{point.dist.version if point.dist else 'unknown'} {digest}"


def code_hash(sources: Iterable[bytes]) -> str:
    """A short hash of source code, whatever its line ends."""
    text = b"\0".join(sources).replace(b"\r\n", b"\n")
    return f"sha256:{hashlib.sha256(text).hexdigest()[:16]}"
