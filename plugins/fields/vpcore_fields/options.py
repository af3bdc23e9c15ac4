"""The keys of `[data]` that arrays and grids share."""

import re
from typing import Literal

import attrs

from vpcore import UserError
from vpcore.bounds import Count
from vpcore.components import DataOptions
from vpcore.signals import Role
from vpcore_fields.timeline import Cycle

CALENDAR = "calendar"
"""The stream that `data.cycles` adds."""


@attrs.frozen(kw_only=True)
class FieldOptions(DataOptions):
    """For quantities on a grid, and for the inputs that come with them."""

    variables: tuple[str, ...] = ()
    """The variables or arrays to forecast, as channels. By default all with time and the grid."""
    actions: tuple[str, ...] = ()
    """Inputs whose row t leads from frame t to frame t + 1. Each is a stream under its name."""
    known: tuple[str, ...] = ()
    """Inputs whose row t describes frame t, and is known in advance."""
    static: tuple[str, ...] = ()
    """Inputs without a time axis."""
    cycles: tuple[Cycle, ...] = ()
    """Adds the known stream `calendar`, with the time of `"day"`, of `"year"`, or both."""
    period: Count | None = None
    """Frames in one cycle; 1 for none. By default a day or a year, if the training data has two."""
    missing: bool | float = False
    """Whether values can be missing, as NaN or infinity; or a number that also marks them.
    Losses and scores leave them out. What a file itself marks as missing needs no key."""
    jitter: bool = False
    """Whether training crops also drift, or take every second cell or frame, and short recordings
    are drawn more often. Only for amounts such as rain, without inputs other than the calendar."""
    transform: dict[str, Literal["log", "none"]] = attrs.field(factory=dict, hash=False)
    """By variable: whether the model sees its logarithm. By default, if it is skewed as rain is."""
    floor: dict[str, float | Literal[False]] = attrs.field(factory=dict, hash=False)
    """By variable: no forecast is lower. By default 0, if the quantity cannot be negative."""
    ceiling: dict[str, float | Literal[False]] = attrs.field(factory=dict, hash=False)
    """By variable: no forecast is higher. By default 1 or 100, if its values pile up there."""
    ranges: dict[str, tuple[float, float]] = attrs.field(factory=dict, hash=False)
    """By variable: its low and high. By default the training split's, without outliers."""

    def inputs(self) -> dict[str, tuple[str, Role]]:
        """For each stream that is read and not forecast, its name in the files and its role."""
        lists: dict[Role, tuple[str, ...]] = {
            "action": self.actions,
            "known": self.known,
            "static": self.static,
        }
        found: dict[str, tuple[str, Role]] = {}
        for role, names in lists.items():
            for name in names:
                stream = stream_name(name)
                taken = [*found, "video", "motion", *([CALENDAR] if self.cycles else [])]
                if stream in taken or name in self.variables:
                    raise UserError(
                        f"the input {name!r} has the name of another stream or variable. List it "
                        "only once in data.variables, actions, known and static, or rename it."
                    )
                found[stream] = name, role
        return found

    @property
    def markers(self) -> tuple[float, ...]:
        """The number in `missing`, if it is one."""
        return () if isinstance(self.missing, bool) else (self.missing,)


def stream_name(name: str) -> str:
    """An array's name as wires can spell it."""
    return re.sub(r"[^\w-]|^(?=[\d-])", "_", name.strip("/"))
