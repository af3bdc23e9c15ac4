"""Start-up, SSIM and reading data."""

import os
import tempfile
from pathlib import Path

import numpy as np
import torch
from skimage.metrics import structural_similarity

from benchmarks.timing import alternating, apart, command, seconds, table
from helpers import read_spec
from vpcore.data import open_dataset
from vpcore.devices import ProcessGroup
from vpcore.signals import Signal
from vpcore.training.schedules import Settings
from vpcore.training.step import Learner
from vpcore_metrics.ssim import Ssim


def commands():
    quick = "--set train.steps=2 --set eval.clips=2"
    lines = [
        "--help",
        "plugins",
        "build quickstart",
        f"train quickstart --run run {quick}",
        "eval run",
        "predict run clip.npy -o out.npz",
    ]
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "clip.npy"), np.zeros((9, 32, 32, 3), np.uint8))
        rows = ([line, command(*line.split(), folder=folder)] for line in lines)
        table("Commands", ["vpcore ...", "s"], rows)


def ssim():
    def row(side):
        x, y = torch.rand(2, 16 * 64**2 // side**2 + 1, 10, 1, side, side)
        metric, count = Ssim(None, Signal(kind="image", shape=(1, side, side))), x.shape[0] * 10
        keys = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
        pairs = list(zip(x.flatten(0, 2).numpy(), y.flatten(0, 2).numpy(), strict=True))
        ours, theirs = alternating(
            lambda: metric.score(x, metric.prepare(y)),
            lambda: [structural_similarity(*pair, **keys) for pair in pairs],
            rounds=9,
        )
        return side, count / ours, count / theirs, theirs / ours

    table("SSIM", ["side", "frames a second", "scikit-image", "ratio"], map(row, (64, 256, 1024)))


def _reading(path):
    spec = read_spec("video-small", {"data.use": "arrays", "data.path": path})
    learner = Learner(spec, open_dataset(spec, {}), ProcessGroup())
    size, steps = spec.train.batch_size, range(200)
    reading = seconds(
        lambda: any(
            learner.train_clips.drawn(range(n * size, (n + 1) * size), 1) is None for n in steps
        )
    )
    training = seconds(lambda: [learner.step(n, Settings(1e-4, 0, 0)) for n in steps[:50]])
    return 1000 * reading / 200, 1000 * training / 50


def reading():
    def row(gigabytes):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["VPCORE_CACHE"] = folder
            clip = np.random.default_rng(0).integers(0, 256, (100, 96, 128, 3), np.uint8)
            shape = (int(gigabytes * 1e9 / clip.size), *clip.shape)
            with (path := Path(folder, "frames.npy")).open("wb") as file:
                np.lib.format.write_array_header_1_0(
                    file, {"descr": "|u1", "fortran_order": False, "shape": shape}
                )
                file.writelines([clip.tobytes()] * shape[0])
            (read, step), peak = apart(_reading, path)
        return gigabytes, read, step, f"{read / step:.1%}", peak

    table(
        "Reading frames for video-small",
        ["GB", "a batch, ms", "a step, ms", "share", "peak GB"],
        map(row, (1, 10)),
    )
