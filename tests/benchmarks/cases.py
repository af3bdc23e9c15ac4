"""Every model family, at a small and a large size."""

import os
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import apart
from helpers import ROOT

SMALL = ROOT / "examples" / "small-baselines"
PER_TOKEN = {"predictor.model.form": "per_token"}
POSES = {"data.use": "arrays", "eval.metrics": "mpjpe", "eval.milliseconds": []}


def frames(channels, context, horizon):
    """Arrays of noise in place of a preset's data, so that nothing need be downloaded."""
    return {
        "data.use": "arrays",
        "data.context": context,
        "data.horizon": horizon,
        "channels": channels,
    }


# name: the spec, its overrides, and the batch size on a CPU. A GPU takes the preset's own.
CASES = {
    "small": {
        "quickstart": ("quickstart", {}, 8),
        "STTR": (ROOT / "examples" / "sttr-directions.toml", {}, 16),
        **{
            name: (SMALL / f"{name}.toml", {}, 8)
            for name in ("convlstm", "trajgru", "predrnnpp", "phydnet", "simvp")
        },
        "video-small": ("video-small", frames(3, 10, 10), 8),
        "fast-mmnist": ("fast-mmnist", frames(3, 17, 5), 8),
        "pose-small": ("pose-small", POSES, 64),
    },
    "large": {
        "MSPred": ("mspred-mmnist", {"data.use": "shapes", "data.size": [64, 64]}, 8),
        "SVG-LP": ("svg-lp-smmnist", frames(1, 5, 10), 32),
        "STTR": ("sttr-smmnist", frames(1, 5, 10), 16),
        "STTR, per token": ("sttr-smmnist", frames(1, 5, 10) | PER_TOKEN, 16),
        "ST-STTR": ("st-sttr-h36m", POSES, 2),
        "ST-STTR, per token": ("st-sttr-h36m", POSES | PER_TOKEN, 2),
        "ConvLSTM": ("convlstm-mmnist", frames(1, 10, 10), 2),
        "TrajGRU": ("trajgru-mmnist", frames(1, 10, 10), 1),
        "PredRNN++": ("predrnnpp-mmnist", frames(1, 10, 10), 1),
        "PhyDNet": ("phydnet-mmnist", frames(1, 10, 10) | {"head.frames.loss": {}}, 8),
        "SimVP": ("simvp-mmnist", frames(1, 10, 10), 4),
    },
}


def each_case(measure):
    """Rows for the cases that VPCORE_BENCH names, such as "large MSPred", each in a new process."""
    for size, cases in CASES.items():
        for name, case in cases.items():
            if os.environ.get("VPCORE_BENCH", "") in f"{size} {name}":
                row, peak = apart(_in_a_folder, measure, *case)
                yield [name, size, *row, peak]


def _in_a_folder(measure, source, keys, batch):
    keys = (
        {"eval.metrics": "mse"}
        | keys
        | ({} if torch.cuda.is_available() else {"train.batch_size": batch})
    )
    with tempfile.TemporaryDirectory() as folder:
        if keys.get("data.use") == "arrays":
            random, channels = np.random.default_rng(0), keys.pop("channels", None)
            shape = (64, 64, channels) if channels else (22, 3)
            values = random.integers(0, 256, (40, 40, *shape), np.uint8)
            np.save(path := Path(folder, "clips.npy"), values if channels else values / 255)
            keys["data.path"] = path
        os.chdir(folder)
        return measure(source, keys)
