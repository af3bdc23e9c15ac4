"""From a merged document to a `Spec`, in which every component is found and every key checked."""

import re
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

import attrs
import tomli_w

from vpcore import components
from vpcore.components import Callback, Loss, Optimizer, Prior
from vpcore.discovery import Plugins
from vpcore.errors import UserError, at, suggest
from vpcore.spec.convert import BadKeyError, key_of, structure, unstructure
from vpcore.spec.data_tables import with_data_tables
from vpcore.spec.document import Document, Key, Overrides, Table
from vpcore.spec.schema import WIRINGS, EvalOptions, HeadWiring, TrainOptions, Wiring

T = TypeVar("T")
C_co = TypeVar("C_co", bound=components.Component, covariant=True)
O_co = TypeVar("O_co", covariant=True)

MAX_NODES = 256
_SECTIONS = ("data", *WIRINGS, "metric", "train", "eval")
_BASES: dict[str, tuple[type, ...]] = {
    "encoder": (components.Encoder,),
    "predictor": (components.Predictor,),
    "head": (components.Stage,),
    "latent": (components.Latent, Prior),
    "loss": (Loss,),
    "dataset": (components.Dataset,),
    "metric": (components.Metric,),
    "optimizer": (Optimizer,),
    "callback": (Callback,),
}


@attrs.frozen
class Choice(Generic[C_co, O_co]):
    """A component that a spec uses, with its options."""

    use: str
    cls: type[C_co]
    options: O_co
    """An instance of `cls.Options`."""

    def table(self) -> Table:
        """As it is written in TOML."""
        return {"use": self.use, **unstructure(self.options)}


@attrs.frozen
class NodeSpec:
    """One `[kind.name]` table of the graph."""

    kind: str
    name: str
    choice: Choice[components.Node, object]
    wiring: Wiring


@attrs.frozen
class Spec:
    """A checked spec, with every default filled in."""

    data: Choice[components.Dataset, components.DataOptions]
    nodes: dict[str, NodeSpec]
    metrics: dict[str, Choice[components.Metric, object]]
    """Those that `eval.metrics` or a head's `loss` names, and those with a table."""
    train: TrainOptions
    eval: EvalOptions
    optimizer: Choice[Optimizer, object]
    callbacks: dict[str, Choice[Callback, object]]
    document: Document = attrs.field(eq=False, repr=False)
    plugins: Plugins = attrs.field(eq=False, repr=False)

    def overridden(self, overrides: Overrides) -> "Spec":
        """This spec with `--set` applied."""
        return resolve(self.document.overridden(overrides), self.plugins)

    def place(self, node: str, *key: str) -> str:
        """A node, or one of its keys, as messages name it."""
        return self.document.place(self.nodes[node].kind, node, *key)

    def heads_without(self, streams: Container[str]) -> list[str]:
        """The heads whose target is not among these streams."""
        targets = {name: getattr(node.wiring, "target", None) for name, node in self.nodes.items()}
        return [name for name, target in targets.items() if target and target not in streams]

    def table(self) -> Table:
        """The whole spec, depending on no preset and on no default."""
        table: Table = {"data": self.data.table()}
        for node in self.nodes.values():
            keys = {"use": node.choice.use, **unstructure(node.wiring), **node.choice.table()}
            table.setdefault(node.kind, {})[node.name] = keys
        table["metric"] = {name: choice.table() for name, choice in self.metrics.items()}
        train = unstructure(self.train) | {"optimizer_options": unstructure(self.optimizer.options)}
        train |= {name: unstructure(choice.options) for name, choice in self.callbacks.items()}
        return table | {"train": train, "eval": unstructure(self.eval)}

    def toml(self) -> str:
        """`table` as text."""
        return tomli_w.dumps(self.table())


