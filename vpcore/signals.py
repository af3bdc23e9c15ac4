"""What flows along a wire, described without any tensor."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import attrs

Kind = Literal["image", "heatmap", "labels", "points", "pose", "skeleton", "path", "features"]

Role = Literal["observed", "action", "known", "static"]

UNLABELLED = -1
"""The class id of a pixel without a label."""


@attrs.frozen(kw_only=True)
class Variable:
    """One channel of a stream: a quantity with its own units and scale.

    A model sees `(transformed(value) - offset) / scale`. Scores and forecasts are in `units`.
    """

    name: str
    units: str = ""
    standard_name: str = ""
    """Its name in the CF conventions, if it has one."""
    range: tuple[float, float]
    """Its usual low and high. PSNR's peak, SSIM's constants and colour bars go by it."""
    offset: float
    scale: float
    knee: float | None = None
    """If set, the transform is `log(1 + value / knee)`, mirrored below zero. Otherwise none."""
    floor: float | None = None
    """No forecast is lower."""
    ceiling: float | None = None
    """No forecast is higher."""

    @classmethod
    def spanning(
        cls, name: str, low: float, high: float, knee: float | None = None, **more: Any
    ) -> "Variable":
        """A variable whose range a model sees as 0 to 1."""
        start, end = (
            math.copysign(math.log1p(abs(x) / knee), x) if knee else x for x in (low, high)
        )
        return cls(name=name, range=(low, high), offset=start, scale=end - start, knee=knee, **more)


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
    | `skeleton` | `(joints, 7)` | each joint's position and quaternion (w, x, y, z) in the world |
    | `path` | `(3,)` | a position in the world, such as the root's |
    | `features` | `(channels, ...)`, or `(tokens, width)` | whatever a node computes |
    """

    kind: Kind = "features"
    shape: tuple[int, ...]
    role: Role = "observed"
    """What a stream is to a forecast. An `"observed"` one is unknown after the context. Row t of
    an `"action"` leads from frame t to frame t + 1. Row t of a `"known"` input describes frame t,
    and is there in advance. A `"static"` one has a single row."""
    variables: tuple[Variable, ...] = ()
    """One for each channel, if they are quantities. `range` is then not used."""
    range: tuple[float, float] | None = None
    """One low and high for all channels, in the data's own units, which models see as 0 to 1, or
    for poses as -1 to 1. An image with neither this nor `variables` is a picture: integers span
    their type, and floats 0 to 1."""
    units: str = ""
    fps: float | None = None
    """Time steps a second, if known."""
    cycle: int | None = None
    """Time steps in one cycle, such as a day, if there is one."""
    latitudes: tuple[float, ...] = ()
    """Of each row of a latitude-longitude grid, in degrees. Scores weigh the rows by area."""
    origin: Literal["upper", "lower"] = "upper"
    """Where pictures put the first row, so that north is up."""
    missing: bool = False
    """Whether values can be NaN, which leaves them out of losses and scores."""
    centred: bool = False
    """Whether a pose's first joint is its root, which is moved to the origin."""
    up: tuple[float, float, float] = (0.0, 1.0, 0.0)
    """The unit vector that points up, for positions in 3D."""
    floor: float | None = None
    """The usual height of the lowest joint along `up`, if known."""
    canvas: tuple[int, int] | None = None
    """Height and width of the frame that points lie in."""
    names: tuple[str, ...] = ()
    """One for each class, point or joint."""
    bones: tuple[tuple[int, int], ...] = ()
    """Pairs of points or joints that pictures connect."""
    groups: dict[str, tuple[int, ...]] = attrs.field(factory=dict, hash=False)
    """Named sets of joints, or of classes, which are then also scored together."""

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
        """Whether this is an image whose values are no quantities."""
        return self.kind == "image" and self.range is None and not self.variables

    @property
    def holds_amounts(self) -> bool:
        """Whether its variables are all like rain: with a logarithm, and without a ceiling."""
        return bool(self.variables) and all(v.knee and v.ceiling is None for v in self.variables)

    @property
    def size(self) -> tuple[int, int] | None:
        """Height and width, for what lies on a grid."""
        if self.is_map or self.kind == "labels":
            return self.shape[-2], self.shape[-1]
        return self.canvas

    @property
    def peak(self) -> float:
        """The width of the range in which this signal is scored; of several, the widest."""
        ranges = [variable.range for variable in self.variables] or [self.range or (0.0, 1.0)]
        return max(high - low for low, high in ranges)

    @property
    def needs_float64(self) -> bool:
        """Whether float32 would lose its variation beside its offset, or its squared errors."""
        ranges = [variable.range for variable in self.variables]
        return any(
            max(abs(low), abs(high)) > 1000 * (high - low) or not 1e-12 < high - low < 1e12
            for low, high in ranges
        )

    def select(self, channels: Sequence[int]) -> "Signal":
        """The signal of some channels. A single variable's range and units become its own."""
        variables = tuple(self.variables[index] for index in channels) if self.variables else ()
        chosen = attrs.evolve(self, shape=(len(channels), *self.shape[1:]), variables=variables)
        if len(variables) != 1:
            return chosen
        return attrs.evolve(chosen, range=variables[0].range, units=variables[0].units)

    def resized(self, size: tuple[int, int]) -> "Signal":
        """The signal on a grid of another height and width. One without a grid stays as it is."""
        if self.size in (None, size):
            return self
        if self.canvas:
            return attrs.evolve(self, canvas=size)
        return attrs.evolve(self, shape=(*self.shape[:-2], *size), latitudes=())

    def __str__(self) -> str:
        return f"{self.kind} {'x'.join(map(str, self.shape))}"


def features(*shape: int) -> Signal:
    """The signal of a node's output of this shape."""
    return Signal(shape=shape)
