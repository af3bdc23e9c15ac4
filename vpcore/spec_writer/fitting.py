"""Choose a reader, a preset and keys that suit a user's data."""

from pathlib import Path

import attrs

from vpcore.components import Dataset, Survey
from vpcore.data import open_dataset
from vpcore.discovery import Plugins
from vpcore.errors import UserError, some
from vpcore.graph.sizes import cropped_streams
from vpcore.graph.summary import outline
from vpcore.media import files
from vpcore.recordings import Reader
from vpcore.runs.migration import read_spec_file
from vpcore.spec import Document, Overrides, Spec, read_document, resolve
from vpcore.spec.document import Origin, Table

MAX_SURVEYS = 4
MAX_STRAY_FILES, MAX_STRAY_SHARE = 3, 0.1
"""So few files of one kind, with so little of a folder's bytes, are not its data."""


@attrs.define
class Draft:
    """A spec in the making: what it extends, what is chosen for the data, and what the user set."""

    plugins: Plugins
    extends: list[str]
    chosen: Table
    overrides: Overrides
    remarks: list[str] = attrs.Factory(list)
    _opened: Dataset | None = None

    def dataset(self, spec: Spec) -> Dataset:
        """A spec's data set, which is opened again only if its options have changed."""
        if self._opened is None or self._opened.options != spec.data.options:
            self._opened = open_dataset(spec, {})
        return self._opened

    def document(self, more: Table | None = None) -> Document:
        """The presets, then the choices and `more`, then the user's overrides."""
        document = read_document(self.extends, self.plugins, read_spec_file)
        for table in (self.chosen, more or {}):
            document.lay(table, Origin("vpcore init", Path.cwd()))
        return document.overridden(self.overrides)

    def spec(self, more: Table | None = None) -> Spec:
        """That document, checked."""
        return resolve(self.document(more), self.plugins)

    def choose(self, table: Table, *, defer: bool = False) -> None:
        """Add to the choices. With `defer`, keys that the user's own spec files set are kept."""
        origins = self.document().origins
        theirs = {key for key, origin in origins.items() if origin.label.lower().endswith(".toml")}
        for section, keys in table.items():
            own = {k: v for k, v in keys.items() if not (defer and (section, k) in theirs)}
            if own:
                self.chosen[section] = self.chosen.get(section, {}) | own


def fit_spec(data: Path, parents: list[str], overrides: Overrides, plugins: Plugins) -> Document:
    """A spec fitted to some data as `init` would fit it. Nothing is written.

    If neither `parents` nor `overrides` have a model, the data chooses the preset.
    """
    return fit(data, parents, overrides, plugins)[0].document()


def fit(
    data: Path, parents: list[str], overrides: Overrides, plugins: Plugins
) -> tuple[Draft, Dataset, Survey]:
    """The fitted spec, its data set, and what that has found."""
    if not data.exists():
        raise UserError(f"{data} does not exist. Name a file or a folder.")
    given = Document().overridden(overrides).table.get("data", {})
    if not isinstance(given, dict):
        raise UserError(f"--set data={given!r}: set one of its keys, such as data.context=4")
    use, remarks = (given["use"], []) if given.get("use") else _reader(data, plugins)
    source = {"use": use, "path": str(data)}
    draft = Draft(plugins, parents, {"data": source}, overrides, remarks)
    table = draft.document().table
    if not _has_model(table):
        bare = Draft(plugins, parents, {"data": source}, {"data": table["data"]})
        draft.extends = [*draft.dataset(bare.spec()).survey().extends, *parents]
    # Each choice can bring another: a shorter window moves the split, and so what it covers.
    for _ in range(MAX_SURVEYS):
        spec = draft.spec()
        dataset = draft.dataset(spec)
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
    return _has_node(table, "predictor") and _has_node(table, "head")


def _has_node(table: Table, kind: str) -> bool:
    nodes = table.get(kind)
    if not isinstance(nodes, dict):
        return False
    return any(isinstance(node, dict) and "use" in node for node in nodes.values())


def _reader(data: Path, plugins: Plugins) -> tuple[str, list[str]]:
    """The name of the data set that reads this path, and remarks on files that it passes over."""
    readers = {}
    for entry in plugins.entries("dataset"):
        try:
            cls = plugins.load("dataset", entry.name)
        except UserError:
            continue  # a broken plugin breaks nothing else
        if cls.recognises(data):
            readers[entry.name] = cls
    if not readers:
        raise UserError(
            f"{data} holds no videos, images, arrays, NetCDF, Zarr or BVH that vpcore can read"
        )
    strays = {name: _strays(data, cls) for name, cls in readers.items() if len(readers) > 1}
    main = [name for name in readers if not strays.get(name)]
    if len(main) != 1:
        choices = " or ".join(f"--set data.use={name}" for name in readers)
        raise UserError(
            f"{data} holds several kinds of data. Name one file or subfolder, or add {choices}."
        )
    passed = [path.name for paths in strays.values() for path in paths]
    return main[0], [f"Passed over: {some(passed)}."] if passed else []


def _strays(folder: Path, cls: type[Dataset]) -> list[Path]:
    """A reader's files, if they are a few small ones among others, such as a quicklook."""
    own = files.find(folder, cls.suffixes, strict=False) if issubclass(cls, Reader) else []
    if not 0 < len(own) <= MAX_STRAY_FILES:
        return []
    total = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    return own if sum(path.stat().st_size for path in own) < MAX_STRAY_SHARE * total else []


def _fit_heads(draft: Draft, dataset: Dataset) -> None:
    """Take out a preset's heads whose labels this data lacks."""
    spec = draft.spec()
    lacking = spec.heads_without(dataset.streams)
    with_target = spec.heads_without(())
    if len(lacking) < len(with_target):  # at least one must be left
        draft.choose({"head": dict.fromkeys(lacking, False)})


def _fit_scoring(draft: Draft, dataset: Dataset, survey: Survey) -> None:
    """Take the metrics that the data suggests, or else the preset's, if they can score it."""
    draft.choose(survey.tables, defer=True)
    spec, signal = draft.spec(), next(iter(dataset.streams.values()))
    fitting = []
    for name in spec.eval.metrics:
        metric = spec.metrics[name]
        if signal.kind not in metric.cls.kinds or not metric.cls.objection(metric.options, signal):
            fitting.append(name)
    if len(fitting) < len(spec.eval.metrics):
        draft.choose({"eval": {"metrics": fitting}})
    for name in survey.tables.get("metric", {}).keys() - set(draft.spec().eval.metrics):
        draft.chosen.get("metric", {}).pop(name, None)
    draft.chosen = {section: keys for section, keys in draft.chosen.items() if keys}


def _fit_inputs(draft: Draft, dataset: Dataset) -> None:
    """Wire the inputs, and where values are missing, to each predictor that can read them."""
    streams, spec = dataset.streams, draft.spec()
    first = next(iter(streams))
    wires = [f"{first}.valid"] if streams[first].missing else []
    wires += [name for name, signal in streams.items() if signal.role != "observed"]
    wired = {wire for node in spec.nodes.values() for wire in getattr(node.wiring, "from_", ())}
    # For each wire that no predictor has taken yet, the reason to tell the user.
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


def _fit_crop(draft: Draft, dataset: Dataset) -> None:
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
