"""Small BVH takes, and their joints' positions by SciPy."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

TRAVEL = "Xposition Yposition Zposition "
ZXY = "Zrotation Xrotation Yrotation"
FIGURE = (
    ("Hips", None, (1, 2, 3), TRAVEL + ZXY),
    ("Spine", 0, (0, 30, 0), ZXY),
    ("Head", 1, (0, 40, 2), ZXY),
    ("LeftUpLeg", 0, (10, -5, 0), ZXY),
    ("LeftFoot", 3, (0, -80, 1), ZXY),
    ("RightUpLeg", 0, (-10, -5, 0), ZXY),
    ("RightFoot", 5, (0, -80, 1), ZXY),
)
"""Each joint's name, parent, offset and channels."""
TINY_RUN = {
    "data.context": 3,
    "data.horizon": 4,
    "predictor.model": {"hidden": 16, "width": 8},
    "train": {"steps": 3, "batch_size": 4, "warmup": 0, "lr": 0.02, "precision": "float32"},
    "eval": {"samples": 3, "clips": 4},
}


def with_channels(channels):
    """The figure, with other channels for the joints at some indices."""
    return tuple((*joint[:3], channels.get(i, joint[3])) for i, joint in enumerate(FIGURE))


def swaying(joints, seed=0, frames=24, fps=30, degrees=15):
    """Rows of a figure that goes forward while each joint swings."""
    random, seconds, columns = np.random.default_rng(seed), np.arange(frames) / fps, []
    for _, parent, offset, channels in joints:
        for channel in channels.split():
            wave = np.sin(5 * seconds + random.uniform(0, 6))
            axis = "XYZ".index(channel[0])
            if channel.endswith("rotation"):
                columns.append(degrees * wave)
            elif parent is None:
                columns.append(wave + (20, 88, 100 * seconds)[axis])
            else:
                columns.append(np.full(frames, 1.1 * offset[axis]))
    return np.stack(columns, 1).round(6)


def write_take(path, joints=FIGURE, rows=None, fps=30, **motion):
    rows = swaying(joints, fps=fps, **motion) if rows is None else rows

    def lines(index):
        name, parent, offset, channels = joints[index]
        yield from (f"{'ROOT' if parent is None else 'JOINT'} {name}", "{")
        yield "\tOFFSET {} {} {}".format(*offset)
        yield f"\tCHANNELS {len(channels.split())} {channels}"
        children = [child for child, joint in enumerate(joints) if joint[1] == index]
        yield from (f"\t{line}" for child in children for line in lines(child))
        if not children:
            yield from ("\tEnd Site", "\t{", "\t\tOFFSET 0 0 5", "\t}")
        yield "}"

    text = ["HIERARCHY", *lines(0), "MOTION", f"Frames: {len(rows)}", f"Frame Time: {1 / fps:.7f}"]
    text += [" ".join(f"{value:.6f}" for value in row) for row in rows]
    Path(path).parent.mkdir(exist_ok=True, parents=True)
    Path(path).write_text("\n".join(text) + "\n", "utf-8")
    return Path(path)


def write_takes(folder, joints=FIGURE, **motion):
    for seed in range(5):
        write_take(Path(folder, f"{seed}.bvh"), joints, seed=seed, **motion)
    return Path(folder)


def rows_in(path):
    return np.loadtxt(Path(path).read_text("utf-8").partition("Frame Time")[2].splitlines()[1:])


def positions(joints, rows):
    """`[time, joints, 3]`."""
    columns, places, turns = iter(rows.T), [], []
    for _, parent, offset, channels in joints:
        place, turn = np.tile(np.array(offset, float), (len(rows), 1)), Rotation.identity(len(rows))
        for channel in channels.split():
            if channel.endswith("position"):
                place[:, "XYZ".index(channel[0])] = next(columns)
            else:
                turn = turn * Rotation.from_euler(channel[0], next(columns)[:, None], degrees=True)
        places.append(place if parent is None else places[parent] + turns[parent].apply(place))
        turns.append(turn if parent is None else turns[parent] * turn)
    return np.stack(places, 1)


def moved(rows, turn, shift=(0, 0, 0)):
    """The figure's rows after a rotation and a shift of the whole world."""
    root = turn * Rotation.from_euler("ZXY", rows[:, 3:6], degrees=True)
    return np.hstack(
        [turn.apply(rows[:, :3]) + shift, root.as_euler("ZXY", degrees=True), rows[:, 6:]]
    )
