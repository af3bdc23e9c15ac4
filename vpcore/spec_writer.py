"""`vpcore init`: from a user's files to a spec that trains as it is."""

import os
import shlex
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import attrs
import tomli_w

from vpcore.atomic import write_text
from vpcore.components import Dataset, Survey
from vpcore.data import Clips, open_dataset
from vpcore.discovery import Plugins
from vpcore.errors import UserError, some
from vpcore.graph import units
from vpcore.graph.sizes import cropped_streams
from vpcore.graph.summary import outline
from vpcore.media.lead_times import lead_time
from vpcore.media.sheets import Grid, sheet
from vpcore.runs import outputs
from vpcore.runs.building import check_spec
from vpcore.runs.migration import read_spec_file
from vpcore.spec import Document, Overrides, Spec, read_document, resolve
from vpcore.spec.document import Origin, Table, assignments
from vpcore.spec.schema import WIRINGS

PREVIEW_CLIPS, PREVIEW_STEPS, PREVIEW_CHANNELS = 4, 8, 8
MAX_SURVEYS = 4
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


@attrs.define
class _Draft:
    """A spec in the making: what it extends, what is chosen for the data, and what the user set."""

    plugins: Plugins
    extends: list[str]
    chosen: Table
    overrides: Overrides
    remarks: list[str] = attrs.Factory(list)

    def document(self, more: Table | None = None) -> Document:
        document = read_document(self.extends, self.plugins, read_spec_file)
        for table in (self.chosen, more or {}):
            document.lay(table, Origin("vpcore init", Path.cwd()))
        return document.overridden(self.overrides)

    def spec(self, more: Table | None = None) -> Spec:
        return resolve(self.document(more), self.plugins)

    def choose(self, table: Table, *, defer: bool = False) -> None:
        """Add to the choices. With `defer`, keys that the user's own spec files set are kept."""
        origins = self.document().origins
        theirs = {key for key, origin in origins.items() if origin.label.lower().endswith(".toml")}
        for section, keys in table.items():
            own = {k: v for k, v in keys.items() if not (defer and (section, k) in theirs)}
            if own:
                self.chosen[section] = self.chosen.get(section, {}) | own


def fit_spec(data: Path, parents: list[str], own: Table, plugins: Plugins) -> Document:
    """A spec fitted to some data as `init` would fit it. Nothing is written.

    If neither `parents` nor `own` has a model, the data chooses the preset.
    """
    return _fit(data, parents, own, plugins)[0].document()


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
    draft, dataset, survey = _fit(data, [preset] if preset else [], overrides, plugins)
    spec = draft.spec()
    if not spec.train.minutes:
        draft.choose({"train": {"steps": spec.train.steps}})
    summary = check_spec(output, spec, {}).summary
    picture = _preview(spec, dataset, output)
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
    for key, value in assignments(overrides):
        if value is False and len(parts := key.split(".")) == 2:
            table.setdefault(parts[0], {})[parts[1]] = False
    return table


def _fit(
    data: Path, parents: list[str], overrides: Overrides, plugins: Plugins
) -> tuple[_Draft, Dataset, Survey]:
    if not data.exists():
        raise UserError(f"{data} does not exist. Name a file or a folder.")
    given = Document().overridden(overrides).table.get("data", {})
    if not isinstance(given, dict):
        raise UserError(f"--set data={given!r}: set one of its keys, such as data.context=4")
    source = {"use": given.get("use") or _reader(data, plugins), "path": str(data)}
    draft = _Draft(plugins, parents, {"data": source}, overrides)
    if not _has_model(table := draft.document().table):
        bare = _Draft(plugins, parents, {"data": source}, {"data": table["data"]})
        draft.extends = [*open_dataset(bare.spec(), {}).survey().extends, *parents]
    # Each choice can bring another: a shorter window moves the split, and so what it covers.
    for _ in range(MAX_SURVEYS):
        spec = draft.spec()
        dataset = open_dataset(spec, {})
        survey, options = dataset.survey(), spec.data.options
        window = {"context": options.context, "horizon": options.horizon}
        draft.choose({"data": window | survey.keys}, defer=True)
        if draft.spec().data == spec.data:
            break
    _fit_heads(draft, dataset)
    _fit_scoring(draft, dataset, survey)
    _fit_inputs(draft, dataset)
    _fit_crop(draft, dataset)
    return draft, dataset, survey


def _has_model(table: Table) -> bool:
    return all(
        isinstance(nodes := table.get(kind), dict)
        and any(isinstance(node, dict) and "use" in node for node in nodes.values())
        for kind in ("predictor", "head")
    )


def _reader(data: Path, plugins: Plugins) -> str:
    willing = []
    for entry in plugins.entries("dataset"):
        try:
            cls = plugins.load("dataset", entry.name)
        except UserError:
            continue  # a broken plugin breaks nothing else
        if cls.recognises(data):
            willing.append(entry.name)
    if not willing:
        raise UserError(
            f"{data} holds no videos, images, arrays, NetCDF, Zarr or BVH that vpcore can read"
        )
    if len(willing) > 1:
        choices = " or ".join(f"--set data.use={name}" for name in willing)
        raise UserError(
            f"{data} holds several kinds of data. Name one file or subfolder, or add {choices}."
        )
    return willing[0]


