"""Which variables of which files make one sequence."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import PurePosixPath
from typing import TypeVar

import attrs
import numpy as np

from vpcore import UserError
from vpcore.errors import some, suggest
from vpcore.recordings.splitting import named_split
from vpcore_fields.grid_files import Field, Grid
from vpcore_fields.tracks import Track

K = TypeVar("K", bound=Hashable)


def grouped(fields: Iterable[Field], key: Callable[[Field], K]) -> dict[K, list[Field]]:
    """In the order in which keys first appear."""
    groups = defaultdict(list)
    for field in fields:
        groups[key(field)].append(field)
    return dict(groups)


def _name(field: Field) -> str:
    return field.name


def _file(field: Field) -> str:
    return field.file


def _folder(field: Field) -> PurePosixPath:
    return PurePosixPath(field.file).parent


@attrs.frozen(eq=False)
class Group:
    """Variables on one grid, none of which has any time twice."""

    fields: list[Field]

    @property
    def grid(self) -> Grid:
        """The grid that its variables share."""
        assert self.fields[0].grid is not None
        return self.fields[0].grid

    @property
    def names(self) -> list[str]:
        """The names of its variables, each once."""
        return list(dict.fromkeys(map(_name, self.fields)))

    def has(self, name: str) -> bool:
        """Whether this is one of its variables or channels."""
        return any(name == field.name or name in field.channels for field in self.fields)

    def tracks(self, wanted: Sequence[str]) -> list[Track]:
        """For names of variables or channels. Adjacent channels of one variable share a track."""
        by_name = grouped(self.fields, _name)
        owners = {c: name for name, fields in by_name.items() for c in fields[0].channels}
        runs: list[tuple[str, list[str]]] = []
        for name in wanted:
            if name not in by_name and name not in owners:
                remedy = suggest(name, by_name.keys() | owners.keys())
                raise UserError(f"{self.fields[0].file} has no variable {name!r}. {remedy}")
            owner = name if name in by_name else owners[name]
            if not runs or runs[-1][0] != owner:
                runs.append((owner, []))
            runs[-1][1].extend(by_name[name][0].channels if name in by_name else [name])
        return [Track(by_name[owner], channels) for owner, channels in runs]


def is_forecastable(field: Field) -> bool:
    """Whether it has time and a grid."""
    return bool(field.grid and field.times and not field.is_coordinate)


def groups_of(fields: Sequence[Field]) -> list[Group]:
    """Variables with time and a grid, sorted into groups. Files of two splits are never in one."""
    alike = grouped(fields, lambda f: (named_split(f.file), f.grid, f.calendar, f.in_seconds))
    return [Group(part) for similar in alike.values() for part in _split_overlapping(similar)]


def _layers(fields: Sequence[Field]) -> list[list[Field]]:
    """One variable's files in as few series as possible. Two can share the time where they meet."""
    spans = {f: (np.nanmin(f.timeline.values), np.nanmax(f.timeline.values)) for f in fields}
    layers: list[list[Field]] = []
    ends = np.full(len(fields), -np.inf)
    for field in sorted(fields, key=lambda f: spans[f][0]):
        start, end = spans[field]
        # The first layer that has ended by now. The slot after the last layer always qualifies.
        open_ends = ends[: len(layers) + 1]
        index = int(np.argmax(open_ends <= start if end > start else open_ends < start))
        if index == len(layers):
            layers.append([])
        layers[index].append(field)
        ends[index] = end
    return layers


def _split_overlapping(fields: list[Field]) -> list[list[Field]]:
    """Split fields into groups in which no variable has a time twice.

    Files that have one variable at one time are different sequences, or different variables.
    """
    layers = {name: _layers(files) for name, files in grouped(fields, _name).items()}
    if all(len(series) == 1 for series in layers.values()):
        return [fields]
    # A sequence for each folder or, without dates, for each file name less its last number,
    # provided that each such part has all variables.
    keys: list[Callable[[Field], Hashable]] = [_folder]
    if not fields[0].calendar:
        keys.append(lambda field: re.sub(r"\d+(?=\D*$)", "", str(PurePosixPath(field.file).stem)))
    for key in keys:
        parts = grouped(fields, key).values()
        if len(parts) > 1 and all(set(map(_name, part)) == layers.keys() for part in parts):
            return [group for part in parts for group in _split_overlapping(part)]
    # If all variables have equally many layers, their n-th layers make the n-th sequence.
    if len({len(series) for series in layers.values()}) == 1:
        return [[f for layer in row for f in layer] for row in zip(*layers.values(), strict=True)]
    by_file = grouped(fields, _file)
    file_has_several = len(by_file) < len(fields)
    layer_has_several = any(len(layer) > 1 for series in layers.values() for layer in series)
    if file_has_several or layer_has_several:
        return list(by_file.values())
    # Each file is a variable of one sequence. Those that share a name get their file's in front.
    renamed = [
        attrs.evolve(f, name=f"{_stem(f)}_{f.name}") if len(layers[f.name]) > 1 else f
        for f in fields
    ]
    return [renamed]


