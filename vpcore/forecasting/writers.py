"""File formats of forecasts, which plugins supply."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from vpcore.components import Component

if TYPE_CHECKING:
    from vpcore.forecasting.forecast import Forecast


class Writer(Component, ABC):
    """Saves a forecast in one format."""

    suffixes: ClassVar[tuple[str, ...]]
    """The endings that choose it, in lower case; `""` stands for a folder."""

    @abstractmethod
    def write(self, forecast: "Forecast", path: Path) -> None:
        """Write `path`, or files beside it that are named after it.

        `path` lies in an empty folder. The core then moves the files to their place, and replaces
        none of the user's.
        """
