"""Array files, mapped rather than loaded where the format allows, and the meaning of their axes."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vpcore.errors import UserError

DAMAGE = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)
"""What reading a broken array or zip raises."""
MAX_JOINTS = 64
MAX_CHANNELS_LAST = 4
CF_ATTRIBUTES = (
    *("scale_factor", "add_offset", "_FillValue", "missing_value"),
    *("units", "standard_name", "calendar"),
)
"""The attributes of an HDF5 data set that say what its numbers mean."""


def open_arrays(path: Path) -> dict[str, Any]:
    """The arrays in a file, by name. A `.npy` has one, under `""`. Nothing is unpickled."""
    try:
        if path.suffix.lower() in (".h5", ".hdf5"):
            return _open_hdf5(path)
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive:
                names = [name for name in archive.namelist() if name.endswith(".npy")]
                return {name.removesuffix(".npy"): ZipMember(path, name) for name in names}
        return {"": np.lib.format.open_memmap(path, mode="r")}
    # h5py raises RuntimeError or KeyError for a damaged index of objects.
    except (OSError, RuntimeError, KeyError, *DAMAGE) as error:
        raise UserError(f"{path} cannot be read as an array of numbers: {error}") from None


class ZipMember:
    """A member of an `.npz`, of which only the header is read until its values are needed."""

    def __init__(self, path: Path, member: str) -> None:
        self.path, self.member = path, member
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                header = np.lib.format.read_array_header_1_0(file)
            else:
                header = np.lib.format.read_array_header_2_0(file)
        self.shape, _, self.dtype = header
        self.ndim = len(self.shape)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        try:
            with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as file:
                return np.lib.format.read_array(file)
        except DAMAGE as error:
            raise UserError(f"{self.path} cannot be read as an array of numbers: {error}") from None


class Hdf5Array:
    """A data set of an HDF5 file. The file is open only during a read."""

    def __init__(self, path: Path, dataset: Any) -> None:
        import h5py

        self.path, self.name = path, dataset.name
        self.shape, self.dtype, self.chunks = dataset.shape or (), dataset.dtype, dataset.chunks
        self.ndim = len(self.shape)
        self.attrs = {key: dataset.attrs[key] for key in CF_ATTRIBUTES if key in dataset.attrs}
        plain = self.dtype.kind in "iuf" and dataset.id.get_type() == h5py.h5t.py_create(self.dtype)
        self.offset: int | None = dataset.id.get_offset() if plain else None
        """Where its values start in the file, if they lie there as NumPy would store them."""

    def __getitem__(self, index: Any) -> np.ndarray:
        import h5py

        with h5py.File(self.path, "r") as file:
            try:
                return file[self.name][index]
            except OSError as error:
                problem = _missing_filter(file[self.name]) or f"is damaged ({error}). Restore it"
                raise UserError(f"{self.path}: the array {self.name} {problem}.") from None

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[...], dtype)


def _missing_filter(dataset: Any) -> str | None:
    import h5py

    properties = dataset.id.get_create_plist()
    for index in range(properties.get_nfilters()):
        code, _, _, name = properties.get_filter(index)
        if not h5py.h5z.filter_avail(code):
            label = f"{code} {name.decode(errors='replace')}".strip()
            return (
                f"is compressed with the HDF5 filter {label}, which is not installed. Save it with "
                "gzip, or point HDF5_PLUGIN_PATH at the filter (the package hdf5plugin has most)"
            )
    return None


def _open_hdf5(path: Path) -> dict[str, Any]:
    import h5py

    found = {}

    def collect(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            found[name] = Hdf5Array(path, item)

    with h5py.File(path, "r") as file:
        file.visititems(collect)
    return found


def sequences_in(path: Path, key: str | None = None) -> dict[str, Any]:
    """A file's arrays that can be clips: the one named `key`, or all with three axes or more."""
    arrays = open_arrays(path)
    if key is not None and "" not in arrays:
        if key not in arrays:
            raise UserError(f"{path} has no array {key!r}. Set data.key to one of: {list(arrays)}.")
        arrays = {key: arrays[key]}
    found = {name: a for name, a in arrays.items() if a.ndim >= 3 and a.dtype.kind in "biuf"}
    if not found:
        raise UserError(f"{path} has no array of real numbers with three axes or more")
    return found


def guess_layout(shape: Sequence[int], dtype: np.dtype) -> str:
    """The layout, where the shape leaves no doubt."""
    if len(shape) == 5 and shape[-1] <= MAX_CHANNELS_LAST:
        return "NTHWC"
    if len(shape) == 4 and dtype.kind == "f" and shape[-1] in (2, 3) and shape[-2] <= MAX_JOINTS:
        return "NTJD"
    likely = {3: '"THW" or "TJD"', 4: '"NTHW", "THWC", "TCHW" or "TNHW"'}.get(len(shape), '"NTCHW"')
    raise UserError(
        f"the axes of an array of shape {tuple(shape)} are ambiguous. Name them with "
        f"--set data.layout=..., such as {likely} "
        "(N clips, T time, H height, W width, C channels, J joints, D coordinates)."
    )


def check_layout(layout: str, shape: Sequence[int]) -> str:
    """The axes of one step in vpcore's order, `"CHW"` or `"JD"`, if the layout fits the shape."""
    rest = "".join(sorted(layout)).replace("N", "", 1)
    if rest not in ("CHTW", "HTW", "DJT"):
        raise UserError(
            f"{layout!r} is no layout. It takes T, and either H and W (and C) or J and D, "
            'with N if there are several clips, as in "NTHWC".'
        )
    if len(layout) != len(shape):
        raise UserError(
            f"the layout {layout!r} has {len(layout)} axes, but the array is {tuple(shape)}"
        )
    return "JD" if "J" in layout else "CHW"


def arranged(values: np.ndarray, layout: str, wanted: str) -> np.ndarray:
    """A view with the axes in the wanted order. A missing axis gets the length 1."""
    absent = [axis for axis in wanted if axis not in layout]
    values = values.reshape(*values.shape, *[1] * len(absent))
    axes = [*layout, *absent]
    return values.transpose([axes.index(axis) for axis in wanted])
