"""Start-up, SSIM and reading data."""

import os
import tempfile
import time
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np
import torch
from skimage.metrics import structural_similarity

import vpcore
from benchmarks.timing import alternating, apart, command, seconds, table
from helpers import drifting, read_spec
from vpcore.data import open_dataset
from vpcore.devices import ProcessGroup
from vpcore.media import video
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


def _write_repeated(path, part, gigabytes):
    shape = (int(gigabytes * 1e9 / part.size), *part.shape)
    with path.open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines([part.tobytes()] * shape[0])


def reading():
    def row(gigabytes):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["VPCORE_CACHE"] = folder
            clip = np.random.default_rng(0).integers(0, 256, (100, 96, 128, 3), np.uint8)
            path = Path(folder, "frames.npy")
            _write_repeated(path, clip, gigabytes)
            (read, step), peak = apart(_reading, path)
        return gigabytes, read, step, f"{read / step:.1%}", peak

    table(
        "Reading frames for video-small",
        ["GB", "a batch, ms", "a step, ms", "share", "peak GB"],
        map(row, (1, 10)),
    )


def _write_clips(folder):
    folder.mkdir()
    for index, clip in enumerate(drifting(4, 60, (96, 128))):
        video.write_mp4(folder / f"{index}.mp4", clip, 25)


def read_ahead():
    """A sleep stands in for a GPU's step, which leaves the cores free as that would."""

    def row(batch_size, workers):
        keys = {"data.path": clips, "train.batch_size": batch_size, "train.workers": workers}
        spec = read_spec("video-small", keys)
        batches = Learner(spec, open_dataset(spec, {}), ProcessGroup()).batches
        waits = []
        for step in range(110):
            waits.append(seconds(lambda step=step: list(batches.passes(step))))
            time.sleep(0.02)
        batches.close()
        return batch_size, workers, 1000 * float(np.mean(waits[10:]))

    with tempfile.TemporaryDirectory() as folder:
        os.environ["VPCORE_CACHE"] = folder
        clips = Path(folder, "clips")
        _write_clips(clips)
        table(
            "Waiting for video-small's batches, between steps of 20 ms",
            ["batch", "workers", "ms"],
            (row(size, workers) for size in (4, 16, 64) for workers in (0, os.cpu_count())),
        )


def endings():
    """`predict` needs only the end of its input."""
    frame = drifting(1, 1, (48, 64))[0, 0] // 64 * 64
    with tempfile.TemporaryDirectory() as folder:
        os.environ["VPCORE_CACHE"] = folder
        short, hour, small, large = (
            Path(folder, name) for name in ("2 s.mp4", "1 hour.mp4", "1 MB.npy", "1 GB.npy")
        )
        for path, length in ((short, 50), (hour, 90_000)):
            video.write_mp4(path, repeat(frame, length), 25)
        for path, gigabytes in ((small, 1e-3), (large, 1)):
            _write_repeated(path, frame, gigabytes)
        keys = {"data.use": "shapes", "data.size": [48, 64]}
        model = vpcore.load(vpcore.build("copy-last-mmnist", Path(folder, "run"), overrides=keys))
        paths = (short, hour, small, large)
        times = alternating(*(partial(model.predict, path) for path in paths), rounds=5)
    rows = ([path.name, 1000 * took] for path, took in zip(paths, times, strict=True))
    table("Forecasting from the end of a file", ["file", "ms"], rows)