def _fit_heads(draft: _Draft, dataset: Dataset) -> None:
    """Take out a preset's heads whose labels this data lacks."""
    spec = draft.spec()
    lacking = spec.heads_without(dataset.streams)
    if len(lacking) < len(spec.heads_without(())):
        draft.choose({"head": dict.fromkeys(lacking, False)})


def _fit_scoring(draft: _Draft, dataset: Dataset, survey: Survey) -> None:
    """Take the metrics that the data suggests, or else the preset's, if they can score it."""
    draft.choose(survey.tables, defer=True)
    spec, signal = draft.spec(), next(iter(dataset.streams.values()))
    fitting = [
        name
        for name in spec.eval.metrics
        if signal.kind not in (metric := spec.metrics[name]).cls.kinds
        or not metric.cls.objection(metric.options, signal)
    ]
    if len(fitting) < len(spec.eval.metrics):
        draft.choose({"eval": {"metrics": fitting}})
    for name in survey.tables.get("metric", {}).keys() - set(draft.spec().eval.metrics):
        draft.chosen.get("metric", {}).pop(name, None)
    draft.chosen = {section: keys for section, keys in draft.chosen.items() if keys}


def _fit_inputs(draft: _Draft, dataset: Dataset) -> None:
    """Wire the inputs, and where values are missing, to each predictor that can read them."""
    streams, spec = dataset.streams, draft.spec()
    first = next(iter(streams))
    wires = [f"{first}.valid"] if streams[first].missing else []
    wires += [name for name, signal in streams.items() if signal.role != "observed"]
    wired = {wire for node in spec.nodes.values() for wire in getattr(node.wiring, "from_", ())}
    unread = dict.fromkeys(wires, "no predictor of this model takes further inputs")
    for name, node in spec.nodes.items():
        if not getattr(node.choice.cls, "takes_conditions", False):
            continue
        for wire in (wire for wire in wires if wire not in wired):
            present = getattr(draft.spec().nodes[name].wiring, "from_", ())
            more = {"predictor": {name: {"from": [*present, wire]}}}
            try:
                trial = draft.spec(more)
                outline(trial, streams)
            except UserError as error:
                if wire in unread:
                    unread[wire] = str(error).rstrip(".")
                continue
            if wire in getattr(trial.nodes[name].wiring, "from_", ()):
                draft.choose(more)
                unread.pop(wire, None)
            elif wire in unread:
                unread[wire] = f"predictor.{name}.from is set without it"
    for reason in dict.fromkeys(unread.values()):
        if names := [w for w, why in unread.items() if why == reason and w not in wired]:
            draft.remarks.append(f"The model does not read {some(names)}: {reason}.")


def _fit_crop(draft: _Draft, dataset: Dataset) -> None:
    """Crops are no use to a model whose weights are made for one size."""
    spec = draft.spec()
    if not (spec.data.options.crop and "crop" in draft.chosen["data"]):
        return
    whole, cropped = (
        [weight.shape for weight in outline(spec, streams).parameters()]
        for streams in (dataset.streams, cropped_streams(spec, dataset.streams))
    )
    if whole != cropped:
        draft.chosen["data"]["crop"] = False
        draft.remarks.append("This model is made for one size, so it trains on whole frames.")


def _preview(spec: Spec, dataset: Dataset, output: Path) -> Path:
    """A few training clips of each stream, under a name that no file of the user's has."""
    clips = Clips(dataset, "train", outline(spec, dataset.streams).window())
    size = next(iter(dataset.streams.values())).size or (1, 1)
    batch = clips.drawn(range(min(PREVIEW_CLIPS if max(size) <= 1024 else 1, clips.size)), seed=0)
    times = range(0, clips.window.length, -(-clips.window.length // PREVIEW_STEPS))
    grids: list[Grid] = []
    for name, signal in dataset.streams.items():
        values, columns = batch.streams[name], []
        if signal.role != "static":
            now, stride = clips.window.context - 1, spec.data.options.stride
            fps = next(iter(dataset.streams.values())).fps
            values, columns = values[:, times], [lead_time(t - now, fps, stride) for t in times]
        if signal.variables or signal.role == "action":
            signal = signal.select(range(min(signal.channels, PREVIEW_CHANNELS)))
            values = values[:, :, : signal.channels]
        steps, under = units.as_scored(values, signal).numpy(), next(iter(grids), None)
        grids.append(Grid(name, steps, signal, rows=batch.names, columns=columns, under=under))
    path = next(filter(_is_free, _preview_names(output)))
    with outputs.output(path, "preview") as draft:
        sheet(grids, side=128).save(draft)
    return path


def _preview_names(output: Path) -> Iterator[Path]:
    yield output.with_suffix(".preview.png")
    yield from (output.with_suffix(f".preview-{number}.png") for number in count(2))


def _is_free(path: Path) -> bool:
    """Whether nothing is there, or an earlier preview."""
    try:
        outputs.check_output(path, "preview")
    except UserError:
        return not os.path.lexists(path)
    return not path.is_dir()


def _relative(path: Path, folder: Path) -> str:
    return (
        str(path)
        if path.is_absolute()
        else Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    )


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
                lines.append(
                    _assignment(key, value) + (f"  # {REMARKS[key]}" if has_remark else "")
                )
    return "\n".join(lines) + "\n"
