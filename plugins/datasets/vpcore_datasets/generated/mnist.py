"""Moving MNIST, in the forms of both theses and of the field's standard benchmark."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

import attrs
import numpy as np
import torch

from vpcore import UserError
from vpcore.bounds import Bounds, Side, Weight
from vpcore.components import Batch, DataOptions, Dataset, Split, Window
from vpcore.media.arrays import sequences_in
from vpcore.recordings.crops import block_sums
from vpcore.signals import Signal
from vpcore_datasets.generated.bouncing import SIZES, Course, generators, placed
from vpcore_datasets.generated.digits import SIDE, read_digits

THESIS_SEED = 12345


class MovingMnist(Dataset):
    """Digits that bounce around, added up and clipped. Its streams are `video` and `centers`.

    Test clips use MNIST's test digits; validation clips the last twelfth of its training digits.
    """

    honours = frozenset({"path", "size"})

    @attrs.frozen(kw_only=True)
    class Options(DataOptions):
        path: Path | None = None
        """The folder of MNIST's files. Without it, torchvision downloads them."""
        size: tuple[Side, Side] = (64, 64)
        """Height and width."""
        downsample: Literal[1, 2, 4] = 1
        """Average blocks of this many pixels a side, for smaller frames of the same scenes."""
        digits: Annotated[int, Bounds(1, 16)] = 2
        """How many digits."""
        channels: Literal[1, 3] = 1
        """Grey, or grey repeated to three channels."""
        motion: Literal["mspred", "steady", "speed", "direction"] = "steady"
        """`"mspred"` is that thesis's generator and test stream: 2 to 5 whole pixels a frame on
        each axis. The others go at any angle, and can draw a new speed or direction at every
        fifth frame."""
        speeds: tuple[Weight, Weight] = (2.0, 5.0)
        """The lowest and the highest speed, in pixels a frame, for all motions but `"mspred"`."""
        test_file: str | None = None
        """Test on the clips in this file in `path`, `[time, clips, height, width]`, as in
        `mnist_test_seq.npy`. There is no `centers` stream then."""

    options: Options

    def __init__(self, options: Options, facts: Mapping[str, Any]) -> None:
        super().__init__(options, facts)
        if min(options.size) < SIDE + 8:
            raise UserError(
                f"size is {list(options.size)}, but the digits need {SIDE + 8} pixels a side"
            )
        if any(side % options.downsample for side in options.size):
            raise UserError(
                f"size is {list(options.size)}, which downsample = {options.downsample} does not "
                "divide"
            )
        self.room = np.array(options.size[::-1]) - SIDE
        size = (options.size[0] // options.downsample, options.size[1] // options.downsample)
        self.streams = {"video": Signal(kind="image", shape=(options.channels, *size))}
        if not options.test_file:
            self.streams["centers"] = Signal(kind="points", shape=(options.digits, 2), canvas=size)
        self._drawn: list[np.ndarray] = []

    @cached_property
    def _training_digits(self) -> dict[str, np.ndarray]:
        digits = read_digits(self.options.path, "train")
        return dict(zip(("train", "val"), np.split(digits, [len(digits) * 11 // 12]), strict=True))

    @cached_property
    def _test_digits(self) -> np.ndarray:
        return read_digits(self.options.path, "t10k")

    @cached_property
    def _test_clips(self) -> np.ndarray:
        assert self.options.test_file
        path = (self.options.path or Path()) / self.options.test_file
        if not path.is_file():
            raise UserError(
                f"{path} is missing. Put the benchmark's test file there, in data.path."
            )
        clips = next(iter(sequences_in(path).values()))
        if clips.shape[2:] != self.options.size or clips.dtype != np.uint8:
            raise UserError(
                f"{path} holds {clips.dtype} {clips.shape}, not uint8 (time, clips, *data.size)"
            )
        return np.asarray(clips)

    def size(self, split: Split, window: Window) -> int:
        if split == "test" and self.options.test_file:
            return self._test_clips.shape[1] if len(self._test_clips) >= window.length else 0
        return SIZES[split]

    def batch(self, split: Split, indices: Sequence[int], window: Window) -> Batch:
        streams, factor = {}, self.options.downsample
        if split == "test" and self.options.test_file:
            frames = self._test_clips[: window.length, list(indices)].swapaxes(0, 1)
        else:
            digits = self._test_digits if split == "test" else self._training_digits[split]
            chosen, corners = self._scenes(split, indices, len(digits), window.length)
            frames = np.zeros((len(indices), window.length, *self.options.size), np.uint8)
            for index in range(self.options.digits):
                layer = placed(digits[chosen[:, index]], corners[:, :, index], self.options.size)
                frames += np.minimum(layer, ~frames, out=layer)  # saturates: ~x is 255 - x
            streams["centers"] = torch.from_numpy(corners + SIDE // 2).float() / factor
        if factor > 1:
            sums = block_sums(frames.astype(np.uint16), factor)
            frames = ((sums + factor**2 // 2) // factor**2).astype(np.uint8)
        streams["video"] = torch.from_numpy(frames)[:, :, None].expand(
            -1, -1, self.options.channels, -1, -1
        )
        return Batch({name: streams[name] for name in self.streams})

    def _scenes(
        self, split: Split, indices: Sequence[int], count: int, length: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which digits each clip has, and their corners `[clips, time, digits, 2]`."""
        options, rngs = self.options, generators(split, indices)
        if options.motion != "mspred":
            chosen = np.stack([rng.integers(count, size=options.digits) for rng in rngs])
            course = Course(options.motion, options.speeds, self.room)
            return chosen, course.corners(rngs, options.digits, length)
        if split == "test":
            # The thesis draws all test clips in one sequence, so earlier ones are drawn first.
            self._drawn += islice(self._test_stream, max(0, max(indices) + 1 - len(self._drawn)))
            draws = np.stack([self._drawn[index] for index in indices])
        else:
            draws = np.stack([next(self._draws(count, rng, rng, rng)) for rng in rngs])
        chosen, position, velocity = draws[..., 0], draws[..., 1:3], draws[..., 3:]
        corners = []
        for _ in range(length):
            position = position + velocity
            velocity = np.where((position < 0) | (position > self.room), -velocity, velocity)
            # The far walls stop a digit, and the near ones mirror it.
            position = np.minimum(np.abs(position), self.room)
            corners.append(position)
        return chosen, np.stack(corners, axis=1)

    @cached_property
    def _test_stream(self) -> Iterator[np.ndarray]:
        return self._draws(
            len(self._test_digits), *(np.random.default_rng(THESIS_SEED) for _ in range(3))
        )

    def _draws(
        self,
        count: int,
        digit_rng: np.random.Generator,
        position_rng: np.random.Generator,
        speed_rng: np.random.Generator,
    ) -> Iterator[np.ndarray]:
        """For each clip's digits: index, x, y, and speed in x and y, in the thesis's order."""

        def speed() -> int:
            while True:
                value = int(speed_rng.integers(-5, 6))
                if abs(value) >= 2:
                    return value

        while True:
            yield np.array(
                [
                    [
                        digit_rng.integers(count),
                        *(position_rng.integers(side) for side in self.room),
                        speed(),
                        speed(),
                    ]
                    for _ in range(self.options.digits)
                ]
            )
