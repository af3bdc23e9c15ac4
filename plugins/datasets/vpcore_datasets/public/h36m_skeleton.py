"""Human3.6M's one skeleton, and its forward kinematics."""

import numpy as np

# name, parent, and offset in millimetres
_JOINTS = (
    ("Hips", -1, (0, 0, 0)),
    ("RightUpLeg", 0, (-132.948591, 0, 0)),
    ("RightLeg", 1, (0, -442.894612, 0)),
    ("RightFoot", 2, (0, -454.206447, 0)),
    ("RightToeBase", 3, (0, 0, 162.767078)),
    ("RightToeEnd", 4, (0, 0, 74.999437)),
    ("LeftUpLeg", 0, (132.948826, 0, 0)),
    ("LeftLeg", 6, (0, -442.894413, 0)),
    ("LeftFoot", 7, (0, -454.20659, 0)),
    ("LeftToeBase", 8, (0, 0, 162.767426)),
    ("LeftToeEnd", 9, (0, 0, 74.999948)),
    ("Spine", 0, (0, 0.1, 0)),
    ("Spine1", 11, (0, 233.383263, 0)),
    ("Neck", 12, (0, 257.077681, 0)),
    ("Head", 13, (0, 121.134938, 0)),
    ("HeadEnd", 14, (0, 115.002227, 0)),
    ("LeftShoulder", 12, (0, 257.077681, 0)),
    ("LeftArm", 16, (0, 151.034226, 0)),
    ("LeftForeArm", 17, (0, 278.882773, 0)),
    ("LeftHand", 18, (0, 251.733451, 0)),
    ("LeftHandThumb", 19, (0, 0, 0)),
    ("LeftThumbEnd", 20, (0, 0, 99.999627)),
    ("LeftWristEnd", 19, (0, 100.000188, 0)),
    ("LeftWristTip", 22, (0, 0, 0)),
    ("RightShoulder", 12, (0, 257.077681, 0)),
    ("RightArm", 24, (0, 151.031437, 0)),
    ("RightForeArm", 25, (0, 278.892924, 0)),
    ("RightHand", 26, (0, 251.72868, 0)),
    ("RightHandThumb", 27, (0, 0, 0)),
    ("RightThumbEnd", 28, (0, 0, 99.999888)),
    ("RightWristEnd", 27, (0, 137.499922, 0)),
    ("RightWristTip", 30, (0, 0, 0)),
)
NAMES = tuple(name for name, _, _ in _JOINTS)
PARENTS = tuple(parent for _, parent, _ in _JOINTS)
OFFSETS = np.array([offset for _, _, offset in _JOINTS], float)

FIXED = (0, 1, 6, 11)
"""Joints that never move once the root is fixed."""
TWINS = {16: 13, 20: 19, 23: 22, 24: 13, 28: 27, 31: 30}
"""Joints that always lie on another."""
USED = tuple(joint for joint in range(32) if joint not in FIXED and joint not in TWINS)


def bones() -> tuple[tuple[int, int], ...]:
    """Between the 22 used joints. The legs, whose hips are not among them, hang from the spine."""
    parents = (TWINS.get(PARENTS[joint], PARENTS[joint]) for joint in USED)
    spine = NAMES.index("Spine1")
    return tuple((index, USED.index(spine if p in FIXED else p)) for index, p in enumerate(parents))


def rotations(vectors: np.ndarray) -> np.ndarray:
    """Rodrigues's formula: axis-angle `[..., 3]` to matrices `[..., 3, 3]`."""
    angle = np.linalg.norm(vectors, axis=-1)[..., None, None]
    cross = np.cross(np.eye(3), vectors[..., None, :])
    sine, half_sine = np.sinc(angle / np.pi), np.sinc(angle / (2 * np.pi))
    return np.eye(3) + sine * cross + half_sine**2 / 2 * cross @ cross


def positions(rows: np.ndarray) -> np.ndarray:
    """`[time, 99]` exponential maps to `[time, 32, 3]`, with the root fixed.

    Offsets are row vectors here, so each matrix acts as the inverse of its usual rotation.
    """
    matrices = rotations(rows[:, 3:].reshape(-1, 32, 3))
    matrices[:, 0] = np.eye(3)
    joints = np.zeros((len(rows), 32, 3))
    for joint, parent in enumerate(PARENTS[1:], 1):
        joints[:, joint] = OFFSETS[joint] @ matrices[:, parent] + joints[:, parent]
        matrices[:, joint] = matrices[:, joint] @ matrices[:, parent]
    return joints
