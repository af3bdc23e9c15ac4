"""What flows along a wire, described without any tensor."""

from typing import Literal

import attrs

Kind = Literal["image", "heatmap", "labels", "points", "pose", "features"]

UNLABELLED = -1
"""The class id of a pixel without a label."""


@attrs.frozen(kw_only=True)
class Signal:
    """One time step of a stream or of a node's output.

    Tensors are `[batch, time, *shape]` everywhere inside vpcore.

    | Kind | Shape | Holds |
    |---|---|---|
    | `image`, `heatmap` | `(channels, height, width)` | intensities |
    | `labels` | `(height, width)` | class ids, or `UNLABELLED` |
    | `points` | `(points, 2)` | x and y in pixels; forecasts add a confidence |
    | `pose` | `(joints, 2 or 3)` | joint positions |
    | `features` | `(channels, ...)`, or `(tokens, width)` | whatever a node computes |
    """

    kind: Kind = "features"
    shape: tuple[int, ...]
    range: tuple[float, float] | None = None
    """Low and high in the data's own units. An image without one is a picture: integers span
    their type, floats 0 to 1. Models see images as 0 to 1 and poses as -1 to 1."""
    units: str = ""
    fps: float | None = None
    """Time steps a second, if known."""
    missing: bool = False
    """Whether values can be NaN, which leaves them out of losses and scores."""
    centred: bool = False
    """Whether a pose's first joint is its root, which is moved to the origin."""
    canvas: tuple[int, int] | None = None
    """Height and width of the frame that points lie in."""
    names: tuple[str, ...] = ()
    """One for each class, point or joint."""
    bones: tuple[tuple[int, int], ...] = ()
    """Pairs of points or joints that pictures connect."""
    groups: dict[str, tuple[int, ...]] = attrs.field(factory=dict, hash=False)
    """Named sets of classes, which are also scored together."""

    @property
    def channels(self) -> int:
        """The length of the first axis."""
        return self.shape[0]

    @property
    def is_map(self) -> bool:
        """Whether this is `(channels, height, width)`."""
        return len(self.shape) == 3

    @property
    def is_picture(self) -> bool:
        """Whether this is an image without a declared range."""
        return self.kind == "image" and self.range is None

    @property
    def size(self) -> tuple[int, int] | None:
        """Height and width, for what lies on a grid."""
        if self.is_map or self.kind == "labels":
            return self.shape[-2], self.shape[-1]
        return self.canvas

    @property
    def peak(self) -> float:
        """The width of the range in which this signal is scored."""
        return self.range[1] - self.range[0] if self.range else 1.0

    def __str__(self) -> str:
        return f"{self.kind} {'x'.join(map(str, self.shape))}"


def features(*shape: int) -> Signal:
    """The signal of a node's output of this shape."""
    return Signal(shape=shape)