def resolve(document: Document, plugins: Plugins) -> Spec:
    """Check a document."""
    document = with_data_tables(document)
    for section in document.table:
        if section not in _SECTIONS:
            remedy = suggest(section, (*_SECTIONS, "extends"))
            raise UserError(f"{document.place(section)}: unknown section. {remedy}")
    reader = _Reader(document, plugins)
    data = reader.data()
    nodes = reader.nodes()
    train, callbacks = reader.train()
    optimizer = reader.optimizer(train)
    scoring = reader.options(("eval",), reader.table("eval"), EvalOptions)
    _check_training(train, nodes, document)
    wanted: dict[str, Key] = dict.fromkeys(scoring.metrics, ("eval", "metrics"))
    for node in nodes.values():
        if isinstance(node.wiring, HeadWiring):
            wanted |= dict.fromkeys(node.wiring.loss, ("head", node.name, "loss"))
    metrics = reader.metrics(wanted)
    return Spec(data, nodes, metrics, train, scoring, optimizer, callbacks, document, plugins)


def _check_training(train: TrainOptions, nodes: Mapping[str, NodeSpec], document: Document) -> None:
    for key, names in (("frozen", train.frozen), ("node_lr", train.node_lr)):
        if unknown := [name for name in names if name not in nodes]:
            raise UserError(
                f"{document.place('train', key)}: there is no node named {unknown[0]!r}. "
                f"{suggest(unknown[0], nodes)}"
            )
    if both := [name for name in train.frozen if name in train.node_lr]:
        place = document.place("train", "node_lr")
        raise UserError(f"{place}: {both[0]!r} is frozen. Take it out of this or of train.frozen.")
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]+)?", train.device):
        remedy = suggest(train.device, ["auto", "cpu", "cuda", "cuda:1", "mps"])
        raise UserError(f"{document.place('train', 'device')}: got {train.device!r}. {remedy}")
    if train.schedule == "step" and not train.decay_at:
        place = document.place("train", "schedule")
        raise UserError(f'{place}: "step" needs the steps to decay at. Set train.decay_at.')


