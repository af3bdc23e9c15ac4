"""Tables to attrs classes and back, through cattrs. Every value must have its exact type."""

import math
from collections.abc import Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

import attrs
import cattrs
from cattrs.gen import make_dict_structure_fn, override

from vpcore.bounds import Bounds
from vpcore.errors import UserError, suggest

T = TypeVar("T")

_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}


def key_of(field: "attrs.Attribute[Any]") -> str:
    """A field's name in TOML: `from_` is `from`."""
    return field.name.rstrip("_")


def _exact(value: Any, kind: Any) -> Any:
    if kind is float and type(value) is int and abs(value) < 1e300:
        return float(value)
    if type(value) is not kind or (kind is float and not math.isfinite(value)):
        raise UserError(f"expected {_WORDS[kind]}, got {value!r}")
    return value


def _path(value: Any, _: type) -> Path:
    if not isinstance(value, str | Path) or value == "" or "\0" in str(value):
        raise UserError(f"expected a path in quotes, got {value!r}")
    return Path(value)


def _literal(value: Any, kind: Any) -> Any:
    if not any(type(value) is type(choice) and value == choice for choice in get_args(kind)):
        raise UserError(f"got {value!r}. {suggest(str(value), map(str, get_args(kind)))}")
    return value


def _bounded(value: Any, kind: Any) -> Any:
    base, *marks = get_args(kind)
    value = _converter.structure(value, base)
    for bounds in reversed(marks):
        if isinstance(bounds, Bounds) and not bounds.low <= value <= bounds.high:
            raise UserError(f"{value!r} is outside the limits, {bounds.low:g} to {bounds.high:g}")
    return value


def _union(value: Any, kind: Any) -> Any:
    members = [member for member in get_args(kind) if member is not NoneType]
    # TOML has no null, so `false` takes back what a parent spec has set.
    if NoneType in get_args(kind) and (value is None or value is False):
        return False if value is False and bool in members else None
    problems = []
    for member in members:
        try:
            return _converter.structure(value, member)
        except UserError as error:
            problems.append(str(error))
    raise UserError("; or ".join(problems))


def _tuple(value: Any, kind: Any) -> tuple[Any, ...]:
    kinds = get_args(kind)
    if kinds == (str, ...) and isinstance(value, str):
        return (value,)
    if not isinstance(value, list | tuple):
        raise UserError(f"expected a list in square brackets, got {value!r}")
    if kinds[-1] is ...:
        kinds = kinds[:1] * len(value)
    if len(value) != len(kinds):
        raise UserError(f"expected a list of {len(kinds)} values, got {value!r}")
    return tuple(map(_converter.structure, value, kinds))


def _dict(value: Any, kind: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise UserError(f"expected a table such as {{ name = value }}, got {value!r}")
    return {name: _converter.structure(item, get_args(kind)[1]) for name, item in value.items()}


def _is_generic(origin: Any, kind: Any) -> bool:
    return get_origin(kind) is origin


def _is_union(kind: Any) -> bool:
    return get_origin(kind) in (Union, UnionType)


_converter = cattrs.Converter(forbid_extra_keys=True)
for _kind in _WORDS:
    _converter.register_structure_hook(_kind, _exact)
_converter.register_structure_hook(Path, _path)
for _origin, _hook in {Literal: _literal, Annotated: _bounded, tuple: _tuple, dict: _dict}.items():
    _converter.register_structure_hook_func(partial(_is_generic, _origin), _hook)
_converter.register_structure_hook_func(_is_union, _union)


@cache
def _structurer(cls: Any) -> Any:
    renames: dict[str, Any] = {f.name: override(rename=key_of(f)) for f in attrs.fields(cls)}
    return make_dict_structure_fn(cls, _converter, **renames)


class BadKeyError(UserError):
    """What is wrong with one key of a table. The caller knows where the table is."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


def structure(table: Mapping[str, Any], cls: type[T]) -> T:
    """Check a table against an attrs class, and build that."""
    try:
        result: T = _structurer(cast(Any, cls))(table, cls)
    except cattrs.ClassValidationError as group:
        raise next(_problems(group, cls)) from None
    return result


def _problems(group: cattrs.ClassValidationError, cls: type) -> Iterator[BadKeyError]:
    field_errors, others = group.group_exceptions()
    for error in others:
        if isinstance(error, cattrs.ForbiddenExtraKeysError):
            key = min(error.extra_fields)
            yield BadKeyError(key, f"unknown key. {suggest(key, map(key_of, attrs.fields(cls)))}")
    for error, note in field_errors:
        problem = "is missing. Add it." if isinstance(error, KeyError) else str(error)
        yield BadKeyError(note.name.rstrip("_"), problem)
    yield from (BadKeyError("", str(error)) for error in others)


def unstructure(options: Any) -> dict[str, Any]:
    """The table that `structure` would turn back into these options."""
    table = {}
    for field in attrs.fields(type(options)):
        value = getattr(options, field.name)
        if value is not None:
            table[key_of(field)] = str(value) if isinstance(value, Path) else value
        elif field.default is not None:
            table[key_of(field)] = False
    return table
