"""The geometry of a body, for nodes and metrics. Poses are `[..., joints, axes]`, and states
`[..., joints, 7]`: a position and a quaternion in the world.
"""

import torch
from torch import Tensor, nn

from vpcore.media.bodies import ACROSS
from vpcore.signals import Signal
from vpcore_motion import quaternions
from vpcore_motion.skeletons import MOVES_ALONG, TURNS_ABOUT, limited_axes

FLOOR_TOLERANCE = 0.25
"""A body that stays further than this share of its size from the usual floor has its own."""
CONTACT_HEIGHT = 0.03
"""As a share of a body's size: about 3 cm for a person."""


def parents_of(signal: Signal) -> list[int]:
    """Each joint's parent in a forest of the signal's bones. A root is its own."""
    neighbours: list[list[int]] = [[] for _ in range(signal.channels)]
    for first, second in signal.bones:
        neighbours[first].append(second)
        neighbours[second].append(first)
    parents: dict[int, int] = {}
    for root in range(signal.channels):
        waiting = [(root, root)]
        while waiting:
            joint, parent = waiting.pop(0)
            if joint not in parents:
                parents[joint] = parent
                waiting += [(other, joint) for other in neighbours[joint]]
    return [parents[joint] for joint in range(signal.channels)]


def as_states(positions: Tensor, orientations: Tensor) -> Tensor:
    """States `[..., 7]` from positions and quaternions, with each component contiguous."""
    return torch.cat([positions.movedim(-1, 0), orientations.movedim(-1, 0)]).movedim(0, -1)


def mix_joints(values: Tensor, weights: Tensor) -> Tensor:
    """Weighted sums over the joints of `[..., joints, axes]`, as one matrix product."""
    return (values.movedim(-1, 0) @ weights.T).movedim(0, -1)


