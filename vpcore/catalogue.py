"""What is installed, described from the code itself: for `vpcore plugins` and for the manual."""

import ast
import inspect
import json
import textwrap
from itertools import pairwise
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from vpcore.discovery import KINDS, Plugins
from vpcore.errors import UserError, suggest


def components(plugins: Plugins) -> list[dict[str, str]]:
    """The kind, name and distribution of every component. Nothing is imported."""
    entries = (entry for kind in KINDS for entry in plugins.entries(kind))
    return [{"kind": e.kind, "name": e.name, "distribution": e.distribution} for e in entries]


def presets(plugins: Plugins, *, parts: bool = False) -> list[dict[str, str]]:
    """Each whole preset, or each part, with the comment on its first line."""
    found = []
    for entry in plugins.entries("preset"):
        if ("/" in entry.name) == parts:
            first = entry.target.read_text(encoding="utf-8-sig").partition("\n")[0]
            about = first.lstrip("# ") if first.startswith("#") else ""
            found.append({"name": entry.name, "about": about, "distribution": entry.distribution})
    return found


def describe(plugins: Plugins, name: str) -> list[dict[str, Any]]:
    """The documentation and options of the components with this name; kinds can share one."""
    everything = components(plugins)
    found = [item for item in everything if item["name"] == name]
    if not found:
        remedy = suggest(name, {item["name"] for item in everything})
        raise UserError(f"there is no component named {name!r}. {remedy}")
    classes = [plugins.load(item["kind"], name) for item in found]
    return [
        item | {"about": inspect.getdoc(cls), "options": _honoured(cls)}
        for item, cls in zip(found, classes, strict=True)
    ]


def _honoured(component: Any) -> list[dict[str, str]]:
    refused = component.refuses() if hasattr(component, "refuses") else ()
    return [option for option in options(component.Options) if option["option"] not in refused]


def options(cls: type) -> list[dict[str, str]]:
    """The key, type, default and documentation of each field of an options class."""
    import attrs

    about = {
        name: text for base in reversed(cls.__mro__) for name, text in _docstrings(base).items()
    }
    found = []
    for field in attrs.fields(attrs.resolve_types(cls)):
        default: Any = field.default
        default = default.factory() if hasattr(default, "factory") else default
        shown = "required" if default is attrs.NOTHING else json.dumps(default, default=str)
        found.append(
            {
                "option": field.name.rstrip("_"),
                "type": _type_name(field.type),
                "default": "unset" if default is None else shown,
                "about": about.get(field.name, ""),
            }
        )
    return found


def _docstrings(cls: type) -> dict[str, str]:
    """The string that follows each field. Python does not keep these, so read the source."""
    try:
        definition: Any = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0]
    except (OSError, TypeError):
        return {}
    found = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(
                value=ast.Constant(value=str(text))
            ):
                found[name] = " ".join(text.split())
    return found


def _type_name(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _type_name(parts[0])
    if origin is Literal:
        return ", ".join(map(json.dumps, parts))
    if origin is tuple:
        return f"[{', '.join('...' if part is ... else _type_name(part) for part in parts)}]"
    if origin is dict:
        return f"table of {_type_name(parts[1])}"
    if parts:
        return " or ".join(_type_name(part) for part in parts if part is not NoneType)
    return str(kind.__name__.lower())
