"""How `init`, `eval` and `predict` grow with a NetCDF file or a Zarr store, by its chunks."""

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
    return [suffix, chunking, frames * SIDE**2 * 4 / 1e9, *figures]


def stores(frames=5000):
    table(
        "NetCDF and Zarr: CPU seconds and peak GB of each command",
        ["format", "chunks", "GB as float32", "init", "GB", "eval", "GB", "predict", "GB"],
        (
            _row(suffix, chunking, count)
            for suffix in (".nc", ".zarr")
            for chunking in CHUNKS
            for count in (frames, 10 * frames)
        ),
    )


if __name__ == "__main__":
    stores(*map(int, sys.argv[1:]))
