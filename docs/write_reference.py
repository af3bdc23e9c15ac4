"""Write the manual's reference pages from the code, into docs/reference."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

import vpcore.api
from vpcore import catalogue, components, layers, testing
from vpcore.cli import main
from vpcore.discovery import KINDS, Plugins
from vpcore.spec.schema import WIRINGS, EvalOptions, TrainOptions

PLUGINS = Plugins()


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
    for name, command in main.commands.items():
        text = command.get_help(click.Context(command, info_name=f"vpcore {name}"))
        yield f"## {name}\n\n```text\n{text}\n```"


def _api() -> Iterator[str]:
    sections = {
        "Functions": [f"api.{n}" for n in vpcore.__all__ if n not in ("UserError", "hookimpl")],
        "What they return and raise": [
            *(f"forecasting.{name}" for name in ("Forecaster", "Stream", "Forecast")),
            *("runs.Run", "graph.Graph", "errors.UserError"),
        ],
        "Hooks and signals": ["hookspecs", "signals", "bounds"],
        "Components": [f"components.{name}" for name in components.__all__],
        "Layers": [f"layers.{name}" for name in layers.__all__],
        "Testing": [f"testing.{name}" for name in testing.__all__],
    }
    yield f"# Python API\n\n{vpcore.api.__doc__} Call each function as `vpcore.NAME`."
    for title, names in sections.items():
        yield f"## {title}"
        yield from (f"::: vpcore.{name}" for name in names)


def _keys() -> Iterator[str]:
    yield "# The core's keys\n\nEach [component](components.md) adds its own."
    wirings = {f"{kind}.NAME": cls for kind, cls in WIRINGS.items()}
    tables = {"data": components.DataOptions, **wirings, "train": TrainOptions, "eval": EvalOptions}
    for name, cls in tables.items():
        yield f"## `[{name}]`\n\n{_options(catalogue.options(cls))}"


def _components() -> Iterator[str]:
    yield "# Components"
    for kind in KINDS:
        yield f"## {kind.title()}s"
        for entry in PLUGINS.entries(kind):
            (item,) = (i for i in catalogue.describe(PLUGINS, entry.name) if i["kind"] == kind)
            yield f"### {entry.name}\n\n{item['about']}\n\n{_options(item['options'])}"


def _presets() -> Iterator[str]:
    yield "# Presets\n\n`vpcore presets NAME` prints one."
    for title, parts in (("Whole specs", False), ("Parts, for `extends`", True)):
        rows = [[f"`{p['name']}`", p["about"]] for p in catalogue.presets(PLUGINS, parts=parts)]
        yield f"## {title}\n\n{_table(['Name', 'What it is'], rows)}"


if __name__ == "__main__":
    (folder := Path(__file__).with_name("reference")).mkdir(exist_ok=True)
    for page in (_cli, _api, _keys, _components, _presets):
        (folder / f"{page.__name__[1:]}.md").write_text("\n\n".join(page()) + "\n", "utf-8")
