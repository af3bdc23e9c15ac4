"""From what a caller gives to a checked spec, or to an open run."""

import os
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from vpcore.api.data_objects import data_path, is_copy, layout_of_clips
from vpcore.api.plugin_objects import PluginList, add_object, load_plugins
from vpcore.discovery import Plugins
from vpcore.errors import UserError, at
from vpcore.progress import say
from vpcore.runs import Run, RunLike
from vpcore.runs.migration import read_spec_file
from vpcore.runs.provenance import versions
from vpcore.spec import Document, Overrides, Spec, read_document, resolve
from vpcore.spec.document import Origin, Table, assignments, plain, pop_parents
from vpcore.spec_writer import fit_spec

SpecLike = str | os.PathLike[str] | Mapping[str, Any]


def spec_name(source: SpecLike) -> str:
    """What a spec's run folder is called by default."""
    return "spec" if isinstance(source, Mapping) else Path(source).stem


def read_spec(source: SpecLike, overrides: Overrides, plugins: Plugins, data: Any = None) -> Spec:
    """Check a file, a preset or a dict. With `data`, fit it to that as `init` would."""
    if isinstance(source, Mapping):
        table = _table(name_objects(plain(source), plugins))
        with at("extends"):
            parents = pop_parents(table)
    elif isinstance(source, str | os.PathLike):
        table, parents = {}, [os.fspath(source)]
    else:
        raise UserError(f"a spec is a file, a preset's name or a dict, not {type(source).__name__}")
    overrides = named_overrides(overrides, plugins)
    document = read_document(parents, plugins, read_spec_file)
    document.lay(table, Origin("the spec", Path.cwd()))
    document = document.overridden(overrides)
    if data is None:
        return resolve(document, plugins)
    path, own = data_path(data, plugins), [*table.items(), *overrides]
    if ("data", "layout") not in document.origins and (layout := layout_of_clips(path)):
        own.append(("data.layout", layout))
    if any(key[:2] == ("data", "path") for key in Document().overridden(own).origins):
        raise UserError("both data= and data.path are given. Leave one of them out.")
    return resolve(fit_spec(path, parents, own, plugins), plugins)


def named_overrides(overrides: Overrides, plugins: Plugins) -> list[tuple[str, Any]]:
    """Overrides as pairs, with their objects named."""
    with at("--set"):
        return [(key, name_objects(value, plugins)) for key, value in assignments(overrides)]


def name_objects(value: Any, plugins: Plugins) -> Any:
    """A value in which any class or module is added to the plugins, and replaced by its name."""
    if isinstance(value, Mapping):
        return {key: name_objects(item, plugins) for key, item in value.items()}
    if isinstance(value, list):
        return [name_objects(item, plugins) for item in value]
    if isinstance(value, type | ModuleType | nn.Module):
        return add_object(plugins, value)
    return value


def _table(keys: Mapping[str, Any]) -> Table:
    """A dict's own keys can be dotted, as in TOML."""
    table: Table = {}
    for dotted, value in keys.items():
        *parents, last = dotted.split(".")
        place = table
        for parent in parents:
            place = place.setdefault(parent, {})
            if not isinstance(place, dict):
                raise UserError(f"the spec sets both {parent} and {dotted}. Remove one.")
        if isinstance(place.get(last), dict) and isinstance(value, dict):
            value = place[last] | value
        place[last] = value
    return table


def open_run(run: RunLike, plugins: PluginList) -> Run:
    """Open a run, and say which it is if the caller did not, and whether its code has changed."""
    opened = Run.open(run, load_plugins(plugins) if plugins else None)
    if run is None:
        say(f"Using {opened.path}, the run last built from this folder.")
    warn_of_changed_code(opened)
    return opened


def warn_of_changed_code(run: Run) -> None:
    """Say which of the code that made a run's weights is now another."""
    for name, version in run.code_changes().items():
        was = run.code.get(name, {}).get("version", "another")
        say(f"The plugin {name} has changed since {run.path} was trained: {was}, now {version}.")
    then, now = run.versions.get("vpcore"), versions()["vpcore"]
    if run.started and then != now:
        say(f"{run.path} was trained with vpcore {then}, and this is {now}.")


def overridden_spec(run: Run, overrides: Overrides, data: Any = None) -> Spec:
    """A run's spec with the caller's overrides and data."""
    plugins = run.spec.plugins
    pairs = named_overrides(overrides, plugins)
    if data is not None:
        if "path" in run.spec.data.cls.refuses():
            raise UserError(f"data=: the data set {run.spec.data.use!r} reads no data of yours")
        pairs.append(("data.path", str(data_path(data, plugins))))
    return run.spec.overridden(pairs)


def require_data(run: Run, spec: Spec) -> None:
    """Say what is needed, if a run's data did not come with it."""
    path = spec.data.options.path
    if path and is_copy(path) and not path.exists():
        streams = ", ".join(map(str, run.streams.values()))
        raise UserError(
            f"{run.path} was built on a Python object ({streams}), whose copy in the cache is "
            "gone. Give that object again, as data=."
        )
