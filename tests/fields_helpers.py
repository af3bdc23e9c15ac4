"""Small arrays and grids, and runs on them."""

import json

import numpy as np
import xarray as xr

import vpcore
from vpcore.components import Window
from vpcore.testing.rules import options_of

WINDOW = Window(3, 6, 6)
TINY = {"train.steps": 2, "train.batch_size": 2, "eval.samples": 2, "eval.clips": 2}


def bumps(clips=6, frames=12, size=(16, 16), seed=0):
    """[clips, frames, height, width]: a bump from 0 to 1 that drifts."""
    random, (y, x) = np.random.default_rng(seed), np.mgrid[: size[0], : size[1]]
    start, speed = (
        random.uniform(0, 16, (2, clips, 1, 1, 1)),
        random.normal(size=(2, clips, 1, 1, 1)),
    )
    centre = start + speed * np.arange(frames)[:, None, None]
    dy, dx = ((a - b + n / 2) % n - n / 2 for a, b, n in zip((y, x), centre, size, strict=True))
    return np.exp(-(dy**2 + dx**2) / 8)


def weather(frames=40, step="h", start="2020-03-01T00", size=(6, 8), seed=0):
    """Temperature and wind on a latitude-longitude grid, south first."""
    random = np.random.default_rng(seed)
    times = np.datetime64(start, "s") + np.arange(frames) * np.timedelta64(1, step)
    dims, shape = ("time", "lat", "lon"), (frames, *size)
    return xr.Dataset(
        {
            "t2m": (dims, random.normal(280, 5, shape).astype("f4"), {"units": "K"}),
            "u": (dims, random.normal(0, 3, shape).astype("f4"), {"units": "m s-1"}),
        },
        {
            "time": times,
            "lat": ("lat", 40.0 + np.arange(size[0]), {"units": "degrees_north"}),
            "lon": ("lon", 0.5 * np.arange(size[1]), {"units": "degrees_east"}),
        },
    )


def opened(cls, path, facts=None, **options):
    keys = {"path": str(path), "context": 3, "horizon": 3} | options
    return cls(options_of(cls, keys), json.loads(json.dumps(facts or {})))


def frames_of(dataset, stream="video"):
    """[clips, time, ...]: all that a data set reads."""
    return np.stack([r.streams[stream][row, :] for r in dataset.all for row in r.rows])


def reference_run(path, **keys):
    """A run whose model repeats the last frame, so that its forecasts are known."""
    use = "arrays" if str(path).endswith((".npy", ".npz", ".h5")) else "grids"
    data = {"use": use, "path": str(path), "context": 3, "horizon": 3} | keys
    return vpcore.build({"extends": "model/copy-last", "data": data})
