"""MSPred's keypoints for KTH: nine joints, and the neck as the person's position."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from vpcore import UserError
from vpcore.media import files, keypoints
from vpcore.signals import Signal

JOINTS = (
    "nose",
    *(
        f"{side} {part}"
        for part in ("shoulder", "wrist", "knee", "ankle")
        for side in ("right", "left")
    ),
)
BONES = ((0, 1), (0, 2), (1, 3), (2, 4), (1, 5), (2, 6), (5, 7), (6, 8))
SWAPPED = [0, 2, 1, 4, 3, 6, 5, 8, 7]
"""The joints with left and right exchanged."""
VIDEO_SIZE = (120, 160)
OPENPOSE_IDS = {18: [0, 2, 5, 4, 7, 9, 12, 10, 13, 1], 25: [0, 2, 5, 4, 7, 10, 13, 11, 14, 1]}
"""The joints and then the neck, in OpenPose's COCO and BODY_25 numbering."""


def signals(size: tuple[int, int], fps: float) -> dict[str, Signal]:
    """The two streams."""
    return {
        name: Signal(
            kind="points",
            shape=(len(names), 2),
            canvas=size,
            missing=True,
            names=names,
            bones=bones,
            fps=fps,
        )
        for name, names, bones in (("joints", JOINTS, BONES), ("centers", ("neck",), ()))
    }


def read(
    root: Path, lengths: Mapping[str, int], size: tuple[int, int]
) -> dict[str, dict[str, np.ndarray]]:
    """Both streams of every video, in whole pixels; nothing if there is no keypoint file."""
    # [1, time, the nine joints and the neck, 2]
    points = {
        name: np.full((1, length, 10, 2), np.nan, np.float32) for name, length in lengths.items()
    }
    labelled = set()
    for name, time, found in _frames(root, size):
        if name in points and 0 <= time < lengths[name]:
            labelled.add(name)
            points[name][0, time] = found
    unlabelled = sorted(lengths.keys() - labelled)
    if labelled and unlabelled:
        raise UserError(
            f"{root} has keypoints, but none for {len(unlabelled)} videos, "
            f"such as {unlabelled[0]}. Add them."
        )
    return {
        name: {"joints": points[name][:, :, :9], "centers": points[name][:, :, 9:]}
        for name in labelled
    }


def _frames(root: Path, size: tuple[int, int]) -> Iterator[tuple[str, int, np.ndarray | float]]:
    """The video's name, the frame's index and the ten points, for each frame in a keypoint file."""
    for path in files.find(root, {".json"}):
        if keypoints.is_openpose(path):
            name = keypoints.openpose_clip(path).lower().removesuffix("_uncomp")
            person = keypoints.read_openpose(path)
            if person is not None and len(person) not in OPENPOSE_IDS:
                raise UserError(
                    f"{path} has {len(person)} joints. Use OpenPose's BODY_25 or COCO model."
                )
            chosen = (
                np.nan
                if person is None
                else keypoints.rescaled(person[OPENPOSE_IDS[len(person)]], VIDEO_SIZE, size).round()
            )
            yield name, files.frame_number(path) or 0, chosen
        elif re.search(r"_keypoints\d+x\d+$", path.stem):
            with keypoints.reading_json(path, "the MSPred authors' keypoints") as table:
                for key, coordinates in table.items():
                    name, image = key.split("/")[-2:]
                    fractions = np.array(coordinates or [[0, 0]] * 10, float).reshape(10, 2)
                    pixels = np.floor(fractions * size[::-1])
                    # The authors' files mark an unseen joint by a coordinate of 0.
                    seen = (pixels > 0).all(-1, keepdims=True)
                    time = int(re.findall(r"\d+", image)[0]) - 1
                    yield name, time, np.where(seen, pixels, np.nan)


def mirrored(points: np.ndarray, width: int) -> np.ndarray:
    """`[time, points, 2]` in a mirrored frame, where left joints are right ones."""
    points = points[:, SWAPPED] if points.shape[1] == len(JOINTS) else points
    return np.stack([width - 1 - points[..., 0], points[..., 1]], axis=-1)
