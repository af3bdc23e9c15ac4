"""Which code a run was made with. A run holds no code, so it can only notice a change."""

import platform
from collections.abc import Iterator, Mapping
from importlib.metadata import version

import attrs

from vpcore.components import Component
from vpcore.discovery import KINDS, Plugins
from vpcore.spec import Choice, NodeSpec, Spec

Code = dict[str, dict[str, str]]
"""For each plugin that is not part of vpcore, its `"kind"`, its `"version"`, and the names of
the components that it `"supplies"`, a line each."""

_REMEDIES = {
    "package": "the plugin package {name} ({version}). Install it",
    "file": "the plugin file {name}. Give it with --plugin FILE",
    "object": "the Python object {name}. Pass it as plugins=[{name}]",
}


def versions() -> dict[str, str]:
    """Of what every run depends on."""
    packages = {name: version(name) for name in ("vpcore", "torch", "numpy")}
    return packages | {"python": platform.python_version()}


def code_of(spec: Spec) -> Code:
    """The plugins that supply a spec's components, as they are now."""
    supplied = _suppliers(spec)
    return {
        name: {
            "kind": source.kind,
            "version": source.version(),
            "supplies": "\n".join(supplied[name]),
        }
        for name, source in spec.plugins.sources.items()
        if name in supplied and name != "vpcore"
    }


def _suppliers(spec: Spec) -> dict[str, list[str]]:
    """For each plugin, the components of it that a spec uses, as `"kind name"`."""
    used = [(choice.use, choice.cls) for choice in _choices(attrs.asdict(spec, recurse=False))]
    names = {name for name, _ in used}
    found: dict[str, list[str]] = {}
    for entry in (entry for kind in KINDS for entry in spec.plugins.entries(kind)):
        if entry.name in names and (entry.name, spec.plugins.class_of(entry)) in used:
            found.setdefault(entry.distribution, []).append(f"{entry.kind} {entry.name}")
    return found


def replaced_by_bundled(recorded: Code, spec: Spec) -> bool:
    """Whether vpcore's own component now stands in for a plugin's of the same name."""
    theirs = {
        name for plugin in recorded.values() for name in plugin.get("supplies", "").split("\n")
    }
    return bool(theirs and theirs.intersection(_suppliers(spec).get("vpcore", ())))


def _choices(value: object) -> Iterator[Choice[Component, object]]:
    if isinstance(value, Choice):
        yield value
    elif isinstance(value, NodeSpec):
        yield value.choice
    elif isinstance(value, Mapping):
        for item in value.values():
            yield from _choices(item)


def changes(recorded: Code, present: Code) -> dict[str, str]:
    """The present version of each plugin that differs. A file may have been renamed."""
    known = {plugin["version"] for plugin in recorded.values()}
    return {
        name: plugin["version"]
        for name, plugin in present.items()
        if plugin["version"] not in known
    }


def missing(recorded: Code, plugins: Plugins) -> list[str]:
    """For each recorded plugin that is not loaded, what it is and how to supply it."""
    return [
        _REMEDIES[plugin["kind"]].format(name=name, version=plugin["version"].partition(" ")[0])
        for name, plugin in recorded.items()
        if name not in plugins.sources
    ]
