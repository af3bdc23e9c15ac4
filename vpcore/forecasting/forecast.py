"""A forecast: arrays for each head, with all that is needed to save or show them."""

import base64
import tempfile
from collections.abc import Iterator, Mapping
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from vpcore.components import Clip
from vpcore.discovery import Plugins
from vpcore.forecasting.writers import Writer, choose_writer
from vpcore.runs.outputs import output
from vpcore.signals import Signal

if TYPE_CHECKING:
    import xarray

SHOWN_SAMPLES, SHOWN_STEPS = 4, 100
"""The most that a notebook shows."""


@attrs.frozen(eq=False)
class Forecast(Mapping[str, np.ndarray]):
    """For each head a float array `[samples, steps, ...]`; frames are channels-last.

    Values are in the data's own units. Pictures are in those of the clip that was given:
    0 to 255 for a video or uint8, 0 to 1 for floats.
    """

    arrays: dict[str, np.ndarray] = attrs.field(repr=False)
    times: dict[str, list[int]]
    """For each head, how many frames after the last context frame each of its steps is."""
    signals: dict[str, Signal] = attrs.field(repr=False)
    fps: float | None
    """Frames a second, if known."""
    white: float = 1.0
    """The value of a white pixel in a picture."""
    clip: Clip | None = attrs.field(default=None, repr=False)
    """What it was made from."""
    context: dict[str, np.ndarray] = attrs.field(factory=dict, repr=False)
    """For each head whose stream the clip had, the steps that led up to the forecast:
    `[steps, ...]`, with the units and the spacing of the forecast's own."""
    plugins: Plugins | None = attrs.field(default=None, repr=False)
    """Where `save` finds its writers; by default, in what is installed."""

    def __getitem__(self, head: str) -> np.ndarray:
        return self.arrays[head]

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    def covered(self, head: str) -> np.ndarray:
        """A head's array, with NaN in the cells that no frame of the context had a value for."""
        values, context = self[head], self.context.get(head)
        if context is None or not self.signals[head].is_map:
            return values
        uncovered = np.isnan(context).all(0)
        if uncovered.shape != values.shape[2:] or not uncovered.any():
            return values
        return np.where(uncovered, np.nan, values)

    def save(self, path: str | Path, **options: Any) -> None:
        """Write the format that the path's ending names, or without one a folder of pictures.

        `options` are those of the format's writer. An earlier forecast at `path` is replaced, and
        any other file is refused.
        """
        writer = self._writer(Path(path), options)
        with output(Path(path), "forecast") as draft:
            writer.write(self, draft)

    def to_xarray(self, **options: Any) -> "xarray.Dataset":
        """What `save` writes to a `.nc` file with these options."""
        return self._writer(Path("forecast.nc"), options).to_xarray(self)

    def _writer(self, path: Path, options: Mapping[str, Any]) -> Writer:
        return choose_writer(path, options, self.plugins or Plugins())

    def _repr_html_(self) -> str:
        """For notebooks: the first samples as an animation, and each head's shape."""
        shown = attrs.evolve(
            self,
            arrays={head: x[:SHOWN_SAMPLES, :SHOWN_STEPS] for head, x in self.items()},
            times={head: times[:SHOWN_STEPS] for head, times in self.times.items()},
        )
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "forecast.gif")
            self._writer(path, {}).write(shown, path)
            animation = base64.b64encode(path.read_bytes()).decode()
        return (
            f'<img src="data:image/gif;base64,{animation}" alt="The forecast" '
            'style="min-height: 128px; image-rendering: pixelated">'
            f"<pre>{escape(self.describe())}</pre>"
        )

    def describe(self) -> str:
        """A line for each head, with its shape and how far ahead it reaches."""
        return "\n".join(
            f"{head}: {self[head].shape}, {times[0]} to {times[-1]} frames ahead"
            for head, times in self.times.items()
        )
