"""Forecasts as NumPy arrays."""

import zipfile
from pathlib import Path

import numpy as np

from vpcore.forecasting import Forecast, Writer


class Npz(Writer):
    """For each head, an unrounded array `[samples, steps, ...]`."""

    suffixes = (".npz",)

    def write(self, forecast: Forecast, path: Path) -> None:
        # np.savez takes names as keywords, so it cannot save a head that is called "file".
        with zipfile.ZipFile(path, "w") as archive:
            for head, values in forecast.items():
                with archive.open(f"{head}.npy", "w", force_zip64=True) as file:
                    np.save(file, values, allow_pickle=False)
