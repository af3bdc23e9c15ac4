"""Between the channels of a BVH file and its joints' positions and orientations in the world."""

from pathlib import Path

import attrs
import numpy as np
import torch
from torch import Tensor

from vpcore_motion import quaternions
from vpcore_motion.bvh_format import BvhFile, Joint, read_bvh
from vpcore_motion.euler import to_euler

AXES = "XYZ"


@attrs.frozen(eq=False)
class Take:
    """One file's motion."""

    file: BvhFile
    first: int
    """The file's joint that is the body's root. Those before it are fixed reference nodes."""
    states: np.ndarray
    """`[time, joints, 7]` from that joint on, as a signal of the kind `skeleton` has them."""

    @property
    def joints(self) -> tuple[Joint, ...]:
        """Those of the body."""
        return self.file.joints[self.first :]

    @property
    def names(self) -> tuple[str, ...]:
        """Of the joints."""
        return tuple(joint.name for joint in self.joints)

    @property
    def bones(self) -> tuple[tuple[int, int], ...]:
        """Each joint but the root, with its parent."""
        children = enumerate(self.joints[1:], 1)
        return tuple((index, (joint.parent or 0) - self.first) for index, joint in children)

    @property
    def fps(self) -> float:
        """Rounded, so that takes of one rate agree."""
        return round(self.file.fps, 2) or self.file.fps

    @property
    def poses(self) -> np.ndarray:
        """`[time, joints, 3]`, centred on the root."""
        return centred(self.states)

    def steps(self, fps: float | None) -> np.ndarray:
        """Where each step at another rate lies among the frames."""
        last = len(self.states) - 1
        return np.arange(0, last + 1e-3, self.fps / (fps or self.fps)).clip(max=last)

    def poses_at(self, times: np.ndarray) -> np.ndarray:
        """The centred poses between frames, interpolated linearly."""
        before, after, share = _neighbours(times, len(self.states))
        start, end = centred(self.states[before]), centred(self.states[after])
        return ((1 - share) * start + share * end).astype(np.float32)

    def states_at(self, times: np.ndarray) -> np.ndarray:
        """The states between frames. Bones keep their lengths."""
        before, after, share = _neighbours(times, len(self.states))
        start, end, weight = map(torch.from_numpy, (self.states[before], self.states[after], share))
        turns = quaternions.interpolate(start[..., 3:], end[..., 3:], weight)
        positions = torch.lerp(start[..., :3], end[..., :3], weight)
        if share.any():
            # Interpolated positions would shorten a bone that turns, so offsets are interpolated.
            for child, parent in self.bones:
                offsets = _offset(start, child, parent), _offset(end, child, parent)
                offset = torch.lerp(*offsets, weight[:, 0])
                bone = quaternions.rotate(turns[:, parent], offset)
                positions[:, child] = positions[:, parent] + bone
        return torch.cat([positions, turns], -1).float().numpy()

    def continued(self, states: np.ndarray) -> BvhFile:
        """The file of the frames that come after this take's last.

        Position channels below the root keep their last values, and so bones their lengths.
        """
        last = self.file.rows[-1:]
        rows = last.repeat(len(states), axis=0)
        references = _world_states(self.file.joints, last)[:, : self.first]
        world = torch.cat([references.expand(len(rows), -1, -1), torch.tensor(states).double()], 1)
        world[..., 3:] = quaternions.normalised(world[..., 3:])
        for index, joint in enumerate(self.joints, self.first):
            turn, position = world[:, index, 3:], world[:, index, :3]
            if joint.parent is not None:
                turn = quaternions.multiply(quaternions.inverse(world[:, joint.parent, 3:]), turn)
                position = _offset(world, index, joint.parent)
            if index == self.first:
                rows[:, joint.columns_of("position")] = position[:, _indices(joint, "position")]
            if columns := joint.columns_of("rotation"):
                matrices = quaternions.to_matrix(turn).numpy()
                before = np.radians(last[0, columns])
                angles = to_euler(matrices, _indices(joint, "rotation"), before)
                rows[:, columns] = np.degrees(angles)
        return attrs.evolve(self.file, rows=rows)


def read_take(path: Path) -> Take:
    """Read a file. An added rest pose in the first frame, as CMU's files have, is dropped."""
    file = read_bvh(path)
    first = _first_moving_joint(file)
    states = _world_states(file.joints, file.rows)[:, first:].numpy()
    poses = centred(states)
    # A rest pose shows as a first step that is far larger than the next ten.
    jumps = np.linalg.norm(np.diff(poses[:12], axis=0), axis=-1).mean(-1)
    if len(jumps) > 10 and jumps[0] > 5 * jumps[1:].max() + 0.05 * np.abs(poses).max():
        states = states[1:]
    return Take(file, first, states)


def centred(states: np.ndarray) -> np.ndarray:
    """The positions of `[time, joints, 7]`, from the root."""
    return states[..., :3] - states[:, :1, :3]


def _first_moving_joint(file: BvhFile) -> int:
    """0, unless the body travels below reference nodes that stand still, as some programs write."""
    moves = np.ptp(file.rows, axis=0) > 0
    parents = [joint.parent for joint in file.joints]
    for index, joint in enumerate(file.joints):
        if moves[list(joint.columns.values())].any():
            travel = np.ptp(file.rows[:, joint.columns_of("position")], axis=0).max(initial=0)
            longest = max(np.linalg.norm(other.offset) for other in file.joints)
            return index if len(joint.columns) == 6 and travel > 1e-4 * longest else 0
        if parents.count(index) != 1:
            break
    return 0


def _world_states(joints: tuple[Joint, ...], rows: np.ndarray) -> Tensor:
    """Forward kinematics. A position channel takes the place of the offset, as in Blender."""
    values, axes = torch.from_numpy(rows), torch.eye(3, dtype=torch.float64)
    states: list[Tensor] = []
    for joint in joints:
        position = values.new_tensor(joint.offset).repeat(len(rows), 1)
        position[:, _indices(joint, "position")] = values[:, joint.columns_of("position")]
        turn = values.new_tensor([1, 0, 0, 0]).expand(len(rows), -1)
        if joint.parent is not None:
            origin, turn = states[joint.parent].split([3, 4], -1)
            position = origin + quaternions.rotate(turn, position)
        angles = values[:, joint.columns_of("rotation")].deg2rad()
        for axis, angle in zip(_indices(joint, "rotation"), angles.T, strict=True):
            turn = quaternions.multiply(turn, quaternions.about(axes[axis], angle))
        states.append(torch.cat([position, turn], -1))
    return torch.stack(states, 1)


def _indices(joint: Joint, kind: str) -> list[int]:
    return [AXES.index(axis) for axis in joint.axes(kind)]


def _offset(states: Tensor, child: int, parent: int) -> Tensor:
    """Where a joint lies in its parent's frame."""
    bone = states[:, child, :3] - states[:, parent, :3]
    return quaternions.rotate(quaternions.inverse(states[:, parent, 3:]), bone)


def _neighbours(times: np.ndarray, frames: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The frames before and after each time, and the weight of the one after."""
    before = times.astype(int)
    return before, (before + 1).clip(max=frames - 1), (times % 1)[:, None, None]
