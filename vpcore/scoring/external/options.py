"""The keys that `vpcore score` takes. They have the names that they have in a spec."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar, get_args

import attrs

from vpcore.bounds import Count, Positive
from vpcore.components import Metric
from vpcore.discovery import Plugins
from vpcore.errors import UserError, at, suggest
from vpcore.signals import Kind, Signal
from vpcore.spec import Overrides
from vpcore.spec.convert import BadKeyError, structure
from vpcore.spec.document import Document

T = TypeVar("T")


@attrs.frozen(kw_only=True)
class DataKeys:
    """What the arrays do not say themselves."""

    layout: str | None = None
    """The truth's axes. The forecast has its samples after `N`, or first without one."""
    key: str | None = None
    """Which array of a file."""
    context: Count | None = None
    """The truth starts with this many frames of context."""
    range: tuple[float, float] | None = None
    missing: float | None = None
    """A number that marks missing values."""
    period: Count | None = None
    fps: Positive | None = None


@attrs.frozen(kw_only=True)
class EvalKeys:
    """Those of `[eval]` that need no model."""

    metrics: tuple[str, ...] = ()
    baselines: tuple[str, ...] | None = None
    milliseconds: tuple[Count, ...] = ()
    batch_size: Count | None = None


@attrs.frozen
class Options:
    """Checked overrides."""

    data: DataKeys
    eval: EvalKeys
    tables: Mapping[str, Any]
    """By the name of a metric."""

    @classmethod
    def of(cls, overrides: Overrides, metrics: Sequence[str]) -> "Options":
        """From `--set`, and the names of the metrics."""
        table = Document().overridden(overrides).table
        sections = ("data", "eval", "metric")
        for section in table:
            if section not in sections:
                raise UserError(f"--set: {section}: unknown section. {suggest(section, sections)}")
        data, scoring, tables = (_table(table, section, section) for section in sections)
        keys = _checked(scoring, EvalKeys, "eval")
        keys = attrs.evolve(keys, metrics=tuple(dict.fromkeys([*metrics, *keys.metrics])))
        options = cls(_checked(data, DataKeys, "data"), keys, tables)
        span = options.data.range
        if span and span[0] >= span[1]:
            raise UserError(f"--set: data.range: got {list(span)}. Write [low, high], low first.")
        return options

    def kinds(self, plugins: Plugins) -> set[Kind]:
        """The kinds of signal that all named metrics can score."""
        kinds = set(get_args(Kind))
        for name in (*self.eval.metrics, *self.tables):
            use = _table(self.tables, name, f"metric.{name}").get("use", name)
            kinds &= set(plugins.load("metric", str(use)).kinds)
        return kinds

    def metrics(self, plugins: Plugins, signal: Signal) -> dict[str, Metric]:
        """Those that are named, or else the usual ones that fit; and those that have a table."""
        names = [*(self.eval.metrics or _usual(plugins, signal)), *self.tables]
        return {name: self._metric(name, plugins, signal) for name in dict.fromkeys(names)}

    def _metric(self, name: str, plugins: Plugins, signal: Signal) -> Metric:
        keys = dict(_table(self.tables, name, f"metric.{name}"))
        cls = plugins.load("metric", str(keys.pop("use", name)))
        options = _checked(keys, cls.Options, f"metric.{name}")
        with at(f"the metric {name}"):
            if signal.kind not in cls.kinds:
                raise UserError(f"scores {' or '.join(cls.kinds)}, not {signal}. Leave it out.")
            if problem := cls.objection(options, signal):
                raise UserError(f"cannot score {signal}: it {problem}. Mend that, or leave it out.")
            metric: Metric = cls(options, signal)
        return metric


def _usual(plugins: Plugins, signal: Signal) -> list[str]:
    names = []
    for entry in plugins.entries("metric"):
        with suppress(UserError):  # a broken plugin spoils only itself
            cls = plugins.load("metric", entry.name)
            fits = vars(cls).get("usual") and signal.kind in cls.kinds
            if fits and not cls.objection(cls.Options(), signal):
                names.append(entry.name)
    return names


def _table(parent: Mapping[str, Any], name: str, place: str) -> Mapping[str, Any]:
    table = parent.get(name, {})
    if not isinstance(table, Mapping):
        raise UserError(f"--set: {place}: got {table!r}. Set a key of it, as {place}.KEY=VALUE.")
    return table


def _checked(table: Mapping[str, Any], cls: type[T], place: str) -> T:
    try:
        return structure(table, cls)
    except BadKeyError as error:
        key = f"{place}.{error.key}" if error.key else place
        raise UserError(f"--set: {key}: {error}") from None
