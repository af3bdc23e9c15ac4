"""OpenPose's and COCO's keypoints beside the frames, as the stream `joints`."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath, PurePosixPath

import numpy as np

from vpcore import UserError
from vpcore.media import files, keypoints
from vpcore.signals import Signal
from vpcore_videos.decoding import Decoded
from vpcore_videos.labels import Key, Labels, is_sideways, paired
from vpcore_videos.names import clip_key

People = dict[int, np.ndarray]
"""For some of a clip's stored frames, `[joints, 2]` in its stored pixels, upright."""


def read_joints(root: Path, clips: Sequence[Decoded], video: Signal) -> Labels:
    """In the pixels of the resized frames."""
    paths = files.find(root, {".json"})
    found, orphans = paired(root, list(filter(keypoints.is_openpose, paths)), clips, _keys)
    people = [_openpose(labels, clip) for labels, clip in zip(found, clips, strict=True)]
    skeleton = keypoints.Coco({}, (), ())
    for path in paths:
        if not keypoints.is_openpose(path) and (coco := keypoints.read_coco(path)) and coco.people:
            skeleton = coco
            if not _add_coco(coco, path, clips, people):
                orphans.append(path)
    counts = {len(points) for own in people for points in own.values()}
    if not counts:
        return Labels(None, [], orphans)
    if len(counts) > 1:
        raise UserError(
            f"the keypoint files differ in their joints: {sorted(counts)}. Use one skeleton."
        )
    count, size = counts.pop(), (video.shape[1], video.shape[2])
    nobody, arrays = np.full((count, 2), np.nan), []
    for clip, own in zip(clips, people, strict=True):
        points = np.stack([own.get(frame, nobody) for frame in clip.clock(video.fps)[1].tolist()])
        arrays.append(keypoints.rescaled(points, clip.info.pixels, size)[None])
    named = len(set(skeleton.names)) == len(skeleton.names) == count
    bones = tuple(bone for bone in skeleton.bones if 0 <= min(bone) <= max(bone) < count)
    signal = Signal(
        kind="points",
        shape=(count, 2),
        canvas=size,
        missing=True,
        names=skeleton.names if named else numbered(count),
        bones=bones or keypoints.OPENPOSE_BONES.get(count, ()),
        fps=video.fps,
    )
    return Labels(signal, arrays, orphans)


def numbered(count: int) -> tuple[str, ...]:
    """Names for joints that have none."""
    return tuple(f"joint {index}" for index in range(count))


def _keys(relative: Path) -> list[Key]:
    folder = relative.parent
    return [clip_key(folder / keypoints.openpose_clip(relative)), clip_key(folder)]


def _openpose(labels: dict[int, Path], clip: Decoded) -> People:
    read = {frame: keypoints.read_openpose(path) for frame, path in labels.items()}
    people = {frame: points for frame, points in read.items() if points is not None}
    if len({len(points) for points in people.values()}) != 1:
        return people
    points = keypoints.in_pixels(np.stack(list(people.values())), clip.info.pixels)
    return dict(zip(people, points, strict=True))


def _reversed_parts(path: PurePath) -> list[str]:
    """A path's parts from the last to the first, with case and Unicode form normalised."""
    return [unicodedata.normalize("NFC", part).casefold() for part in reversed(path.parts)]


def _add_coco(
    coco: keypoints.Coco, source: Path, clips: Sequence[Decoded], people: Sequence[People]
) -> bool:
    """Add to `people` the entry whose path shares the longest tail with each frame's.

    Returns whether any entry matches a frame.
    """
    # Frames are indexed by every tail of their path, so that leading folders need not agree.
    frames = defaultdict(list)
    for index, clip in enumerate(clips):
        for frame, path in enumerate(clip.footage.images):
            parts = _reversed_parts(path.absolute())
            for length in range(1, len(parts) + 1):
                frames[tuple(parts[:length])].append((index, frame))
    # For each frame, its candidates: (parts in common, frames that the entry fits, file name).
    claims = defaultdict(list)
    for name in coco.people:
        parts = _reversed_parts(PurePosixPath(name.replace("\\", "/")))
        length = max((n for n in range(1, len(parts) + 1) if tuple(parts[:n]) in frames), default=0)
        places = frames[tuple(parts[:length])]
        near = [
            place for place in places if clips[place[0]].footage.path.is_relative_to(source.parent)
        ]
        for place in near or places:
            claims[place].append((length, len(near or places), name))
    longest = max((claim[0] for candidates in claims.values() for claim in candidates), default=0)
    for (index, frame), candidates in claims.items():
        candidates.sort(reverse=True)
        length, frames_fitted, name = candidates[0]
        has_folder = len(PurePosixPath(name.replace("\\", "/")).parts) > 1
        # If other entries match a folder too, one whose folder does not match is of another clip.
        if length == 1 and longest > 1 and has_folder:
            continue
        is_tied = len(candidates) > 1 and candidates[1][0] == length
        if frames_fitted > 1 or is_tied:
            raise UserError(
                f"{source}: several clips have a frame {name!r}. Put its folder in file_name."
            )
        people[index][frame] = _upright(coco.people[name], clips[index], source)
    return bool(claims)


def _upright(person: keypoints.Person, clip: Decoded, source: Path) -> np.ndarray:
    pixels, turn = clip.info.pixels, clip.info.orientation
    size = person.size or pixels
    if is_sideways(size, clip, source):
        return turn.upright_points(person.points * np.divide(turn.size(pixels), size)[::-1], pixels)
    return np.asarray(person.points * np.divide(pixels, size)[::-1])
