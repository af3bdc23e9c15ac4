"""Data sets declare their streams, and give any clip by its index."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import attrs
import numpy as np
from torch import Tensor

from vpcore import media
from vpcore.bounds import Bounds, Positive, Side
from vpcore.components.base import Component
from vpcore.signals import Signal

Split = Literal["train", "val", "test"]
Steps = Annotated[int, Bounds(1, 1000)]


@attrs.frozen(kw_only=True)
class DataOptions:
    """The keys of `[data]` that all data sets share."""

    context: Steps = 10
    """Frames seen."""
    horizon: Steps = 10
    """Ticks that each head predicts in training."""
    stride: Annotated[int, Bounds(1, 100)] = 1
    """The step between the frames used."""
    path: Path | None = None
    """Where the data is, relative to the file that says so."""
    size: tuple[Side, Side] | None = None
    """Height and width of the frames."""
    fps: Annotated[Positive, Bounds(1e-3, 1000)] | None = None
    """The rate that videos and motions are put on."""
    layout: str | None = None
    """The axes of arrays: N clips, T time, H height, W width, C channels, J joints, D axes."""
    range: tuple[float, float] | None = None
    """Low and high, in the data's own units."""


@attrs.frozen
class Window:
    """The stretch of consecutive frames that makes one clip."""

    context: int
    length: int
    """Frames that the longest-range head needs."""
    shortest: int
    """Frames that the shortest-range head needs. A clip this long is still of use."""


@attrs.frozen
class Batch:
    """Some clips."""

    streams: dict[str, Tensor]
    """`[batch, window.length, ...]` in the data's own units. Pictures can stay integers."""
    lengths: Tensor | None = None
    """How many of each clip's frames are real, if some are padding."""
    names: Sequence[str] = ()
    """What to call each clip in pictures."""
    categories: Sequence[Sequence[str]] = ()
    """For each clip, the categories under which it is scored as well."""


@attrs.frozen
class Survey:
    """What `vpcore init` says of a user's data, and writes into the spec."""

    found: list[str]
    """Lines for the user to read."""
    extends: list[str]
    """The presets to start from."""
    keys: dict[str, Any]
    """Keys of `[data]`."""


class Dataset(Component, ABC):
    """Built as `Class(options, facts)`; `__init__` sets `streams`."""

    Options: Any = DataOptions
    honours: ClassVar[frozenset[str]] = frozenset()
    """Which of `path`, `size`, `fps`, `layout` and `range` it reads. The others are refused."""

    streams: dict[str, Signal]
    views = 1
    """In how many ways each training clip is shown, such as mirrored. `size` counts them all."""
    notes: Sequence[str] = ()
    """What a reader of the scores must know, such as that the set is partial."""

    def __init__(self, options: Any, facts: Mapping[str, Any]) -> None:
        self.options = options
        self.facts = dict(facts)
        """JSON values that must outlive the data, such as which file is in which split.
        They are stored when a run is built, and handed back whenever it opens the data."""

    @classmethod
    def refuses(cls) -> frozenset[str]:
        """The shared keys that would have no effect here."""
        return frozenset({"path", "size", "fps", "layout", "range"}) - cls.honours

    @abstractmethod
    def size(self, split: Split, window: Window) -> int:
        """How many clips there are."""

    @abstractmethod
    def batch(self, split: Split, indices: Sequence[int], window: Window) -> Batch:
        """These clips. Each depends on its index alone; the core does the shuffling."""

    def too_short(self, split: Split, window: Window) -> Sequence[str]:
        """The names of recordings in this split that give no clip, so that users can be told."""
        return ()

    @classmethod
    def recognises(cls, path: Path) -> bool:
        """Whether `vpcore init` should open this path with this class, and ask for its `survey`."""
        return False

    def survey(self) -> Survey:
        """Describe the data."""
        raise NotImplementedError

    @classmethod
    def read_clip(cls, path: Path, signal: Signal, options: Any, frames: int) -> np.ndarray:
        """At least the last `frames` steps of a user's video, image folder or array file.

        The result is `[time, *signal.shape]`, at the data's rate before `stride`.
        """
        return media.read_clip(path, signal, options.layout, frames)
