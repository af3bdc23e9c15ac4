"""`vpcore init`: from a user's files to a spec that trains as it is."""

import os
import shlex
from pathlib import Path
from typing import Any

import tomli_w

from vpcore.atomic import replacing, write_text
from vpcore.components import Dataset, Survey
from vpcore.data import Clips, open_dataset
from vpcore.discovery import Plugins
from vpcore.errors import UserError
from vpcore.graph import units
from vpcore.graph.summary import outline
from vpcore.media import pictures
from vpcore.runs.building import check_spec
from vpcore.spec import Document, Overrides, Spec, read_document, resolve
from vpcore.spec.document import Origin, Table

PREVIEW_CLIPS, PREVIEW_STEPS = 4, 10
REMARKS = {
    "path": "relative to this file",
    "context": "frames seen",
    "horizon": "frames predicted",
    "size": "height, width",
    "channels": "1 is grey, 3 is colour",
    "fps": "frames a second",
    "layout": "N clips, T time, H height, W width, C channels, J joints, D coordinates",
    "range": "low and high, in the data's own units",
    "steps": "or a budget in time: minutes = 5",
}


def write_spec(
    data: Path, output: Path, preset: str | None, overrides: Overrides, plugins: Plugins
) -> list[str]:
    """Write the spec and a picture beside it, and return what was found."""
    if not data.exists():
        raise UserError(f"{data} does not exist. Name a file or a folder.")
    if output.suffix.lower() != ".toml":
        raise UserError(f"-o {output}: a spec's name ends in .toml")
    if output.exists():
        raise UserError(f"{output} exists already. Delete it, or name another with -o.")
    own = Document().overridden(overrides).table
    given = own.setdefault("data", {})
    if not isinstance(given, dict):
        raise UserError(f"--set data={given!r}: set one of its keys, such as data.context=4")
    source = {"use": given.get("use") or _reader(data, plugins), "path": str(data)}

    def spec_of(extends: list[str], table: Table) -> Spec:
        document = read_document(extends, plugins)
        document.lay(table, Origin("--set", Path.cwd()))
        return resolve(document, plugins)

    first = open_dataset(spec_of([], {"data": source | given}), {})
    extends = [preset] if preset else first.survey().extends
    # How long a clip the model wants is known only now, and decides what fits the data.
    base = spec_of(extends, {"data": source | given})
    dataset = open_dataset(base, {})
    survey = dataset.survey()
    window = {"context": base.data.options.context, "horizon": base.data.options.horizon}
    table: Table = {"data": source | window | survey.keys | given}
    table |= _fitting(base, dataset) | {"train": {"steps": base.train.steps}}
    document = Document(table).overridden(overrides)
    spec = spec_of(extends, document.table)
    run = check_spec(output, spec, {})

    picture = output.with_suffix(".preview.png")
    _preview(spec, picture)
    document.table["data"]["path"] = _relative(data, output.parent)
    parents = [
        _relative(Path(p), output.parent) if p.lower().endswith(".toml") else p for p in extends
    ]
    write_text(output, _text(parents, document.table))
    return _report(survey, run.summary, output, picture)


def _reader(data: Path, plugins: Plugins) -> str:
    names = [entry.name for entry in plugins.entries("dataset")]
    willing = []
    for name in names:
        try:
            willing += [name] * plugins.load("dataset", name).recognises(data)
        except UserError:
            continue  # a broken plugin breaks nothing else
    if not willing:
        raise UserError(f"{data} holds no videos, images, arrays or BVH files that vpcore can read")
    if len(willing) > 1:
        choices = " or ".join(f"--set data.use={name}" for name in willing)
        raise UserError(
            f"{data} holds several kinds of data. Name one file or subfolder, or add {choices}."
        )
    return willing[0]


def _fitting(spec: Spec, dataset: Dataset) -> Table:
    """Take out a preset's heads whose labels this data lacks, and metrics that cannot score it."""
    lacking = spec.heads_without(dataset.streams)
    some_are_left = len(lacking) < len(spec.heads_without(()))
    table: Table = {"head": dict.fromkeys(lacking, False)} if lacking and some_are_left else {}
    signal = next(iter(dataset.streams.values()))
    choices = {name: spec.metrics[name] for name in spec.eval.metrics}
    fits = [
        n
        for n, c in choices.items()
        if signal.kind not in c.cls.kinds or not c.cls.objection(c.options, signal)
    ]
    return table | ({"eval": {"metrics": fits}} if len(fits) < len(choices) else {})


def _preview(spec: Spec, path: Path) -> None:
    """A row for each of a few training clips, and for each of their streams."""
    dataset = open_dataset(spec, {})
    clips = Clips(dataset, "train", outline(spec, dataset.streams).window())
    batch = clips.drawn(range(min(PREVIEW_CLIPS, clips.size)), seed=0)
    hop = -(-clips.window.length // PREVIEW_STEPS)
    rows = []
    for clip in range(min(PREVIEW_CLIPS, clips.size)):
        frames: list[Any] = [None] * PREVIEW_STEPS
        for name, signal in dataset.streams.items():
            steps = units.to_scored(
                units.to_model(batch.streams[name][clip, ::hop], signal), signal
            )
            zoom = max(1, 128 // max(signal.size or (128,)))
            rows.append(
                [
                    pictures.draw(step, signal, zoom, under)
                    for step, under in zip(steps.numpy(), frames, strict=False)
                ]
            )
            frames = rows[-1] if signal.kind == "image" else frames
    with replacing(path) as draft:
        pictures.tiled(rows).save(draft)


def _relative(path: Path, folder: Path) -> str:
    return (
        str(path)
        if path.is_absolute()
        else Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    )


def _text(extends: list[str], table: Table) -> str:
    def line(key: str, value: Any) -> str:
        if isinstance(value, list) and not any(isinstance(item, dict | list) for item in value):
            items = (tomli_w.dumps({"x": item}).removeprefix("x = ").rstrip() for item in value)
            return f"{key} = [{', '.join(items)}]"
        return tomli_w.dumps({key: value}).rstrip()

    lines = [
        "# Train it with `vpcore train`. `vpcore presets NAME` prints what it extends.",
        line("extends", extends[0] if len(extends) == 1 else extends),
    ]
    for section, keys in sorted(table.items(), key=lambda item: isinstance(item[1], dict)):
        if not isinstance(keys, dict) or any(isinstance(value, dict) for value in keys.values()):
            lines += ["", tomli_w.dumps({section: keys}).rstrip()]
            continue
        lines += ["", f"[{section}]"]
        lines += [
            line(k, v) + (f"  # {REMARKS[k]}" if k in REMARKS else "") for k, v in keys.items()
        ]
    return "\n".join(lines) + "\n"


def _report(survey: Survey, summary: dict[str, Any], output: Path, picture: Path) -> list[str]:
    clips = ", ".join(f"{count:,} {split}" for split, count in summary["clips"].items())
    return [
        *survey.found,
        f"windows of {summary['context']} to {summary['horizon']} frames: {clips}",
        f"Wrote {output}, and {picture}, which shows what the model will see.",
        f"Next: vpcore train {shlex.quote(str(output))}",
    ]
