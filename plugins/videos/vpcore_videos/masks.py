"""Masks beside the frames, as the stream `masks`."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from vpcore import UserError
from vpcore.media import files, images
from vpcore.recordings import cache
from vpcore.signals import UNLABELLED, Signal
from vpcore_videos.decoding import Decoded
from vpcore_videos.labels import Labels, is_sideways, paired
from vpcore_videos.names import MASK_WORDS, clip_key, has_role

VOID = 255
"""By the convention of VOC and DAVIS, unless it is the only id beside 0."""


def read_masks(
    root: Path, clips: Sequence[Decoded], video: Signal, facts: dict[str, Any]
) -> Labels:
    """The ids stay what they are, so a run's classes mean the same on other data."""
    paths = [p for p in files.find(root, files.IMAGES) if has_role(p.relative_to(root), MASK_WORDS)]
    found, orphans = paired(root, paths, clips, lambda relative: [clip_key(relative.parent)])
    size = video.shape[1], video.shape[2]
    arrays: list[Any] = []
    ids = set()
    for clip, labels in zip(clips, found, strict=True):
        steps = [labels.get(frame) for frame in clip.clock(video.fps)[1].tolist()]
        if not any(steps):
            arrays.append(np.broadcast_to(np.int16(UNLABELLED), (1, len(steps), *size)))
            continue
        how = size, [bool(path) for path in steps], clip.info.pixels, clip.info.orientation
        entry = cache.entry(filter(None, steps), "masks", *how)
        arrays.append(cache.stored(entry, partial(_steps, steps, clip, size), np.int16, size))
        ids.update(cache.remembered(entry.with_suffix(".ids"), partial(_ids, arrays[-1])))
    if not ids:
        return Labels(None, [], orphans)
    highest = max(ids - {UNLABELLED, VOID}, default=0)
    # If the only ids are 0 and 255, the masks are binary, and 255 is class 1 and not void.
    count, void = facts.setdefault("classes", (highest + 1, UNLABELLED) if highest else (2, 1))
    if highest >= min(count, VOID):
        raise UserError(f"the masks hold the id {highest}; ids must be below {min(count, VOID)}")
    signal = Signal(
        kind="labels",
        shape=size,
        names=("background", *(f"class {index}" for index in range(1, count))),
        groups={"objects": tuple(range(1, count))},
        fps=video.fps,
    )
    return Labels(signal, [_Relabelled(array, void) for array in arrays], orphans)


def _steps(
    paths: Sequence[Path | None], clip: Decoded, size: tuple[int, int]
) -> Iterator[np.ndarray]:
    turn = clip.info.orientation
    for path in paths:
        if path is None:
            yield np.full(size, UNLABELLED)
            continue
        if path.suffix.lower() in (".jpg", ".jpeg"):
            raise UserError(f"{path} is a JPEG, which blurs class ids. Save masks as PNG.")
        if is_sideways(images.upright_size(path), clip, path):
            ids = turn.upright(images.read_mask(path, turn.size(size)))
        else:
            ids = images.read_mask(path, size)
        yield ids.clip(max=2**15 - 1)  # they are cached as int16


def _ids(masks: cache.Mapped) -> list[int]:
    return sorted({int(i) for time in range(masks.shape[1]) for i in np.unique(masks[0, time])})


@attrs.frozen
class _Relabelled:
    """Masks in which the id `VOID` is read as `void`."""

    masks: Any
    void: int

    def __getitem__(self, index: Any) -> np.ndarray:
        ids = self.masks[index]
        return np.where(ids == VOID, np.int16(self.void), ids)
