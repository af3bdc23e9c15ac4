"""`vpcore new-plugin`: an installable project with one working component, a preset and tests."""

import re
from importlib.resources import files
from pathlib import Path
from string import Template

from vpcore.atomic import write_text
from vpcore.discovery import SCAFFOLDED_KINDS, Plugins
from vpcore.errors import UserError, suggest


def new_plugin(name: str, kind: str = "predictor") -> Path:
    """Write `./vpcore-plugin-NAME`, and return that folder."""
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise UserError(
            f"{name!r} cannot name a plugin. Use small letters, digits and -, as in my-gru."
        )
    if kind not in SCAFFOLDED_KINDS:
        raise UserError(f"there is no kind {kind!r}. {suggest(kind, SCAFFOLDED_KINDS)}")
    folder, use = Path(f"vpcore-plugin-{name}"), name.replace("-", "_")
    if folder.exists():
        raise UserError(f"{folder} exists already. Choose another name.")
    for entry in Plugins().entries(kind):
        if entry.name == use:
            raise UserError(
                f"{entry.distribution} has a {kind} named {use!r}. Choose another name."
            )
    package = f"vpcore_plugin_{use}"
    words = {"name": name, "use": use, "kind": kind, "package": package}
    words["cls"] = use.title().replace("_", "") + kind.title()
    templates = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"{package}/__init__.py": "hooks.py",
        f"{package}/{kind}.py": f"{kind}/component.py",
        f"{package}/presets/{name}-demo.toml": f"{kind}/preset.toml",
        "tests/test_contract.py": f"{kind}/test.py",
        "tests/test_preset.py": "test_preset.py",
    }
    for path, template in templates.items():
        text = (files(__package__) / "templates" / f"{template}.in").read_text(encoding="utf-8")
        write_text(folder / path, Template(text).substitute(words))
    return folder