def _stem(field: Field) -> str:
    return re.sub(r"\W", "_", str(PurePosixPath(field.file).with_suffix("")))


def _well_covered(group: Group) -> list[str]:
    """Its variables with over half as many times as the longest. Only shared times are used."""
    by_name = grouped(group.fields, _name)
    lengths = {name: sum(len(f.times or ()) for f in files) for name, files in by_name.items()}
    return [name for name, length in lengths.items() if length > 0.5 * max(lengths.values())]


def default_variables(groups: Sequence[Group]) -> tuple[list[Group], list[str]]:
    """The groups on the main grid of their files, and the variables that they all have."""
    best: dict[str, Group] = {}
    for group in sorted(groups, key=lambda g: (len(g.names), np.prod(g.grid.size))):
        best |= dict.fromkeys((field.file for field in group.fields), group)
    main = set(best.values())
    groups = [group for group in groups if group in main]
    counts = Counter(name for group in groups for name in _well_covered(group))
    if common := [name for name, count in counts.items() if count == len(groups)]:
        return groups, common
    held = some((f"{group.fields[0].file} has {some(group.names, 3)}" for group in groups), 4)
    raise UserError(
        f"the files share no variable on one grid: {held}. Choose with --set data.variables=..."
    )


class Inputs:
    """Finds the variable of some name for a group: in its files, in its folders, or anywhere."""

    def __init__(self, fields: Iterable[Field]) -> None:
        self.places = {
            name: (grouped(named, _file), grouped(named, _folder), named)
            for name, named in grouped(fields, _name).items()
        }

    def find(self, name: str, group: Group) -> Track | None:
        """A vector, or a map on the group's grid."""
        if name not in self.places:
            return None
        by_file, by_folder, every = self.places[name]
        files, folders = grouped(group.fields, _file), grouped(group.fields, _folder)
        tiers: list[Iterable[Field]] = [
            (field for file in files for field in by_file.get(file, ())),
            (field for folder in folders for field in by_folder.get(folder, ())),
            every,
        ]
        for candidates in tiers:
            if fitting := [field for field in candidates if field.grid in (None, group.grid)]:
                return Track(fitting)
        return None


def static_names(fields: Sequence[Field]) -> list[str]:
    """The maps that have no time, or a single one where other variables have several."""
    maps = grouped((f for f in fields if f.grid and not f.is_coordinate), _name)
    counts = {
        name: len({t for f in files for t in (f.times or ())[:2]}) for name, files in maps.items()
    }
    limit = 1 if max(counts.values(), default=0) > 1 else 0
    return [name for name, count in counts.items() if count <= limit]


def choose(
    fields: Sequence[Field], wanted: Sequence[str], inputs: Sequence[str], place: object
) -> tuple[list[Group], list[str]]:
    """The groups with the wanted variables, and their names. By default, all but the inputs."""
    excluded = {*inputs, *static_names(fields)} - set(wanted)
    groups = groups_of([f for f in fields if is_forecastable(f) and f.name not in excluded])
    if not groups:
        listed = some(dict.fromkeys(f"{f.name} {f.shape}" for f in fields)) or "no variables"
        raise UserError(
            f"{place} has no variable with time and a grid; it has {listed}. Give each map a time "
            "axis, or each file a time, with units such as 'hours since 2020-01-01'."
        )
    if not wanted:
        return default_variables(groups)
    if len(set(wanted)) < len(wanted):
        raise UserError(f"data.variables is {list(wanted)}. Name each once.")
    having = [group for group in groups if any(map(group.has, wanted))]
    if not having:
        # This raises the error for an unknown name, with a suggestion from all groups.
        Group([field for group in groups for field in group.fields]).tracks(wanted)
    for group in having:
        for name in wanted:
            if not group.has(name) and any(other.has(name) for other in having):
                raise UserError(
                    f"{group.fields[0].file} has {some(group.names)}, but no {name} on that grid. "
                    "Put them on one grid, or take one out of data.variables."
                )
    return having, list(wanted)
