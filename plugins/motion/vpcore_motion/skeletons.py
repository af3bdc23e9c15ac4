"""What a skeleton's channels let it do, as groups of its signal, and how two skeletons differ."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from vpcore.errors import some
from vpcore.signals import Signal
from vpcore_motion.takes import Take

TURNS_ABOUT = "turns only about "
"""With the axes in their order, or none: the group of joints with just these rotation channels."""
MOVES_ALONG = "moves only along "
"""With the axes, or none: the group of a root that has just these position channels."""


class Skeleton(NamedTuple):
    """What the takes of a run share. Bone lengths and the order of three rotations can differ."""

    names: tuple[str, ...]
    bones: tuple[tuple[int, int], ...]
    limits: tuple[tuple[str, tuple[int, ...]], ...]
    """Groups of joints that lack channels."""

    @classmethod
    def of_take(cls, take: Take) -> "Skeleton":
        """As a file declares it."""
        limits: dict[str, tuple[int, ...]] = defaultdict(tuple)
        for index, joint in enumerate(take.joints):
            axes = joint.axes("rotation")
            if len(axes) < 3:
                limits[TURNS_ABOUT + axes] += (index,)
        axes = take.joints[0].axes("position")
        if len(axes) < 3:
            limits[MOVES_ALONG + "".join(sorted(axes))] = (0,)
        return cls(take.names, take.bones, tuple(sorted(limits.items())))

    @classmethod
    def of_signal(cls, signal: Signal) -> "Skeleton":
        """As a run remembers it."""
        limits = [x for x in signal.groups.items() if x[0].startswith((TURNS_ABOUT, MOVES_ALONG))]
        return cls(signal.names, signal.bones, tuple(sorted(limits)))

    def difference(self, usual: "Skeleton") -> str:
        """In words, how this one departs from another."""
        return "; ".join(self._differences(usual))

    def _differences(self, usual: "Skeleton") -> Iterator[str]:
        if self.names != usual.names:
            if len(self.names) != len(usual.names):
                yield f"has {len(self.names)} joints, not {len(usual.names)}"
            if extra := [name for name in self.names if name not in usual.names]:
                yield f"adds {some(extra, 4)}"
            if lacking := [name for name in usual.names if name not in self.names]:
                yield f"lacks {some(lacking, 4)}"
            if sorted(self.names) == sorted(usual.names):
                own, other = next(
                    x for x in zip(self.names, usual.names, strict=True) if x[0] != x[1]
                )
                yield f"lists {own} in the place of {other}"
            return
        for (child, parent), (_, wanted) in zip(self.bones, usual.bones, strict=True):
            if parent != wanted:
                yield f"{self.names[child]} hangs on {self.names[parent]}, not {self.names[wanted]}"
        for joint, name in enumerate(self.names):
            own_limits = self._limits_of(joint)
            other_limits = usual._limits_of(joint)
            if own_limits != other_limits:
                yield f"{name} {own_limits}, where the other {other_limits}"

    def _limits_of(self, joint: int) -> str:
        limits = [name for name, joints in self.limits if joint in joints]
        words = [f"{name}no axis" if name.endswith(" ") else name for name in limits]
        return " and ".join(words) or "has all its channels"


def limited_axes(signal: Signal, prefix: str) -> dict[int, list[int]]:
    """For each joint that lacks some of these channels, the axes that it has."""
    return {
        joint: ["XYZ".index(axis) for axis in name.removeprefix(prefix)]
        for name, joints in signal.groups.items()
        if name.startswith(prefix)
        for joint in joints
    }
