"""Pair masks and keypoints with the frames that they lie beside."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

import attrs
import numpy as np

from vpcore import UserError
from vpcore.errors import some
from vpcore.media import files, images, keypoints, video
from vpcore.media.files import frame_number
from vpcore.progress import say
from vpcore.recordings import cache
from vpcore.signals import UNLABELLED, Signal
from vpcore_videos.footage import Footage
from vpcore_videos.names import MASK_WORDS, clip_key, has_role

T = TypeVar("T")
Key = tuple[str, ...]

VOID = 255
"""By the convention of VOC and DAVIS, unless it is the only id beside 0."""


class Target(NamedTuple):
    """A clip that may have labels."""

    footage: Footage
    look: video.Look
    length: int

    def key(self, root: Path) -> Key:
        """What its labels' paths reduce to."""
        path = self.footage.path if self.footage.images else self.footage.path.with_suffix("")
        return clip_key(path.relative_to(root))

    def per_frame(self, labels: Mapping[int | None, T], fps: float | None) -> list[T | None]:
        """Labels by the number in an image's name, or by a video's frame, counted from 0."""
        if self.footage.images:
            return [labels.get(frame_number(path)) for path in self.footage.images]
        ratio = self.look.fps / (fps or self.look.fps)
        return [labels.get(int(tick * ratio + min(1, ratio) / 4)) for tick in range(self.length)]


def read_labels(
    root: Path, targets: Sequence[Target], video: Signal, facts: dict[str, Any]
) -> dict[str, tuple[Signal, list[Any]]]:
    """For each kind of label that is there: its signal, and an array for each clip."""
    if root.is_file():
        return {}
    found = {"masks": _masks(root, targets, video, facts), "joints": _joints(root, targets, video)}
    return {name: labels for name, labels in found.items() if labels}


def _paired(
    root: Path, paths: Sequence[Path], targets: Sequence[Target], keys: Callable[[Path], list[Key]]
) -> list[dict[int | None, Path]]:
    """Each clip's label files, by frame number."""
    clips: dict[Key, list[int]] = defaultdict(list)
    for index, target in enumerate(targets):
        clips[target.key(root)].append(index)
    paired: list[dict[int | None, Path]] = [{} for _ in targets]
    orphans = []
    for path in paths:
        owners = next((clips[key] for key in keys(path.relative_to(root)) if key in clips), [])
        if not owners:
            orphans.append(path)
        for owner in owners:
            if (rival := paired[owner].setdefault(frame_number(path), path)) != path:
                raise UserError(
                    f"{rival} and {path} label the same frame. "
                    "Keep one, or set data.labels = false."
                )
    if orphans:
        say(f"These labels belong to no clip, and are not used: {some(orphans, 3)}.")
    return paired


def _masks(root: Path, targets: Sequence[Target], video: Signal, facts: dict[str, Any]) -> Any:
    paths = [p for p in files.find(root, files.IMAGES) if has_role(p.relative_to(root), MASK_WORDS)]
    paired = _paired(root, paths, targets, lambda relative: [clip_key(relative.parent)])
    size = video.shape[1], video.shape[2]
    arrays: list[Any] = []
    ids = set()
    for target, labels in zip(targets, paired, strict=True):
        frames = target.per_frame(labels, video.fps)
        if not any(frames):
            arrays.append(np.broadcast_to(np.int16(UNLABELLED), (1, target.length, *size)))
            continue
        entry = cache.entry(filter(None, frames), "masks", size, [bool(path) for path in frames])
        arrays.append(
            stored := cache.stored(entry, partial(_mask_steps, frames, size), np.int16, size)
        )
        ids.update(cache.remembered(entry.with_suffix(".ids"), partial(_ids, stored)))
    if not ids:
        return None
    ids -= {UNLABELLED}
    # The ids stay what they are, so a run's classes mean the same on other data.
    count, void = facts.setdefault(
        "classes", (2, 1) if ids <= {0, VOID} else (max(ids - {VOID}) + 1, UNLABELLED)
    )
    if max(ids - {VOID}, default=0) >= min(count, VOID):
        raise UserError(
            f"the masks hold the id {max(ids - {VOID})}; ids must be below {min(count, VOID)}"
        )
    names = ("background", *(f"class {index}" for index in range(1, count)))
    signal = Signal(
        kind="labels",
        shape=size,
        names=names,
        groups={"objects": tuple(range(1, count))},
        fps=video.fps,
    )
    return signal, [_Relabelled(array, void) for array in arrays]


