"""What recorded joint positions show of a body: its bones, which way is up, and how it stands.

A take is `[time, joints, 2 or 3]`.
"""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

ACROSS = "across"
"""The group of two joints, such as the hips, whose line tells which way a body faces."""
BRACE = "brace "
"""With a number: the group of a joint, its parent, and one or two more of the same rigid part."""
MAX_FRAMES = 512
MAX_PAIRS = 2**22
MAX_BONE_VARIATION = 0.1
"""Two joints whose distance varies by more than this share are joined by no bone."""


def measure(takes: Sequence[np.ndarray], names: Sequence[str] = ()) -> dict[str, Any]:
    """The bones, the up axis and the floor, as JSON values for a data set's facts."""
    takes = [take[np.isfinite(take).all((1, 2))].astype(float) for take in takes]
    takes = [take for take in takes if len(take)]
    if not takes:
        return {}
    length, variation = _distances(takes)
    bones = _find_bones(length, variation)
    found = {"bones": bones, "braces": _find_braces(bones, length, variation, takes[0].shape[2])}
    if takes[0].shape[2] != 3:
        return found
    return found | stance(takes, find_up(takes, names))


def stance(takes: Sequence[np.ndarray], up: Sequence[float]) -> dict[str, Any]:
    """`up`, with the floor and the joints of `ACROSS` that follow from it, as JSON values."""
    floor = np.median(np.concatenate([(take @ up).min(1) for take in takes]))
    return {"up": list(up), "floor": float(floor), ACROSS: _find_across(takes, np.array(up))}


def signal_fields(measured: Mapping[str, Any]) -> dict[str, Any]:
    """What `measure` or `stance` gave, as keywords of a `Signal`."""
    braces = enumerate(measured.get("braces", ()))
    groups = {f"{BRACE}{number}": tuple(joints) for number, joints in braces}
    fields: dict[str, Any] = {"floor": measured.get("floor"), "groups": groups}
    if "bones" in measured:
        fields["bones"] = tuple(map(tuple, measured["bones"]))
    if "up" in measured:
        fields["up"] = tuple(measured["up"])
    if measured.get(ACROSS):
        groups[ACROSS] = tuple(measured[ACROSS])
    return fields


def find_up(takes: Sequence[np.ndarray], names: Sequence[str] = ()) -> list[float]:
    """The axis along which the body is tall and its lowest joint keeps its height.

    It points the positive way, unless joints that are named as feet lie above a head.
    """
    costs = []
    for take in takes:
        low, extent = take.min(1), np.ptp(take, axis=1).mean(0)
        wander = np.minimum(low.std(0), take.max(1).std(0))
        costs.append((wander + 0.02 * extent.max() + 1e-12) / (extent + 1e-12))
    # Y wins a tie, as it is the custom of BVH, and X is hardly ever up.
    axis = int((np.median(costs, axis=0) * [3, 1, 1.5]).argmin())
    heights = np.concatenate([take[..., axis] for take in takes]).mean(0)
    joints = list(zip(heights, names, strict=False))
    heads = [height for height, name in joints if re.search("(?i)head", name)]
    feet = [height for height, name in joints if re.search("(?i)foot|ankle|toe", name)]
    up = [0.0, 0.0, 0.0]
    up[axis] = -1.0 if heads and feet and max(heads) < min(feet) else 1.0
    return up


def _distances(takes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """`[joints, joints]`: the mean distances, and their standard deviations."""
    lengths = [np.linalg.norm(spans, axis=-1) for spans in _spans(takes)]
    # Within takes, since actors differ in size.
    variation = np.sqrt(np.mean([own.var(0) for own in lengths], axis=0))
    return np.mean([own.mean(0) for own in lengths], axis=0), variation


def _find_bones(length: np.ndarray, variation: np.ndarray) -> list[list[int]]:
    """Pairs `[child, parent]`: the spanning forest of the distances that vary least (Prim)."""
    # Among the joints of one rigid part, the shortest links win.
    costs = np.where(variation <= MAX_BONE_VARIATION * length, variation + 1e-3 * length, np.inf)
    joined, bones = np.arange(len(costs)) == 0, []
    while not joined.all():
        inside, outside = np.flatnonzero(joined), np.flatnonzero(~joined)
        links = costs[np.ix_(outside, inside)]
        child, parent = np.unravel_index(links.argmin(), links.shape)
        joined[outside[child]] = True
        if np.isfinite(links[child, parent]):
            bones.append([int(outside[child]), int(inside[parent])])
    return bones


def _find_braces(
    bones: list[list[int]], length: np.ndarray, variation: np.ndarray, axes: int
) -> list[list[int]]:
    """What holds a rigid part such as the chest together, whichever of its links are the bones."""
    links: list[set[int]] = [set() for _ in length]
    braces = []
    for child, parent in bones:
        steady = variation[child] <= 2 * variation[child, parent] + 1e-4 * length[child]
        apart = length[parent] > 0.01 * length[child, parent]
        others = [joint for joint in sorted(links[parent]) if steady[joint] and apart[joint]]
        pairs = [
            [first, second]
            for first, second in combinations(others, 2)
            if axes == 3 and second in links[first] and _is_triangle(length, parent, first, second)
        ]
        anchors = [parent, *(pairs[0] if pairs else others[:1])]
        if len(anchors) > 1:
            braces.append([child, *anchors])
        for anchor in anchors:
            links[child].add(anchor)
            links[anchor].add(child)
    return braces


def _is_triangle(length: np.ndarray, *joints: int) -> bool:
    """Whether three joints lie off one line."""
    short, middle, long = sorted(length[pair] for pair in combinations(joints, 2))
    return bool(short + middle > 1.001 * long)


def _find_across(takes: Sequence[np.ndarray], up: np.ndarray) -> list[int]:
    """The two joints whose line stays the most level and the same in length, if any does."""
    spans = np.concatenate(_spans(takes))
    level = np.linalg.norm(spans - (spans @ up)[..., None] * up, axis=-1)
    length = np.linalg.norm(spans, axis=-1).mean(0)
    scores = np.quantile(level, 0.05, axis=0) / (length + 0.02 * length.max() + 1e-12)
    pair = np.unravel_index(scores.argmax(), scores.shape)
    return [int(joint) for joint in pair] if scores[pair] > 0.5 else []


def _spans(takes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The vectors between all joints, `[time, joints, joints, axes]`, in a subsample of takes.

    Takes and their frames are strided, to keep about 8 frames or more of each take that is chosen.
    """
    frames = min(MAX_FRAMES, max(16, MAX_PAIRS // takes[0].shape[1] ** 2))
    chosen = takes[:: math.ceil(len(takes) * 8 / frames)]
    parts = [take[:: math.ceil(len(take) * len(chosen) / frames)] for take in chosen]
    return [part[:, :, None] - part[:, None] for part in parts]
