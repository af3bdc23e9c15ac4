"""Runs as a report names them: seeds in one group, and each group by the keys that set it apart."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from vpcore.errors import some
from vpcore.reporting.protocols import same_test
from vpcore.runs import Run
from vpcore.scoring import Result, stored_results

MAX_NAMING_KEYS = 6
"""Runs that differ in more keys, such as two architectures, go by the names of their folders."""
UNSET = "none"
_INCIDENTAL = {
    "train": ("seed", "device", "log_every", "checkpoint_every"),
    "eval": ("batch_size",),
}
"""Keys that do not make another variant."""


@attrs.frozen(eq=False)
class Member:
    """One run."""

    name: str
    """Its folder's name, with as many parents as tell it from the others."""
    run: Run
    result: Result | None
    """The one that is shown."""
    is_tested: bool
    """Whether its latest weights have test scores."""

    @property
    def is_swept(self) -> bool:
        """Whether a sweep has named it, by its keys and its seed."""
        return bool(re.search(r"(^|,)seed=\d+$", self.name))

    @property
    def swept_spec(self) -> str:
        """Its spec's name, if it is from a sweep of several."""
        first = self.name.partition(",")[0]
        return first if self.is_swept and "=" not in first else ""


@attrs.frozen(eq=False)
class Variant:
    """Runs that differ only in `train.seed`, and that were scored in the same way."""

    index: int
    """Its place among all variants, which decides its colour."""
    label: str
    keys: dict[str, str]
    """Its values of the keys in which the variants differ."""
    members: list[Member]

    @property
    def results(self) -> list[Result]:
        """One for each seed, or none if it has not been scored."""
        return [member.result for member in self.members if member.result]

    @property
    def named_by_keys(self) -> bool:
        """Whether the keys are few enough to stand for it."""
        return 0 < len(self.keys) <= MAX_NAMING_KEYS


def group_runs(runs: Sequence[Run]) -> list[Variant]:
    """The variants, in the order of their first runs, or for a sweep in that of their values."""
    groups: list[list[Member]] = []
    tables: list[dict[str, Any]] = []
    for member in _members(runs):
        table = _settings(member)
        for group, other in zip(groups, tables, strict=True):
            if table == other and _is_another_seed(member, group):
                group.append(member)
                break
        else:
            groups.append([member])
            tables.append(table)
    paths = list(dict.fromkeys(differing_keys(tables)))
    if all(group[0].is_swept for group in groups):  # their names put 16 before 4
        order = sorted(range(len(groups)), key=lambda i: _sort_key(tables[i], paths))
        groups, tables = [groups[i] for i in order], [tables[i] for i in order]
    columns = {".".join(path): _texts([_at(table, path) for table in tables]) for path in paths}
    keys = [{key: texts[i] for key, texts in columns.items()} for i in range(len(tables))]
    if len({group[0].swept_spec for group in groups}) > 1:
        keys = [{} for _ in groups]  # the names of a sweep's specs say more than their keys
    labels = [_label(group, own) for group, own in zip(groups, keys, strict=True)]
    return [
        Variant(i, label if labels.count(label) == 1 else group[0].name, keys[i], group)
        for i, (label, group) in enumerate(zip(labels, groups, strict=True))
    ]


def _folder_names(runs: Sequence[Run]) -> list[str]:
    paths = [run.path.resolve().parts for run in runs]
    for depth in range(1, max(map(len, paths)) + 1):
        names = ["/".join(parts[-depth:]) for parts in paths]
        if len(set(names)) == len(names):
            break
    return names


def _members(runs: Sequence[Run]) -> Iterator[Member]:
    """Each with its leading result. Beside a run without test scores, all show validation."""
    stored = [stored_results(run) for run in runs]
    on_validation = any(found and found[0]["protocol"]["split"] == "val" for found in stored)
    for name, run, found in zip(_folder_names(runs), runs, stored, strict=True):
        validations = [
            result
            for result in found
            if result["protocol"]["split"] == "val"
            and result["protocol"]["step"] == found[0]["protocol"]["step"]
        ]
        chosen = next(iter([*validations, *found] if on_validation else found), None)
        yield Member(name, run, chosen, bool(found) and found[0]["protocol"]["split"] == "test")


def split_notice(variants: Sequence[Variant]) -> list[str]:
    """A sentence on why test scores are passed over, if any are."""
    scored = [member for variant in variants for member in variant.members if member.result]
    lacking = [member.name for member in scored if not member.is_tested]
    if len(lacking) in (0, len(scored)):
        return []
    return [
        f"These are validation scores, since there are no test scores for {some(lacking, 3)}. "
        "vpcore eval makes them."
    ]


def _settings(member: Member) -> dict[str, Any]:
    """The spec that was scored, without what is incidental."""
    table: dict[str, Any] = json.loads(json.dumps(member.run.spec.table(), default=str))
    overrides = member.result["protocol"].get("overrides", {}) if member.result else {}
    for key, value in overrides.items():
        *parents, last = key.split(".")
        node = table
        for parent in parents:
            node = node.setdefault(parent, {})
        node[last] = value
    for section, keys in _INCIDENTAL.items():
        table[section] = {key: x for key, x in table[section].items() if key not in keys}
    return table


def _is_another_seed(member: Member, group: Sequence[Member]) -> bool:
    if any(other.run.spec.train.seed == member.run.spec.train.seed for other in group):
        return False
    ours, theirs = member.result, group[0].result
    if ours is None or theirs is None:
        return ours is theirs
    return same_test(ours, theirs) and ours["samples"] == theirs["samples"]


def differing_keys(values: Sequence[Any], path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Where tables differ. Another component, or none, is one difference, whatever its options."""
    tables = [value for value in values if isinstance(value, Mapping)]
    if not tables:
        if any(value != values[0] for value in values):
            yield path
        return
    is_component = any("use" in table for table in tables)
    if not is_component:
        tables = [value if isinstance(value, Mapping) else {} for value in values]
    uses = list(dict.fromkeys(table.get("use") for table in tables))
    if len(uses) > 1 or len(tables) < len(values):
        yield (*path, "use")
    for use in uses:
        alike = [table for table in tables if table.get("use") == use]
        for key in dict.fromkeys(key for table in alike for key in table):
            yield from differing_keys([table.get(key) for table in alike], (*path, key))


def _at(table: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        table = table.get(key) if isinstance(table, Mapping) else None
    return table


def _sort_key(table: Any, paths: Sequence[tuple[str, ...]]) -> list[tuple[float, str]]:
    values = [_at(table, path) for path in paths]
    return [(x, "") if isinstance(x, int | float) else (0, str(x)) for x in values]


def _texts(values: Sequence[Any]) -> list[str]:
    """One key's values as they are shown. Paths lose the folders that they share."""
    paths = [
        Path(value) for value in values if isinstance(value, str) and Path(value).is_absolute()
    ]
    shared = os.path.commonpath([path.parent for path in paths]) if paths else ""

    def text(value: Any) -> str:
        if not isinstance(value, str):
            return UNSET if value is None else json.dumps(value, ensure_ascii=False)
        return os.path.relpath(value, shared) if Path(value) in paths else value

    return [text(value) for value in values]


def _label(group: Sequence[Member], keys: Mapping[str, str]) -> str:
    if len(group) == 1:
        return group[0].name
    if 0 < len(keys) <= MAX_NAMING_KEYS:
        return ", ".join(f"{key}={value}" for key, value in keys.items())
    return re.sub(r"[-_,. ]*(seed[-_=]?)?\d+$", "", group[0].name) or group[0].name