class Body(nn.Module):
    """Kinematics, without weights. Bone lengths come from each clip, so actors can differ."""

    parents: Tensor
    parent_of: Tensor
    pivots: Tensor
    chains: Tensor
    up: Tensor
    axes: Tensor
    root_axes: Tensor

    def __init__(self, signal: Signal) -> None:
        super().__init__()
        self.parent_list = parents = parents_of(signal)
        self.across, self.floor = signal.groups.get(ACROSS), signal.floor
        # The rotation axes of each joint that has fewer than three. Parents come first.
        self.limited = dict(sorted(limited_axes(signal, TURNS_ABOUT).items()))
        chains = [[0.0] * len(parents) for _ in parents]
        for end, row in enumerate(chains):
            joint = end
            while parents[joint] != joint:
                row[joint] = 1.0
                joint = parents[joint]
        root_axes = limited_axes(signal, MOVES_ALONG).get(0, range(3))
        constants = {
            "parents": parents,
            # A joint turns against the root, or against its parent if it lacks channels.
            "pivots": [parents[j] if j in self.limited else 0 for j in range(len(parents))],
            # For each joint, the bones between it and its root.
            "chains": chains,
            # Each joint's parent, one-hot.
            "parent_of": [[float(j == parent) for j in range(len(parents))] for parent in parents],
            "up": signal.up,
            "axes": [[float(i == j) for j in range(3)] for i in range(3)],
            "root_axes": [float(axis in root_axes) for axis in range(3)],
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def bones(self, poses: Tensor) -> Tensor:
        """From each joint's parent to it."""
        return poses - poses.index_select(-2, self.parents)

    def size(self, poses: Tensor) -> Tensor:
        """`[..., 1, 1]`: the longest chain of bones from the root, such as a leg."""
        lengths = torch.linalg.vector_norm(self.bones(poses), dim=-1)
        size = (lengths @ self.chains.T).amax(-1)[..., None, None]
        return torch.where(size > 0, size, 1)

    def heading(self, states: Tensor) -> Tensor:
        """`[..., 3, 3]`, whose columns point across the body, up, and along its way."""
        fallback = self.up.roll(-1)
        if self.across:
            line = states[..., self.across[0], :3] - states[..., self.across[1], :3]
        else:
            line = quaternions.rotate(states[..., 0, 3:], fallback)
        level = line - (line * self.up).sum(-1, keepdim=True) * self.up
        across = quaternions.normalised(level + 1e-9 * fallback)
        up = self.up.expand_as(across)
        return torch.stack([across, up, torch.linalg.cross(across, up)], -1)

    def floor_under(self, poses: Tensor) -> Tensor:
        """`[batch, 1, 1, 1]`: its height for clips `[batch, time, joints, 3]`."""
        floor = (poses @ self.up[:, None]).amin((1, 2), keepdim=True)
        if self.floor is not None:
            # A floor that is taken from fed-back forecasts would drift with them.
            near = (floor - self.floor).abs() < FLOOR_TOLERANCE * self.size(poses[:, -1:])
            floor = torch.where(near, self.floor, floor)
        return floor

    def heights(self, poses: Tensor) -> Tensor:
        """Of those clips over their floor, as `[batch, time, joints, 1]`."""
        return poses @ self.up[:, None] - self.floor_under(poses)

    def contact(self, poses: Tensor, truth: Tensor) -> Tensor:
        """`[..., batch, time, joints]`: 1 on the true floor, and 0 from `CONTACT_HEIGHT` up."""
        lowest = (truth @ self.up).amin(2)
        floor = lowest.sort(1).values[:, lowest.shape[1] // 2, None, None]
        heights = ((poses * self.up).sum(-1) - floor) / self.size(truth[:, :1])[..., 0]
        return 2 - 2 ** (heights / CONTACT_HEIGHT).clamp(0, 1)

    def orientations(self, states: Tensor, heading: Tensor) -> Tensor:
        """`[..., joints, 6]`: two axes of each joint in a heading's frame (Zhou et al., 2019)."""
        axes = [quaternions.rotate(states[..., 3:], axis) @ heading for axis in self.axes[:2]]
        return torch.cat(axes, -1)

    def turns_between(self, start: Tensor, end: Tensor) -> Tensor:
        """The `turns` of `moved`, for a small step from one state to another."""
        change = quaternions.multiply(end[..., 3:], quaternions.inverse(start[..., 3:]))
        turns = quaternions.to_vector(change)
        own = turns - turns[..., self.pivots, :]
        return torch.cat([turns[..., :1, :], own[..., 1:, :]], -2)

    def moved(self, start: Tensor, turns: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
        """Forward kinematics: positions and orientations after joints turn and the root moves.

        Args:
            start: States `[batch, 1 or time, joints, 7]`.
            turns: `[batch, time, joints, 3]` in the world's axes, as `quaternions.from_vector`
                takes them. The root's turns the whole body.
            shift: `[batch, time, 1, 3]`.
        """
        positions, orientations = start.split([3, 4], -1)
        changes = self._changes(orientations, turns)
        bones = quaternions.rotate(mix_joints(changes, self.parent_of), self.bones(positions))
        spans = mix_joints(bones, self.chains)
        positions = positions[:, :, :1] + shift * self.root_axes + spans
        orientations = quaternions.multiply(changes, quaternions.normalised(orientations))
        return positions, orientations

    def _changes(self, orientations: Tensor, turns: Tensor) -> Tensor:
        """Each joint's rotation in the world, from its start."""
        own = quaternions.from_vector(turns)
        root = self._limited_turn(0, orientations, turns) if 0 in self.limited else own[:, :, 0]
        others = quaternions.multiply(root[:, :, None], own[:, :, 1:])
        if not self.limited:
            parts = root[:, :, None].movedim(-1, 0), others.movedim(-1, 0)
            return torch.cat(parts, -1).movedim(0, -1)
        changes = [root, *others.unbind(2)]
        for joint in self.limited:
            if joint == 0:
                continue
            turn = self._limited_turn(joint, orientations, turns)
            changes[joint] = quaternions.multiply(changes[self.parent_list[joint]], turn)
        return torch.stack(changes, 2)

    def _limited_turn(self, joint: int, orientations: Tensor, turns: Tensor) -> Tensor:
        """The part of a turn that up to two channels can make.

        The first one's axis is fixed in the parent, and the second one's in the joint.
        """
        turn = turns[:, :, joint]
        total = quaternions.from_vector(torch.zeros_like(turn))
        for order, index in enumerate(self.limited[joint]):
            axis = self.axes[index]
            if order > 0:
                axis = quaternions.rotate(orientations[:, :, joint], axis)
            elif joint != 0:  # the root's first axis is fixed in the world
                axis = quaternions.rotate(orientations[:, :, self.parent_list[joint]], axis)
            part = quaternions.from_vector(axis * (axis * turn).sum(-1, keepdim=True))
            total = quaternions.multiply(total, part)
        return total
