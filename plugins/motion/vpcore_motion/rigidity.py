"""Giving forecast positions the bone lengths of an earlier pose."""

from torch import Tensor, nn
from torch.linalg import cross, vector_norm

from vpcore.media.bodies import BRACE
from vpcore.signals import Signal
from vpcore_motion.kinematics import Body, mix_joints
from vpcore_motion.quaternions import normalised


class Rigidity(nn.Module):
    """Each bone keeps its direction and takes its old length, and rigid parts their old shape."""

    def __init__(self, signal: Signal) -> None:
        super().__init__()
        self.body = Body(signal)
        # A brace is a joint, its parent, and one or two more joints of the same rigid part.
        self.braces = [
            signal.groups[f"{BRACE}{number}"]
            for number in range(sum(name.startswith(BRACE) for name in signal.groups))
        ]

    def forward(self, poses: Tensor, start: Tensor, known: Tensor | None) -> Tensor:
        """All are `[batch, time, joints, ...]`. A link to a joint that is not `known` is free."""
        body = self.body
        bones = body.bones(poses)
        lengths = vector_norm(body.bones(start), dim=-1, keepdim=True)
        corrections = normalised(bones) * lengths - bones
        if known is not None:
            corrections = corrections * (known & known.index_select(2, body.parents))
        poses = poses + mix_joints(corrections, body.chains)
        for brace in self.braces:
            now = [poses[:, :, joint] for joint in brace]
            before = [start[:, :, joint] for joint in brace]
            correction = _brace_correction(now, before)
            if known is not None:
                correction = correction * known[:, :, list(brace)].all(2)
            # The joint's descendants move with it.
            poses = poses + body.chains[:, brace[0], None] * correction[:, :, None]
        return poses


def _brace_correction(now: list[Tensor], before: list[Tensor]) -> Tensor:
    """The move that puts the first point where it was before, in the frame of the others."""
    offset = before[0] - before[1]
    parts = (
        (offset * old).sum(-1, keepdim=True) * new
        for old, new in zip(_frame(before), _frame(now), strict=True)
    )
    return sum(parts, now[1] - now[0])


def _frame(points: list[Tensor]) -> list[Tensor]:
    """Axes at the second point. With only three, the first is free to swing about the others."""
    joint, origin, first, *second = points
    along = normalised(first - origin)
    side = (second[0] if second else joint) - origin
    side = normalised(side - (side * along).sum(-1, keepdim=True) * along)
    return [along, side, cross(along, side)] if second else [along, side]
