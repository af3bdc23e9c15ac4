"""File formats of forecasts, which plugins supply."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from vpcore.components import Component
from vpcore.discovery import Plugins
from vpcore.errors import UserError
from vpcore.spec.convert import BadKeyError, structure
from vpcore.spec.document import plain

if TYPE_CHECKING:
    from vpcore.forecasting.forecast import Forecast


class Writer(Component, ABC):
    """Saves a forecast in one format. Built as `Class(options)`."""

    suffixes: ClassVar[tuple[str, ...]]
    """The endings that choose it, in lower case; `""` stands for a folder."""

    def __init__(self, options: Any) -> None:
        self.options = options

    @abstractmethod
    def write(self, forecast: "Forecast", path: Path) -> None:
        """Write `path`, or files beside it that are named after it.

        `path` lies in an empty folder. The core then moves the files to their place, and replaces
        none of the user's.
        """

    def to_xarray(self, forecast: "Forecast") -> Any:
        """What `write` would save, as an `xarray.Dataset`, for the format of `.nc` files."""
        raise NotImplementedError


def choose_writer(path: Path, options: Mapping[str, Any], plugins: Plugins) -> Writer:
    """The writer for a path's ending. A folder takes the one for folders, whatever its name."""
    writers = _by_suffix(plugins)
    suffix = path.suffix.lower()
    if suffix not in writers and path.is_dir():
        suffix = ""
    if suffix not in writers:
        known = ", ".join(sorted(filter(None, writers)))
        raise UserError(f"cannot save a forecast as {path}. Name a folder, or one of: {known}.")
    name, *rivals = writers[suffix]
    if rivals:
        raise UserError(f"the writers {name} and {rivals[0]} both take {path}. Uninstall one.")
    cls: type[Writer] = plugins.load("writer", name)
    try:
        return cls(structure(plain(options), cls.Options))
    except BadKeyError as error:
        raise UserError(f"the {name} writer's option {error.key}: {error}") from None


def _by_suffix(plugins: Plugins) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for entry in plugins.entries("writer"):
        try:
            suffixes = plugins.load("writer", entry.name).suffixes
        except UserError:
            continue  # a broken plugin breaks nothing else
        for suffix in suffixes:
            names.setdefault(suffix, []).append(entry.name)
    return names
