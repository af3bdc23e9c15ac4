"""SynPickVP (Karapetyan et al., 2022), in its published layout."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vpcore import UserError
from vpcore.bounds import Count, Natural, Side
from vpcore.components import DataOptions, Split, Window
from vpcore.media import files, images
from vpcore.media.keypoints import reading_json
from vpcore.recordings import cache
from vpcore.recordings.opening import data_path, for_each
from vpcore.recordings.recording import Recording
from vpcore.recordings.windows import Recorded
from vpcore.signals import Signal

CLASSES = (
    "background",
    "master_chef_can",
    "cracker_box",
    "sugar_box",
    "tomato_soup_can",
    "mustard_bottle",
    "tuna_fish_can",
    "pudding_box",
    "gelatin_box",
    "potted_meat_can",
    "banana",
    "pitcher_base",
    "bleach_cleanser",
    "bowl",
    "mug",
    "power_drill",
    "wood_block",
    "scissors",
    "large_marker",
    "large_clamp",
    "extra_large_clamp",
    "foam_brick",
    "gripper",
)
GRIPPER = 22
BIN = np.array([615.0, 373.0])
"""Millimetres. The authors map the gripper's x and y into the frame linearly, by these."""
MOVING_STEP, MOVING_SHARE = 1.0, 0.67
"""In a usable clip the gripper moves more than so many millimetres, in this share of the steps."""
LARGEST_STEP = 30.0
"""Millimetres. A clip in which the gripper jumps so far is left out."""
MARGIN = 0.01
"""A clip starts and ends with the gripper at least this share of the bin from its edges."""


class SynPick(Recorded):
    """The folders `train`, `val` and `test`, each with `rgb`, `masks` and `scene_gt`.

    Its streams are `video`, `masks` and `centers` (the gripper). Only clips in which the gripper
    keeps moving are used, and those that are scored do not overlap.
    """

    honours = frozenset({"path", "size"})

    @attrs.frozen(kw_only=True)
    class Options(DataOptions):
        size: tuple[Side, Side] = (64, 112)
        """Height and width."""
        skip: Natural = 72
        """Frames dropped from the start of each episode, while the gripper comes down."""
        test_frames: Count | None = None
        """Test clips are chosen as if they had so many frames, after `stride`, so that all models
        are scored on the same ones. By default, as many as the model needs."""

    options: Options

    def __init__(self, options: Options, facts: Mapping[str, Any]) -> None:
        super().__init__(options, facts)
        root = data_path(options, "the folder of SynPickVP's train, val and test")
        root = root / "processed" if (root / "processed").is_dir() else root
        groups = {"moving": (GRIPPER,), "static": tuple(range(1, GRIPPER)), "background": (0,)}
        self.streams = {
            "video": Signal(kind="image", shape=(3, *options.size)),
            "masks": Signal(kind="labels", shape=options.size, names=CLASSES, groups=groups),
            "centers": Signal(
                kind="points", shape=(1, 2), canvas=options.size, names=("gripper",), missing=True
            ),
        }
        self.recordings = {
            split: self._episodes(root / split) for split in ("train", "val", "test")
        }

    def _episodes(self, folder: Path) -> list[Recording]:
        frames, masks = (files.find(folder / name, files.IMAGES) for name in ("rgb", "masks"))
        if not frames or len(frames) != len(masks):
            raise UserError(
                f"{folder} needs as many masks as images, not {len(masks)} for {len(frames)}"
            )
        poses = {_numbers(path, 1)[0]: path for path in files.find(folder / "scene_gt", {".json"})}
        episodes = defaultdict(list)
        for frame, mask in zip(frames, masks, strict=True):  # only their order pairs them
            episodes[_numbers(frame, 2)[0]].append((frame, mask))
        if lacking := episodes.keys() - poses.keys():
            raise UserError(f"{folder / 'scene_gt'} has no file for the episode {min(lacking)}")
        return for_each(
            "Decoding",
            lambda n: self._episode(f"{folder.name}/{n}", episodes[n], poses[n]),
            episodes,
        )

    def _episode(self, name: str, pairs: Sequence[tuple[Path, Path]], poses: Path) -> Recording:
        frames, masks = zip(*pairs, strict=True)
        size = self.options.size

        def gripper() -> list[list[float]]:
            with reading_json(poses, "SynPick's poses") as scene:
                steps = list(scene.values())
                objects = (
                    {item["obj_id"]: item["cam_t_m2c"][:2] for item in steps[t]}
                    for t in range(len(frames))
                )
                return [step.get(GRIPPER, [np.nan, np.nan]) for step in objects]

        def picture(path: Path) -> np.ndarray:
            pixels = images.read_image(path)
            if pixels.dtype != np.uint8:
                raise UserError(f"{path} has 16 bits; SynPickVP's images have 8")
            return images.fit(pixels, size, 3).transpose(2, 0, 1)

        def mask(path: Path) -> np.ndarray:
            ids = images.read_mask(path, size)
            if ids.max() > GRIPPER:
                raise UserError(
                    f"{path} holds the id {ids.max()}; SynPickVP's classes are 0 to {GRIPPER}"
                )
            return ids

        track = np.array(cache.remembered(cache.entry([poses], "gripper", len(frames)), gripper))
        pixels = np.floor((track / BIN + 0.5) * size[::-1])
        inside = ((pixels >= 0) & (pixels < size[::-1])).all(-1, keepdims=True)
        streams = {
            "video": cache.stored(
                cache.entry(frames, "rgb", size), lambda: map(picture, frames), np.uint8, (3, *size)
            ),
            "masks": cache.stored(
                cache.entry(masks, "ids", size), lambda: map(mask, masks), np.uint8, size
            ),
            "centers": np.where(inside, pixels, np.nan)[None, :, None],
            "track": track,
        }
        return Recording(name, streams, range(1), range(len(frames))[self.options.skip :])

    def starts(self, split: Split, recording: Recording, window: Window) -> Sequence[int]:
        length = window.length
        if split == "test" and self.options.test_frames:
            length = max(window.shortest, (self.options.test_frames - 1) * self.options.stride + 1)
        if len(recording.times) < length:
            return ()
        track = recording.streams["track"][recording.times.start :]
        # [starts, 2, time]
        clips = sliding_window_view(track, length, axis=0)[..., :: self.options.stride]
        steps = np.linalg.norm(np.diff(clips), axis=1)
        in_bin = (np.abs(clips[..., [0, -1]] / BIN[:, None]) <= 0.5 - MARGIN).all((1, 2))
        moves = ((steps > MOVING_STEP).mean(1) >= MOVING_SHARE) & (steps < LARGEST_STEP).all(1)
        starts: list[int] = []
        for start in recording.times.start + np.flatnonzero(in_bin & moves):
            if split == "train" or not starts or start >= starts[-1] + length:
                starts.append(int(start))
        return starts


def _numbers(path: Path, count: int) -> list[str]:
    """The episode, and for an image its frame."""
    numbers = re.findall(r"[0-9]{6}", path.stem)
    if len(numbers) < count:
        raise UserError(
            f"{path} is not named as SynPickVP's files are, with six digits for the episode"
        )
    return numbers[-count:]
