"""Moving shapes: the embedded data set, which needs no download."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import attrs
import numpy as np
import torch

from vpcore import UserError
from vpcore.bounds import Bounds, Side, Weight
from vpcore.components import Batch, DataOptions, Dataset, Split, Window
from vpcore.signals import Signal
from vpcore_datasets.generated.bouncing import SIZES, Course, Motion, generators, placed

COLOURS = {"square": (255, 96, 64), "disc": (64, 208, 255), "diamond": (160, 255, 96)}
TIPS = {"top": (0, -1), "right": (1, 0), "bottom": (0, 1), "left": (-1, 0)}


class Shapes(Dataset):
    """A square, a disc and a diamond that bounce around. Later ones cover earlier ones.

    Its streams are `video`, `centers`, `keypoints` (four tips of each shape) and `masks`.
    """

    honours = frozenset({"size"})

    @attrs.frozen(kw_only=True)
    class Options(DataOptions):
        size: tuple[Side, Side] = (32, 32)
        """Height and width. The shapes are about a third of the shorter one."""
        objects: Annotated[int, Bounds(1, 3)] = 2
        """How many shapes."""
        motion: Motion = "steady"
        """Whether the speed or the direction is drawn anew at every fifth frame."""
        speeds: tuple[Weight, Weight] = (1.0, 2.0)
        """The lowest and the highest speed, in pixels a frame."""

    options: Options

    def __init__(self, options: Options, facts: Mapping[str, Any]) -> None:
        super().__init__(options, facts)
        if min(options.size) < 8:
            raise UserError(f"size is {list(options.size)}, but the shapes need 8 pixels a side")
        names = tuple(COLOURS)[: options.objects]
        self.radius = radius = min(options.size) // 6
        y, x = np.abs(np.mgrid[-radius : radius + 1, -radius : radius + 1])
        outlines = [np.maximum(x, y) <= radius, np.hypot(x, y) <= radius + 0.3, x + y <= radius]
        self.sprites = np.stack(outlines).astype(np.uint8)
        self.course = Course(
            options.motion, options.speeds, np.array(options.size[::-1]) - 2 * radius - 1
        )
        self.palette = np.array([(0, 0, 0), *COLOURS.values()], np.uint8)
        tips = tuple(f"{name} {tip}" for name in names for tip in TIPS)
        # Each tip is joined to the next of its shape's four.
        bones = tuple((tip, tip // 4 * 4 + (tip + 1) % 4) for tip in range(len(tips)))
        self.streams = {
            "video": Signal(kind="image", shape=(3, *options.size)),
            "centers": Signal(
                kind="points", shape=(len(names), 2), canvas=options.size, names=names
            ),
            "keypoints": Signal(
                kind="points", shape=(len(tips), 2), canvas=options.size, names=tips, bones=bones
            ),
            "masks": Signal(
                kind="labels",
                shape=options.size,
                names=("background", *names),
                groups={"moving": tuple(range(1, len(names) + 1))},
            ),
        }

    def size(self, split: Split, window: Window) -> int:
        return SIZES[split]

    def batch(self, split: Split, indices: Sequence[int], window: Window) -> Batch:
        corners = self.course.corners(
            generators(split, indices), self.options.objects, window.length
        )
        masks = np.zeros((len(indices), window.length, *self.options.size), np.uint8)
        for index in range(self.options.objects):
            sprites = self.sprites[[index] * len(indices)] * (index + 1)
            np.maximum(masks, placed(sprites, corners[:, :, index], self.options.size), out=masks)
        centres = torch.from_numpy(corners + self.radius).float()
        keypoints = centres[:, :, :, None] + self.radius * torch.tensor(list(TIPS.values()))
        streams = {
            "video": torch.from_numpy(self.palette.take(masks, axis=0)).movedim(-1, 2),
            "centers": centres,
            "keypoints": keypoints.flatten(2, 3),
            "masks": torch.from_numpy(masks),
        }
        return Batch(streams)
