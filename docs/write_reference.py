"""Rewrite the parts of the manual that come from the code: `nox -s reference`.

Those are the pages in docs/reference, and each block of code that follows a comment
`<!-- file: PATH -->`. They are committed, so that the manual reads whole in a clone.
"""

import ast
import copy
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

import vpcore.api
from vpcore import catalogue, components
from vpcore.cli import main
from vpcore.discovery import KINDS, Plugins
from vpcore.spec.schema import WIRINGS, EvalOptions, TrainOptions

ROOT = Path(__file__).parents[1]
PLUGINS = Plugins()
BUNDLED = ("vpcore", "vpcore-plugin-sttr")
"""Other plugins that happen to be installed stay out of the manual."""
NOTICE = "<!-- Written from the code by `nox -s reference`. Do not edit. -->"
INLINED = re.compile(r"(^<!-- file: (\S+) -->\n+```\w+\n).*?(^```$)", re.DOTALL | re.MULTILINE)

API_SECTIONS = {
    "What they return and raise": [
        "forecasting",
        "scoring.Result",
        "runs.Run",
        "graph.Graph",
        "errors.UserError",
    ],
    "Hooks and signals": ["hookspecs", "signals", "bounds"],
    "Components": ["components"],
    "Recordings": ["recordings"],
    "Layers": ["layers"],
    "Testing": ["testing"],
}
"""Modules stand for all their public names."""


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _options(options: list[dict[str, str]]) -> str:
    rows = [
        [*(f"`{o[key]}`" for key in ("option", "type", "default")), o["about"]] for o in options
    ]
    return _table(["Key", "Type", "Default", "Meaning"], rows) if rows else ""


def _cli() -> Iterator[str]:
    yield "# Commands"
    yield "Results go to standard output and messages to standard error. A mistake exits with 2."
    root = click.Context(main, **main.context_settings)
    for name in main.list_commands(root):
        command = main.get_command(root, name)
        context = click.Context(
            command, info_name=f"vpcore {name}", terminal_width=96, **main.context_settings
        )
        yield f"## {name}\n\n```text\n{command.get_help(context)}\n```"


def _api() -> Iterator[str]:
    yield f"# Python API\n\n{inspect.getdoc(vpcore.api)} Call each function as `vpcore.NAME`."
    yield "## Functions"
    for name in vpcore.__all__:
        if inspect.isfunction(function := getattr(vpcore, name)):
            yield from _describe(f"vpcore.{name}", function)
    for title, paths in API_SECTIONS.items():
        yield f"## {title}"
        for path in paths:
            for name, value in _public(f"vpcore.{path}"):
                yield from _describe(name, value)


def _public(path: str) -> Iterator[tuple[str, object]]:
    """The classes and functions that a dotted path stands for, each under its public name."""
    module_name, _, last = path.rpartition(".")
    if last[0].isupper():
        module, names = importlib.import_module(module_name), [last]
    else:
        module = importlib.import_module(path)
        own = [name for name, x in vars(module).items() if getattr(x, "__module__", "") == path]
        names = getattr(module, "__all__", [name for name in own if not name.startswith("_")])
    for name in names:
        value = getattr(module, name)
        is_ours = getattr(value, "__module__", "").startswith("vpcore")
        if is_ours and (inspect.isclass(value) or inspect.isfunction(value)):
            yield f"{module.__name__}.{name}", value


