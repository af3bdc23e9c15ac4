"""Human3.6M (Ionescu et al., 2014), from its exponential-map files."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vpcore import UserError
from vpcore.components import DataOptions, Metric, Score, Split, Window, masked_mean
from vpcore.media import files
from vpcore.recordings import cache
from vpcore.recordings.opening import data_path, for_each
from vpcore.recordings.recording import Recording
from vpcore.recordings.windows import Cut, Recorded, mixed
from vpcore.signals import Signal
from vpcore_datasets.public import h36m_skeleton as skeleton

SUBJECTS: dict[str, Split] = {f"S{number}": "train" for number in (1, 6, 7, 8, 9)}
SUBJECTS |= {"S11": "val", "S5": "test"}
TAKES = 210
CLIPS_PER_TAKE = 128
TEST_SEED = 1234567890
JOINT_NAMES = tuple(skeleton.NAMES[joint] for joint in skeleton.USED)


class Human36M(Recorded):
    """The files `S<subject>/<action>_<take>.txt`, as 22 joints in millimetres, at 25 Hz.

    Its stream is `motion`. Subject 11 validates and subject 5 tests, on the field's seeded 256
    clips for each action. Scores are also given for each action.
    """

    honours = frozenset({"path"})

    def __init__(self, options: DataOptions, facts: Mapping[str, Any]) -> None:
        super().__init__(options, facts)
        root = data_path(options, "the folder of Human3.6M's S1, S5, ... folders")
        paths = [
            path
            for path in files.find(root, {".txt"})
            if path.parent.name.upper() in SUBJECTS and re.fullmatch(r"[A-Za-z]+_[12]", path.stem)
        ]
        if not paths:
            raise UserError(f"{root} has no file such as S1/walking_1.txt. Check data.path.")
        self.recordings = {"train": [], "val": [], "test": []}
        for path, joints in zip(paths, for_each("Reading", _read, paths), strict=True):
            subject, take = path.parent.name.upper(), path.stem.lower()
            action = take.rpartition("_")[0]
            whole = Recording.whole(f"{subject}/{take}", {"motion": joints}, (action,))
            self.recordings[SUBJECTS[subject]].append(whole)
        if len(paths) < TAKES:
            self.notes = [
                f"This Human3.6M is partial, with {len(paths)} of {TAKES} takes, "
                "so its scores do not compare with published ones."
            ]
        self.streams = {
            "motion": Signal(
                kind="pose",
                shape=(22, 3),
                range=(-1000, 1000),
                units="mm",
                fps=25.0,
                names=JOINT_NAMES,
                bones=skeleton.bones(),
            )
        }

    def cuts(self, split: Split, window: Window) -> Sequence[Cut]:
        if split != "test":
            return super().cuts(split, window)
        # The standard draw starts a clip at frame 16 or later, with 50 frames of context and 100
        # after them. So 66 frames always precede the forecast, and a take needs more than 166.
        if window.context > 66:
            raise UserError("Human3.6M's test clips have room for 66 frames. Lower data.context.")
        # Steps past those 100 are scored where a take has them.
        actions = defaultdict(list)
        for take in self.recordings[split]:
            if len(take.times) <= 166:
                raise UserError(
                    f"the take {take.name} is too short for the standard draw of test clips"
                )
            actions[take.categories].append(take)
        cuts = []
        for takes in actions.values():
            random = np.random.RandomState(TEST_SEED)
            for take in takes * CLIPS_PER_TAKE:
                first_predicted = random.randint(16, len(take.times) - 150) + 50
                cuts.append(Cut(take, 0, first_predicted - window.context))
        return mixed(cuts)


def _read(path: Path) -> cache.Mapped:
    def joints() -> np.ndarray:
        try:
            rows = np.loadtxt(path, delimiter=",", ndmin=2, encoding="utf-8-sig")
        except ValueError as error:
            raise UserError(f"{path} cannot be read ({error}). Get it again.") from None
        if rows.shape[1] != 99 or not np.isfinite(rows).all():
            raise UserError(f"{path} must have 99 finite numbers on each line. Get it again.")
        return skeleton.positions(rows[::2])[:, skeleton.USED]  # 50 Hz to 25 Hz

    return cache.stored(cache.entry([path], "h36m"), joints, np.float32, (22, 3))


class Mpjpe32(Metric):
    """MPJPE over Human3.6M's 32 joints, as most papers give it: 4 count as 0, and 6 twice."""

    kinds = ("pose",)

    @classmethod
    def objection(cls, options: object, signal: Signal) -> str | None:
        return None if signal.names == JOINT_NAMES else "needs Human3.6M's 22 joints"

    def score(self, forecast: Tensor, target: Tensor) -> Score:
        counted = [
            skeleton.USED.index(joint) for joint in (*skeleton.USED, *skeleton.TWINS.values())
        ]
        distances = torch.linalg.vector_norm(forecast - target, dim=-1)
        return masked_mean(distances[..., counted] * (len(counted) / 32))
