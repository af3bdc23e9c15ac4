"""Presets tie plugins to each other where import-linter cannot see it."""

import tomllib
from collections import defaultdict
from pathlib import Path

from helpers import PLUGINS, ROOT
from vpcore.discovery import KINDS


def plugin_of(entry):
    if isinstance(entry.target, Path):
        return next(part for part in entry.target.parts[::-1] if part.startswith("vpcore_"))
    return entry.target.partition(".")[0]


def named(table, kind=None):
    """The kind and the name of all that a preset's own table names."""
    for key, value in table.items():
        names = [value] if isinstance(value, str) else value
        if key == "use":
            yield kind, value
        elif key in ("extends", "metrics", "optimizer") or (key == "loss" and kind == "head"):
            kinds = {"extends": "preset", "optimizer": "optimizer"}
            yield from ((kinds.get(key, "metric"), name) for name in names)
        elif isinstance(value, dict):
            is_kind = kind is None and key in (*KINDS, "data")
            yield from named(value, key.replace("data", "dataset") if is_kind else kind)


def test_presets_use_the_plugins_that_are_declared():
    owners = {(e.kind, e.name): e for kind in (*KINDS, "preset") for e in PLUGINS.entries(kind)}
    found = defaultdict(set)
    for preset in PLUGINS.entries("preset"):
        if preset.target.is_relative_to(ROOT / "plugins"):
            used = set(named(tomllib.loads(preset.target.read_text(encoding="utf-8"))))
            others = {plugin_of(owners[key]) for key in used & owners.keys()} - {plugin_of(preset)}
            found[plugin_of(preset).removeprefix("vpcore_")] |= others
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    assert project["tool"]["vpcore"]["presets-use"] == {
        plugin: sorted(other.removeprefix("vpcore_") for other in others)
        for plugin, others in found.items()
    }
