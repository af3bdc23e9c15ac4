"""Data sets declare their streams, and give any clip by its index."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import attrs
import numpy as np
import torch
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
    crop: tuple[Side, Side] | None = None
    """Height and width of training crops. Scoring and forecasting use whole frames."""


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
    """A batch of clips, with one tensor for each stream."""

    streams: dict[str, Tensor]
    """`[batch, window.length, ...]` in the data's own units; a static stream has one step.
    Pictures can stay integers. A signal that `needs_float64` comes in that type."""
    lengths: Tensor | None = None
    """How many of each clip's frames are real, if some are padding."""
    names: Sequence[str] = ()
    """What to call each clip in pictures."""
    categories: Sequence[Sequence[str]] = ()
    """For each clip, the categories under which it is scored as well."""
    blocks: Sequence[str] = ()
    """For each clip, the recording or block of time that it comes from. Intervals take only
    different blocks to be independent. By default each clip is its own."""
    phases: Sequence[int] = ()
    """For each clip, where its first frame lies in its signal's `cycle`, in frames."""
    fps: Sequence[float | None] = ()
    """For each clip, its recording's own rate, if that is not always the signal's."""


@attrs.frozen
class Clip:
    """The end of a user's clip, from which a forecast starts. All is at the data's own rate."""

    streams: dict[str, np.ndarray]
    """`[time, *shape]`, from the first context frame on. Actions and known inputs go on past the
    context as far as the source has them, and a static stream has one step. Inputs that the source
    lacks are left out. Grids can have another size than the run's."""
    skipped: int = 0
    """Frames of the source before the context."""
    origin: Any = None
    """What a writer needs to continue the source, such as its coordinates."""
    fps: float | None = None
    """The source's own rate, if it is not the signal's."""


@attrs.frozen
class Survey:
    """What `vpcore init` says of a user's data, and writes into the spec."""

    found: list[str]
    """Lines for the user to read."""
    extends: list[str]
    """The presets to start from."""
    keys: dict[str, Any]
    """Keys of `[data]`."""
    tables: dict[str, Any] = attrs.field(factory=dict)
    """Other sections of the spec, such as `eval`."""


class Dataset(Component, ABC):
    """Built as `Class(options, facts)`; `__init__` sets `streams`."""

    Options: ClassVar[type[DataOptions]] = DataOptions
    honours: ClassVar[frozenset[str]] = frozenset()
    """Which of `path`, `size`, `fps`, `layout` and `range` it reads. The others are refused."""

    forecast_options: ClassVar[frozenset[str]] = frozenset({"size", "fps", "layout"})
    """The options that a forecast follows. It refuses an override of any other."""

    streams: dict[str, Signal]
    views = 1
    """In how many ways each training clip is shown, such as mirrored. `size` counts them all."""
    notes: Sequence[str] = ()
    """What a reader of the scores must know, such as that the set is partial."""
    changes: Sequence[str] = ()
    """Sentences on data that the run was built with, and that has since changed or gone."""
    unseen: Sequence[str] = ()
    """The names of recordings in use whose contents the given `facts` did not know."""

    def __init__(self, options: DataOptions, facts: Mapping[str, Any]) -> None:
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

    @property
    def crop_size(self) -> tuple[int, int]:
        """`options.crop`, which is set whenever the core asks for `crops`."""
        assert self.options.crop
        return self.options.crop

    def crops(self, indices: Sequence[int], window: Window, seeds: Sequence[int]) -> Batch:
        """Training clips cut to `options.crop`, each at a place that its seed decides.

        Override it to read less, or to prefer places where something happens.
        """
        batch = self.batch("train", indices, window)
        size = next(signal.size for signal in self.streams.values() if signal.size)
        room = np.subtract(size, self.crop_size) + 1
        corners = [np.random.default_rng(seed).integers(room).tolist() for seed in seeds]
        streams = {
            name: torch.stack(
                [
                    _crop(clip, signal, corner, self.crop_size)
                    for clip, corner in zip(batch.streams[name], corners, strict=True)
                ]
            )
            for name, signal in self.streams.items()
        }
        return attrs.evolve(batch, streams=streams)

    def too_short(self, split: Split, window: Window) -> Sequence[str]:
        """The names of recordings in this split that give no clip, so that users can be told."""
        return ()

    def describe_splits(self) -> list[str]:
        """Lines that say which files went to which split."""
        return []

    def fingerprint(self, split: Split) -> str | None:
        """A hash of what a split holds now; nothing if it is empty, or if that is not known."""
        return None

    @classmethod
    def inheritance(cls, options: Any, facts: Mapping[str, Any]) -> dict[str, Any] | None:
        """From a run's options and facts, the facts for a run that starts from its weights.

        They must keep what it trained on out of validation and test. Without them, the new run
        has the same facts if its options are the same, and otherwise none.
        """
        return None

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

    @classmethod
    def read_context(
        cls, source: Any, streams: Mapping[str, Signal], options: Any, frames: int, ahead: int
    ) -> Clip:
        """What a forecast needs of a user's file, array or other object.

        Args:
            source: A `Path`, or an object as the user gave it.
            streams: Those that the model reads. The first is observed.
            options: The run's `[data]`, with the user's overrides.
            frames: Frames of context, before `stride`. A short source gives fewer.
            ahead: Frames to be forecast, before `stride`.
        """
        name, signal = next(iter(streams.items()))
        if isinstance(source, Path):
            values = cls.read_clip(source, signal, options, frames)
        else:
            values = media.arrange_clip(np.asarray(source), signal, options.layout)
        return Clip({name: values[-frames:]}, max(0, len(values) - frames))

    @classmethod
    def read_input(
        cls, source: Any, name: str, signal: Signal, options: Any, clip: Clip, rows: int
    ) -> np.ndarray | None:
        """Up to `rows` steps of an input that is given beside a clip, from its context on.

        `None` leaves it to the core, which takes arrays and files of arrays as they are.
        """
        return None


def _crop(clip: Tensor, signal: Signal, corner: Sequence[int], size: tuple[int, int]) -> Tensor:
    (top, left), (height, width) = corner, size
    if signal.kind == "points":
        return clip - clip.new_tensor([left, top])
    return clip[..., top : top + height, left : left + width] if signal.size else clip
