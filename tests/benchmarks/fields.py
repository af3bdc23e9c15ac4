"""How each command grows with a NetCDF file, a Zarr store or a BVH take."""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr

import vpcore
from benchmarks.timing import apart, table

SIDE = 64
CHUNKS = {"by frame": (1, SIDE, SIDE), "by pixel": (None, 8, 8)}
KEYS = {"data.context": 4, "data.horizon": 50, "eval.metrics": "mse", "eval.baselines": "copy_last"}


def _write(path, frames, chunks):
    values = np.random.default_rng(0).integers(27000, 29000, (frames, SIDE, SIDE), np.int16)
    about = {"units": "K", "scale_factor": 0.01}
    times = np.datetime64("2000-01-01T00:00:00") + np.arange(frames) * np.timedelta64(7, "m")
    data = xr.Dataset({"t": (("time", "y", "x"), values, about)}, {"time": times})
    chunks = tuple(side or frames for side in chunks)
    if path.suffix == ".zarr":
        data.to_zarr(path, encoding={"t": {"chunks": chunks}}, consolidated=False)
    else:
        data.to_netcdf(path, encoding={"t": {"chunksizes": chunks, "zlib": True, "complevel": 1}})


def _init(path):
    vpcore.init(path, preset="model/copy-last", overrides=KEYS)


def _eval(path):
    vpcore.evaluate(vpcore.build("spec.toml", "run"))


def _predict(path):
    vpcore.load("run").predict(path).save("forecast.nc")


def _score(path):
    """One forecast from the middle, against the whole store."""
    vpcore.score("middle.nc", path, ["mse"])


def _forecast_the_middle(path):
    with xr.open_dataset(
        path, **({"consolidated": False} if path.suffix == ".zarr" else {})
    ) as data:
        vpcore.load("run").predict(data.isel(time=slice(1000, 1004)).load()).save("middle.nc")


def _cpu_seconds(job, path):
    """Without Python's start and the import of torch."""
    import vpcore.api  # noqa: F401

    os.chdir(path.parent)
    start = time.process_time()
    job(path)
    return time.process_time() - start


def _row(suffix, chunking, frames):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["VPCORE_CACHE"] = str(Path(folder, "cache"))
        path = Path(folder, f"data{suffix}")
        apart(_write, path, frames, CHUNKS[chunking])
        figures = [x for job in (_init, _eval, _predict) for x in apart(_cpu_seconds, job, path)]
        apart(_cpu_seconds, _forecast_the_middle, path)
        figures += apart(_cpu_seconds, _score, path)
    return [suffix, chunking, frames * SIDE**2 * 4 / 1e9, *figures]


def _columns(*commands):
    return [title for name in commands for title in (name, "GB")]


def _write_take(path, frames, joints=22):
    """A chain of joints that sway."""
    root = "ROOT j0\n{\nOFFSET 0 0 0\nCHANNELS 6 Xposition Yposition Zposition"
    turns = " Zrotation Yrotation Xrotation\n"
    chain = (f"JOINT j{n}\n{{\nOFFSET {n % 3} 4 0\nCHANNELS 3{turns}" for n in range(1, joints))
    ends = "End Site\n{\nOFFSET 0 1 0\n" + "}\n" * (joints + 1)
    motion = f"MOTION\nFrames: {frames}\nFrame Time: 0.04"
    speeds = np.random.default_rng(0).uniform(0.05, 0.3, 3 + 3 * joints)
    header = f"HIERARCHY\n{root}{turns}{''.join(chain)}{ends}{motion}"
    np.savetxt(
        path, 20 * np.sin(np.arange(frames)[:, None] * speeds), "%.3f", header=header, comments=""
    )


def _init_take(path):
    vpcore.init(path, overrides={"train.steps": 1, "eval.samples": 2, "train.validation_clips": 2})


def _train_take(path):
    vpcore.train("spec.toml", "run")


def _predict_take(path):
    vpcore.load("run").predict(path).save("forecast.bvh")


def _take_row(frames):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["VPCORE_CACHE"] = str(Path(folder, "cache"))
        path = Path(folder, "take.bvh")
        _write_take(path, frames)
        figures = [*apart(_cpu_seconds, _init_take, path)]
        apart(_cpu_seconds, _train_take, path)
        for job in (_eval, _predict_take):
            figures += apart(_cpu_seconds, job, path)
        return [frames, path.stat().st_size / 1e9, *figures]


def takes(frames=10_000):
    table(
        "BVH: CPU seconds and peak GB of each command",
        ["frames", "GB", *_columns("init", "eval", "predict")],
        map(_take_row, (frames, 10 * frames)),
    )


def stores(frames=5000):
    table(
        "NetCDF and Zarr: CPU seconds and peak GB of each command",
        ["format", "chunks", "GB as float32", *_columns("init", "eval", "predict", "score")],
        (
            _row(suffix, chunking, count)
            for suffix in (".nc", ".zarr")
            for chunking in CHUNKS
            for count in (frames, 10 * frames)
        ),
    )


if __name__ == "__main__":
    stores(*map(int, sys.argv[1:]))