@attrs.frozen
class _Reader:
    """Turns each section of a document into checked options. Errors name the key's origin."""

    document: Document
    plugins: Plugins

    def table(self, *key: str) -> Table:
        value = self.document.table
        for depth, name in enumerate(key, 1):
            value = value.get(name, {})
            if not isinstance(value, dict):
                place, header = self.document.place(*key[:depth]), ".".join(key[:depth])
                raise UserError(f"{place}: expected a table, as in [{header}], got {value!r}")
        return value

    def options(self, key: Key, table: Mapping[str, Any], cls: type[T]) -> T:
        try:
            options = structure(table, cls)
        except BadKeyError as error:
            bad_key = (*key, error.key) if error.key else key
            raise UserError(f"{self.document.place(*bad_key)}: {error}") from None
        # A relative path starts from the folder of the file that set it.
        paths = {
            name: (self.document.origin((*key, name)).folder / value.expanduser()).resolve()
            for name, value in attrs.asdict(options, recurse=False).items()  # type: ignore[arg-type]
            if isinstance(value, Path)
        }
        return attrs.evolve(options, **paths)  # type: ignore[misc]

    def component(self, kind: str, use: object, key: Key) -> Any:
        with at(self.document.place(*key)):
            if not isinstance(use, str):
                names = ", ".join(entry.name for entry in self.plugins.entries(kind))
                raise UserError(f"expected the name of a {kind}, got {use!r}. Set one of: {names}.")
            cls = self.plugins.load(kind, use)
            if not (isinstance(cls, type) and issubclass(cls, _BASES[kind])):
                raise UserError(f"{use!r} must be a subclass of {_BASES[kind][0].__name__}")
        return cls

    def choice(self, kind: str, key: Key, table: Table) -> Choice[Any, Any]:
        own = dict(table)
        use = own.pop("use", None)
        cls = self.component(kind, use, (*key, "use"))
        return Choice(use, cls, self.options(key, own, cls.Options))

    def train(self) -> tuple[TrainOptions, dict[str, Choice[Callback, object]]]:
        table, callbacks = dict(self.table("train")), {}
        own = {key_of(field) for field in attrs.fields(TrainOptions)}
        offered = {entry.name for entry in self.plugins.entries("callback")} - own
        if unknown := table.keys() - own - offered:
            place = self.document.place("train", min(unknown))
            raise UserError(f"{place}: unknown key. {suggest(min(unknown), own | offered)}")
        for name in sorted(table.keys() & offered):
            value = table.pop(name)
            if value is not False:
                callbacks[name] = self.callback(name, value)
        return self.options(("train",), table, TrainOptions), callbacks

    def callback(self, name: str, value: object) -> Choice[Callback, object]:
        """From `true`, the value of its first option, or a table of its options."""
        key = ("train", name)
        cls = self.component("callback", name, key)
        fields = attrs.fields(cls.Options)
        if value is True:
            value = {}
        elif fields and not isinstance(value, dict):
            value = {key_of(fields[0]): value}
        if not isinstance(value, dict):
            raise UserError(f"{self.document.place(*key)}: expected true or false, got {value!r}")
        return Choice(name, cls, self.options(key, value, cls.Options))

    def optimizer(self, train: TrainOptions) -> Choice[Optimizer, object]:
        cls = self.component("optimizer", train.optimizer, ("train", "optimizer"))
        options = self.options(("train", "optimizer_options"), train.optimizer_options, cls.Options)
        return Choice(train.optimizer, cls, options)

    def data(self) -> Choice[components.Dataset, components.DataOptions]:
        choice = self.choice("dataset", ("data",), self.table("data"))
        for name in sorted(choice.cls.refuses()):
            if getattr(choice.options, name) is not None:
                place = self.document.place("data", name)
                raise UserError(
                    f"{place}: the data set {choice.use!r} has no use for it. Remove it."
                )
        span = choice.options.range
        if span and span[0] >= span[1]:
            place = self.document.place("data", "range")
            raise UserError(f"{place}: got {list(span)}. Write [low, high], with low below high.")
        return choice

    def nodes(self) -> dict[str, NodeSpec]:
        keys = [(kind, name) for kind in WIRINGS for name in self.table(kind)]
        if len(keys) > MAX_NODES:
            raise UserError(f"the spec has {len(keys)} nodes; the limit is {MAX_NODES}")
        nodes: dict[str, NodeSpec] = {}
        for kind, name in keys:
            place = self.document.place(kind, name)
            if not re.fullmatch(r"[^\W\d][\w-]*", name) or name == "self":
                raise UserError(
                    f"{place}: rename it, with letters, digits, _ and -, and not 'self'"
                )
            if name in nodes:
                raise UserError(
                    f"{place}: {nodes[name].kind}.{name} has this name too. Rename one."
                )
            nodes[name] = self.node(kind, name)
        return nodes

    def node(self, kind: str, name: str) -> NodeSpec:
        key, table = (kind, name), self.table(kind, name)
        core = set(map(key_of, attrs.fields(WIRINGS[kind])))
        cls = self.component(kind, table.get("use"), (*key, "use"))
        own = set(map(key_of, attrs.fields(cls.Options)))
        if clashes := own & {"use", *core}:
            raise UserError(
                f"{self.document.place(*key)}: {table['use']!r} has an option {min(clashes)!r}, "
                f"which is the core's key for every {kind}. Rename the option in its plugin."
            )
        if unknown := table.keys() - {"use", *core, *own}:
            place = self.document.place(*key, min(unknown))
            remedy = suggest(min(unknown), core | own)
            raise UserError(f"{place}: unknown key for {table['use']!r}. {remedy}")
        wiring = self.options(key, {k: v for k, v in table.items() if k in core}, WIRINGS[kind])
        choice = self.choice(kind, key, {k: v for k, v in table.items() if k not in core})
        return NodeSpec(kind, name, choice, wiring)

    def metrics(self, wanted: dict[str, Key]) -> dict[str, Choice[components.Metric, object]]:
        tables = self.table("metric")
        for name in wanted.keys() - tables.keys():
            self.component("metric", name, wanted[name])
        return {
            name: self.choice(
                "metric", ("metric", name), {"use": name, **self.table("metric", name)}
            )
            for name in sorted({*wanted, *tables})
        }