def _describe(name: str, value: object) -> Iterator[str]:
    """A heading, the docstring, and the source without its bodies and private members."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]
    yield f"### `{name}`"
    yield ast.get_docstring(definition) or ""
    if isinstance(definition, ast.FunctionDef):
        lines = _signature(definition)
    else:
        lines = _outline(definition, documented=False)
    yield "```python\n" + "\n".join(lines) + "\n```"


def _signature(function: ast.FunctionDef) -> list[str]:
    marks = [f"@{ast.unparse(mark)}" for mark in function.decorator_list]
    marks = [mark for mark in marks if mark.endswith(("method", "property"))]
    returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    start, arguments = f"def {function.name}(", ast.unparse(function.args).replace("=", " = ")
    if len(start + arguments + returns) < 92:
        return [*marks, f"{start}{arguments}){returns}"]
    one_each = re.sub(r", (?=\*|\w+:)", ",\n", arguments)
    return [*marks, start, *_indented(one_each.splitlines()), f"){returns}"]


def _outline(cls: ast.ClassDef, *, documented: bool) -> list[str]:
    members = _docstring(ast.get_docstring(cls)) if documented else []
    follows_field = False
    for member in cls.body:
        match member:
            case ast.FunctionDef(name=name) if name[0] != "_" or name in ("__init__", "__call__"):
                about = _docstring(ast.get_docstring(member))
                members += ["", *_signature(member), *_indented(about)]
            case ast.ClassDef():
                members += ["", *_outline(member, documented=True)]
            case ast.AnnAssign(target=ast.Name(id=name)) if name[0] != "_":
                field = copy.copy(member)
                field.value = None if isinstance(field.value, ast.Call) else field.value
                members.append(ast.unparse(field))
            case ast.Expr(value=ast.Constant(value=str(text))) if follows_field:
                members += _docstring(inspect.cleandoc(text))
        follows_field = isinstance(member, ast.AnnAssign) and ast.unparse(member)[0] != "_"
    bases = f"({', '.join(map(ast.unparse, cls.bases))})" if cls.bases else ""
    members = "\n".join(members).strip().splitlines()
    return [f"class {cls.name}{bases}{':' if members else ''}", *_indented(members)]


def _docstring(text: str | None) -> list[str]:
    return f'"""{text}"""'.splitlines() if text else []


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}".rstrip() for line in lines]


def _keys() -> Iterator[str]:
    yield "# The core's keys\n\nEach [component](components.md) adds its own."
    wirings = {f"{kind}.NAME": cls for kind, cls in WIRINGS.items()}
    tables = {"data": components.DataOptions, **wirings, "train": TrainOptions, "eval": EvalOptions}
    for name, cls in tables.items():
        yield f"## `[{name}]`\n\n{_options(catalogue.options(cls))}"


def _components() -> Iterator[str]:
    yield "# Components"
    for kind in KINDS:
        names = sorted(e.name for e in PLUGINS.entries(kind) if e.distribution in BUNDLED)
        if names:
            yield f"## {kind.title()}{'es' if kind.endswith('s') else 's'}"
        for name in names:
            (item,) = (i for i in catalogue.describe(PLUGINS, name) if i["kind"] == kind)
            yield from (f"### {name}", item["about"], _options(item["options"]))


def _presets() -> Iterator[str]:
    yield "# Presets\n\n`vpcore presets NAME` prints one."
    for title, parts in (("Whole specs", False), ("Parts, for `extends`", True)):
        presets = catalogue.presets(PLUGINS, parts=parts)
        rows = [[f"`{p['name']}`", p["about"]] for p in presets if p["distribution"] in BUNDLED]
        yield f"## {title}\n\n{_table(['Name', 'What it is'], sorted(rows))}"


def reference_pages() -> dict[Path, str]:
    """The text that each page in docs/reference should have."""
    pages = {
        "cli": _cli,
        "api": _api,
        "keys": _keys,
        "components": _components,
        "presets": _presets,
    }
    return {
        ROOT / "docs" / "reference" / f"{name}.md": "\n\n".join(filter(None, [*page(), NOTICE]))
        + "\n"
        for name, page in pages.items()
    }


def pages_with_examples() -> dict[Path, str]:
    """The text that each page should have that shows a file of the repository."""

    def inlined(match: re.Match[str]) -> str:
        return match[1] + (ROOT / match[2]).read_text(encoding="utf-8") + match[3]

    paths = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    texts = {path: path.read_text(encoding="utf-8") for path in paths}
    return {
        path: INLINED.sub(inlined, text) for path, text in texts.items() if INLINED.search(text)
    }


if __name__ == "__main__":
    for path, text in (pages_with_examples() | reference_pages()).items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8", newline="\n")