def _mask_steps(frames: Sequence[Path | None], size: tuple[int, int]) -> Iterator[np.ndarray]:
    for path in frames:
        if path and path.suffix.lower() in (".jpg", ".jpeg"):
            raise UserError(f"{path} is a JPEG, which blurs class ids. Save masks as PNG.")
        yield (
            images.read_mask(path, size).clip(max=2**15 - 1) if path else np.full(size, UNLABELLED)
        )


def _ids(masks: cache.Mapped) -> list[int]:
    return sorted({int(i) for time in range(masks.shape[1]) for i in np.unique(masks[0, time])})


@attrs.frozen
class _Relabelled:
    masks: Any
    void: int

    def __getitem__(self, index: Any) -> np.ndarray:
        ids = self.masks[index]
        return np.where(ids == VOID, np.int16(self.void), ids)


def _joints(root: Path, targets: Sequence[Target], video: Signal) -> Any:
    paths = files.find(root, {".json"})
    per_frame = [path for path in paths if keypoints.is_openpose(path)]

    def keys(relative: Path) -> list[Key]:
        return [
            clip_key(relative.parent / keypoints.openpose_clip(relative)),
            clip_key(relative.parent),
        ]

    clips = [
        [
            keypoints.read_openpose(path) if path else None
            for path in target.per_frame(labels, video.fps)
        ]
        for target, labels in zip(targets, _paired(root, per_frame, targets, keys), strict=True)
    ]
    bones: tuple[tuple[int, int], ...] = ()
    for path in paths:
        if not keypoints.is_openpose(path) and (coco := keypoints.read_coco(path)):
            bones = coco.bones
            _add_coco(coco.people, path, targets, clips)
    counts = {len(points) for clip in clips for points in clip if points is not None}
    if not counts:
        return None
    if len(counts) > 1:
        raise UserError(
            f"the keypoint files differ in their joints: {sorted(counts)}. Use one skeleton."
        )
    count, size = counts.pop(), (video.shape[1], video.shape[2])
    arrays = []
    for target, clip in zip(targets, clips, strict=True):
        points = np.stack([np.full((count, 2), np.nan) if own is None else own for own in clip])
        arrays.append(keypoints.rescaled(points, target.look.size, size)[None])
    names = tuple(f"joint {index}" for index in range(count))
    bones = bones or keypoints.OPENPOSE_BONES.get(count, ())
    return Signal(
        kind="points",
        shape=(count, 2),
        canvas=size,
        missing=True,
        names=names,
        bones=bones,
        fps=video.fps,
    ), arrays


def _add_coco(
    people: Mapping[str, np.ndarray],
    source: Path,
    targets: Sequence[Target],
    clips: list[list[Any]],
) -> None:
    places = defaultdict(list)
    for target, clip in zip(targets, clips, strict=True):
        for time, path in enumerate(target.footage.images):
            places[path.name].append((path, clip, time))
    for name, points in people.items():
        listed = PurePosixPath(name.replace("\\", "/"))
        found = [
            place
            for place in places[listed.name]
            if place[0].parts[-len(listed.parts) :] == listed.parts
        ]
        if len(found) > 1:
            found = [place for place in found if place[0].is_relative_to(source.parent)] or found
        if len(found) > 1:
            raise UserError(
                f"{source}: several clips have a frame {name!r}. Put its folder in file_name."
            )
        for _, clip, time in found:
            clip[time] = points
