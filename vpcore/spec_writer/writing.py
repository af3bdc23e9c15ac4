"""The spec as a file, and what `init` says."""

import os
import shlex
from pathlib import Path
from typing import Any

import tomli_w

from vpcore.atomic import write_text
from vpcore.discovery import Plugins
from vpcore.errors import UserError
from vpcore.runs.building import check_spec
from vpcore.spec import Document, Overrides
from vpcore.spec.document import Table, assignments
from vpcore.spec.schema import WIRINGS
from vpcore.spec_writer.fitting import fit
from vpcore.spec_writer.preview import write_preview

REMARKS = {
    "path": "relative to this file",
    "context": "frames seen",
    "horizon": "frames predicted",
    "size": "height, width",
    "crop": "height and width in training; forecasts cover the whole grid",
    "channels": "1 is grey, 3 is colour",
    "fps": "frames a second",
    "layout": "N clips, T time, H height, W width, C channels, J joints, D coordinates",
    "range": "low and high, in the data's own units",
    "missing": "left out of losses and scores",
    "period": "frames in one cycle",
    "cycles": "the time within each is a known input",
    "floor": "no forecast is lower",
    "ceiling": "no forecast is higher",
    "steps": "or a budget in time: minutes = 5",
}


def write_spec(
    data: Path, output: Path, preset: str | None, overrides: Overrides, plugins: Plugins
) -> list[str]:
    """Write the spec and a picture beside it, and return what was found."""
    if output.suffix.lower() != ".toml":
        raise UserError(f"-o {output}: a spec's name ends in .toml")
    if os.path.lexists(output):
        raise UserError(f"{output} exists already. Delete it, or name another with -o.")
    path = _relative(data, output.parent)
    if path != path.encode(errors="replace").decode():
        raise UserError(f"{path!a} is not UTF-8, so a spec cannot hold it. Rename it.")
    draft, dataset, survey = fit(data, [preset] if preset else [], overrides, plugins)
    spec = draft.spec()
    if not spec.train.minutes:
        draft.choose({"train": {"steps": spec.train.steps}})
    summary = check_spec(output, spec, {}, dataset).summary
    picture = write_preview(spec, dataset, output)
    table = _overridden(draft.chosen, overrides)
    table["data"]["path"] = path
    parents = [
        _relative(Path(name), output.parent) if name.lower().endswith(".toml") else name
        for name in draft.extends
    ]
    write_text(output, _text(parents, table))
    clips = ", ".join(f"{number:,} {split}" for split, number in summary["clips"].items())
    return [
        *survey.found,
        *dataset.describe_splits(),
        f"windows of {summary['context']} to {summary['horizon']} frames: {clips}",
        *draft.remarks,
        f"Wrote {output}, and {picture}, which shows what the model will see.",
        f"Next: vpcore train {shlex.quote(str(output))}",
    ]


def _overridden(table: Table, overrides: Overrides) -> Table:
    """With the overrides. Those that take out a node must stay, to act on what is extended."""
    table = Document(table).overridden(overrides).table
    for key, value in dict(assignments(overrides)).items():
        if value is False and key.count(".") == 1:
            section, name = key.split(".")
            table.setdefault(section, {})[name] = False
    return table


def _relative(path: Path, folder: Path) -> str:
    if path.is_absolute():
        return str(path)
    return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()


def _inline(value: Any) -> str:
    """A TOML value on one line."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, dict):
        pairs = ", ".join(_assignment(*item) for item in value.items())
        return f"{{ {pairs} }}" if value else "{}"
    return tomli_w.dumps({"x": value}).removeprefix("x = ").rstrip()


def _key(name: str) -> str:
    return tomli_w.dumps({name: 0}).removesuffix(" = 0\n")


def _assignment(key: str, value: Any) -> str:
    return f"{_key(key)} = {_inline(value)}"


def _text(extends: list[str], table: Table) -> str:
    lines = ["# Train it with `vpcore train`. `vpcore presets NAME` prints what it extends."]
    if extends:
        lines.append(_assignment("extends", extends[0] if len(extends) == 1 else extends))
    # In TOML, top-level values must come before the first table.
    for section, keys in sorted(table.items(), key=lambda item: isinstance(item[1], dict)):
        if not isinstance(keys, dict):
            lines.append(_assignment(section, keys))
            continue
        nodes = {k: v for k, v in keys.items() if isinstance(v, dict) and section in WIRINGS}
        tables = {f"{section}.{_key(name)}": own for name, own in nodes.items()}
        if rest := {key: value for key, value in keys.items() if key not in nodes}:
            tables = {section: rest} | tables
        for header, own in tables.items():
            lines += ["", f"[{header}]"]
            for key, value in own.items():
                has_remark = section in ("data", "train") and key in REMARKS
                remark = f"  # {REMARKS[key]}" if has_remark else ""
                lines.append(_assignment(key, value) + remark)
    return "\n".join(lines) + "\n"
