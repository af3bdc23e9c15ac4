"""OpenPose's and COCO's keypoint files. Of several people, the best seen one is taken."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vpcore.errors import UserError

_UPPER_BODY = ((0, 1), (1, 2), (2, 3), (3, 4), (1, 5), (5, 6), (6, 7))
OPENPOSE_BONES = {
    18: (*_UPPER_BODY, (1, 8), (8, 9), (9, 10), (1, 11), (11, 12), (12, 13)),
    25: (*_UPPER_BODY, (1, 8), (8, 9), (9, 10), (10, 11), (8, 12), (12, 13), (13, 14)),
}


@contextmanager
def reading_json(path: Path, what: str) -> Iterator[Any]:
    """Yields a file's JSON. A missing key or a wrong type while it is used names the file."""
    with _reading(path, what):
        yield json.loads(path.read_bytes())


@contextmanager
def _reading(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} cannot be read as {what} ({error!r}). Mend or remove it."
        ) from None


def _best_seen(people: Iterable[Sequence[float]]) -> np.ndarray | None:
    """`[joints, 2]` from flat lists of x, y and a confidence; NaN where that is 0."""
    found = [np.array(person, float).reshape(-1, 3) for person in people if person]
    if not found:
        return None
    best = max(found, key=lambda person: person[:, 2].sum())
    return np.where(best[:, 2:] > 0, best[:, :2], np.nan)


def is_openpose(path: Path) -> bool:
    """Whether a file is named as OpenPose names one frame's."""
    return bool(re.search(r"[0-9]_keypoints$", path.stem, re.IGNORECASE))


def openpose_clip(path: Path) -> str:
    """The name of the video that such a file was made from."""
    return re.sub(r"_?[0-9]+_keypoints$", "", path.stem, flags=re.IGNORECASE)


def read_openpose(path: Path) -> np.ndarray | None:
    """One frame's person in pixels, if there is one."""
    with reading_json(path, "OpenPose keypoints") as frame:
        return _best_seen(person["pose_keypoints_2d"] for person in frame["people"])


def in_pixels(people: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """One clip's points, which OpenPose's `--keypoint_scale` can give from 0 or -1 to 1."""
    seen = people[np.isfinite(people)]
    if not len(seen) or np.abs(seen).max() > 1.5:
        return people
    shares = (people + 1) / 2 if seen.min() < -0.05 else people
    return np.asarray(shares * size[::-1])


class Person(NamedTuple):
    """The joints in one image."""

    points: np.ndarray
    size: tuple[int, int] | None
    """Height and width of the image that they were marked in, if the file says."""


class Coco(NamedTuple):
    """A person for each image's file name, and the skeleton."""

    people: dict[str, Person]
    bones: tuple[tuple[int, int], ...]
    names: tuple[str, ...]


def read_coco(path: Path) -> Coco | None:
    """A COCO file's keypoints, or None if this is some other JSON file."""
    with _reading(path, "JSON"):
        text = path.read_bytes()
    letters = text.replace(b"\0", b"")  # so that the search below works in UTF-16 too
    if b'"annotations"' not in letters or b'"keypoints"' not in letters:
        return None
    with reading_json(path, "COCO keypoints") as coco:
        seen = defaultdict(list)
        for annotation in coco["annotations"]:
            seen[str(annotation["image_id"])].append(annotation.get("keypoints"))
        people = {}
        for image in coco["images"]:
            if (points := _best_seen(seen[str(image["id"])])) is not None:
                height, width = (int(image.get(side) or 0) for side in ("height", "width"))
                size = (height, width) if height > 0 and width > 0 else None
                people[image["file_name"].strip()] = Person(points, size)
        if not people and any(map(any, seen.values())):
            raise LookupError("no image has the image_id of an annotation")
        categories = coco.get("categories") or ()
        skeleton = next((c["skeleton"] for c in categories if c.get("skeleton")), ())
        names = next((c["keypoints"] for c in categories if c.get("keypoints")), ())
        pairs = [(int(start), int(end)) for start, end in skeleton]
        # COCO counts joints from 1, and some tools from 0.
        first = 0 if any(0 in pair for pair in pairs) else 1
        bones = tuple((start - first, end - first) for start, end in pairs)
        return Coco(people, bones, tuple(map(str, names)))


def rescaled(points: np.ndarray, old: Sequence[int], new: Sequence[int]) -> np.ndarray:
    """Pixel coordinates in a resized frame. Points outside it are missing."""
    sides = np.array(new[::-1])
    moved = (points + 0.5) * sides / old[::-1] - 0.5
    inside = ((moved >= -0.5) & (moved <= sides - 0.5)).all(-1, keepdims=True)
    return np.where(inside, moved, np.nan).astype(np.float32)
