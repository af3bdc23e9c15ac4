"""Pair label files with the frames that they lie beside."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vpcore import UserError
from vpcore.errors import some
from vpcore.media.times import numbers_in
from vpcore.signals import Signal
from vpcore_videos.decoding import Decoded
from vpcore_videos.names import clip_key

Key = tuple[str, ...]

NO_LABELS = "or set data.labels = false."


class Labels(NamedTuple):
    """One kind of label."""

    signal: Signal | None
    """Nothing, if no frame has such a label."""
    arrays: list[Any]
    """`[1, time, *signal.shape]` for each clip."""
    orphans: list[Path]
    """Files that match no frame."""


def paired(
    root: Path, paths: Sequence[Path], clips: Sequence[Decoded], keys: Callable[[Path], list[Key]]
) -> tuple[list[dict[int, Path]], list[Path]]:
    """Each clip's label files by stored frame, and the files of series that match no frame.

    `keys` gives what a label's relative path can reduce to, the likeliest first.
    """
    owners: dict[Key | None, list[int]] = defaultdict(list)
    for index, clip in enumerate(clips):
        path = clip.footage.path
        named = path if clip.footage.images else path.with_suffix("")
        owners[clip_key(named.relative_to(root))].append(index)
    series = defaultdict(list)
    for path in filter(numbers_in, paths):
        owner = next((key for key in keys(path.relative_to(root)) if key in owners), None)
        series[owner].append(path)
    found: list[dict[int, Path]] = [{} for _ in clips]
    orphans = series.pop(None, [])
    for key, labels in series.items():
        for index in owners[key]:
            found[index] = _by_frame(labels, clips[index])
        if not any(found[index] for index in owners[key]):
            orphans += labels
    return found, orphans


def _by_frame(labels: Sequence[Path], clip: Decoded) -> dict[int, Path]:
    """By the numbers in an image's name, or by a video's frame."""
    frames = [numbers_in(path) for path in clip.footage.images]
    frames = frames or [(index,) for index in range(len(clip.hashes))]
    numbers = [numbers_in(path) for path in labels]
    if set(frames).isdisjoint(numbers):
        frames, numbers = _varying(frames, numbers)
    shift = min(frames)[-1] - min(numbers)[-1]
    shifted = [(*own[:-1], own[-1] + shift) for own in numbers]
    if abs(shift) == 1 and sorted(shifted) == sorted(frames):
        numbers = shifted  # there is one for each frame, but one series counts from 1
    counts = Counter(frames)
    places = {own: index for index, own in enumerate(frames) if counts[own] == 1}
    found: dict[int, Path] = {}
    for own, path in zip(numbers, labels, strict=True):
        if own not in places:
            continue
        first = found.setdefault(places[own], path)
        if first != path:
            raise UserError(f"{first} and {path} label the same frame. Keep one, {NO_LABELS}")
    return found


def _varying(
    frames: list[tuple[int, ...]], labels: list[tuple[int, ...]]
) -> tuple[list[tuple[int, ...]], list[tuple[int, ...]]]:
    """Without the numbers that only name the clip or the camera."""

    def counting(names: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
        columns = [column for column in zip(*names, strict=False) if len(set(column)) > 1]
        return list(zip(*columns, strict=True)) or [own[-1:] for own in names]

    frames, labels = counting(frames), counting(labels)
    kept = min(len(frames[0]), len(labels[0]))
    return [own[-kept:] for own in frames], [own[-kept:] for own in labels]


def unmatched(orphans: Sequence[object]) -> UserError:
    """The error for labels without frames."""
    return UserError(
        f"these labels match no frame: {some(orphans, 3)}. Name them after their clip and "
        f"frame, remove them, {NO_LABELS}"
    )


def is_sideways(size: tuple[int, int], clip: Decoded, source: Path) -> bool:
    """Whether labels of this size were made on the frames as stored, before their quarter turn."""
    height, width = clip.info.pixels
    if height == width or size[0] * height != size[1] * width:
        return False
    if not clip.info.orientation.transposed:
        raise UserError(
            f"{source} is for frames of {size[0]}x{size[1]}, but those of {clip.footage.path} are "
            f"{height}x{width} (height x width). Turn either, {NO_LABELS}"
        )
    return True
