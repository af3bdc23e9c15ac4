"""Which arrays of a `.npy`, `.npz` or HDF5 file are frames, inputs and times."""

import math
import posixpath
import re
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from vpcore import UserError
from vpcore.atomic import replacing
from vpcore.errors import some
from vpcore.media import arrays
from vpcore.recordings import cache
from vpcore.recordings.splitting import named_split
from vpcore.signals import Role
from vpcore_fields import cf
from vpcore_fields.blocks import BLOCK_VALUES
from vpcore_fields.stacks import Channel, Packing, Series, Stack, Stored
from vpcore_fields.stores import CONVERT
from vpcore_fields.timeline import Timeline

ACTION_NAMES = ("actions", "action")
RADAR_KEY = re.compile(r"dataset1/data1/|image1/image_data|scan0/moment_")
"""How ODIM, KNMI and GAMIC files name their first array."""
TIME_NAMES = ("time", "times", "timestamp", "timestamps", "t")


@attrs.frozen
class ArrayFile:
    """The arrays of one file by their keys, or arrays in memory."""

    arrays: Mapping[str, Any]
    path: Path | None = None
    unpack: bool = True
    """Whether HDF5's attributes on packing and missing values count. In format 1 they did not."""
    whole: bool = True
    """Whether it is training data. In a clip to forecast from, inputs can have any length."""

    def sequences(self, wanted: Sequence[str], inputs: Sequence[str]) -> list[list[str]]:
        """For each sequence in the file, the keys of the arrays that are its frames."""
        if "" in self.arrays:  # a lone array, as in an .npy file, has no name to choose it by
            wanted = ()
        if wanted:
            return self._named(wanted)
        keys = [
            key
            for key, values in self.arrays.items()
            if values.ndim >= 3
            and values.dtype.kind in "biuf"
            and not any(_is_called(key, name) for name in inputs)
        ]
        keys = [key for key in keys if posixpath.basename(key) not in ACTION_NAMES] or keys
        if not keys:
            is_radar = any(RADAR_KEY.match(key) for key in self.arrays)
            remedy = CONVERT if is_radar else "Save the frames as one array, with a time axis."
            raise UserError(f"has no array of real numbers with three axes or more. {remedy}")
        if len(keys) > 1 and self.unpack and (groups := self._groups(keys)):
            return groups
        one_for_each_split = len({named_split(key) for key in keys} - {None}) == len(keys)
        if len(keys) == 1 or one_for_each_split or all(named_split(k, exact=True) for k in keys):
            return [[key] for key in keys]
        raise UserError(
            f"has several arrays: {some(keys, 12)}. Choose one with --set data.key=..., or several "
            "as channels with data.variables. Name inputs in data.actions, known or static."
        )

    def _named(self, wanted: Sequence[str]) -> list[list[str]]:
        for name in wanted:
            if not any(_is_called(key, name) for key in self.arrays):
                raise UserError(
                    f"has no array {name!r}. Set data.key or data.variables to some of: "
                    f"{some(self.arrays, 12)}."
                )
        first = wanted[0].strip("/")
        keys = [first] if first in self.arrays else [k for k in self.arrays if _is_called(k, first)]
        return [[key, *(self.beside(key, name) for name in wanted[1:])] for key in keys]

    def _groups(self, keys: Sequence[str]) -> list[list[str]]:
        """If there is a group for each simulation: the largest arrays of each."""
        groups = defaultdict(list)
        for key in keys:
            groups[posixpath.dirname(key)].append(key)
        contents = {tuple(map(posixpath.basename, members)) for members in groups.values()}
        if len(groups) < 2 or len(contents) > 1:
            return []
        if len(contents.pop()) > 1 and all(map(_is_split, groups)):
            return []  # the arrays in a group such as `train` are clips, not variables
        found = []
        for members in groups.values():
            largest = max((self.arrays[key].shape for key in members), key=math.prod)
            found.append([key for key in members if self.arrays[key].shape == largest])
        return found

    def find_beside(self, key: str, name: str) -> str | None:
        """The array of this name that belongs to the frames at `key`: the nearest one."""
        group, base = posixpath.split(key)
        name = name.strip("/")
        candidates = [
            posixpath.join(group, f"{base}_{name}"),
            posixpath.join(group, f"{name}_{base}"),
            posixpath.join(group, name),
            posixpath.join(group, "grid", name),
        ]
        while group:
            group = posixpath.dirname(group)
            candidates.append(posixpath.join(group, name))
        return next((other for other in candidates if other in self.arrays), None)

    def beside(self, key: str, name: str) -> str:
        """As `find_beside`, for an array that must be there."""
        if (found := self.find_beside(key, name)) is None:
            others = some(other for other in self.arrays if other not in (key, "")) or "no others"
            raise UserError(
                f"has no array {name!r} beside its frames. It has {others}. "
                "Save them in one .npz or HDF5 file, or correct the name."
            )
        return found

    def layout(self, key: str, *, one_of_many: bool) -> str:
        """The axes of an array, where its shape leaves no doubt."""
        shape, dtype = self.arrays[key].shape, self.arrays[key].dtype
        group = posixpath.dirname(key)
        if one_of_many and group and self.unpack and not _is_split(group):
            if len(shape) == 3:
                return "TJD" if dtype.kind == "f" and shape[-1] in (2, 3) else "THW"
            if len(shape) == 4 and shape[-1] <= arrays.MAX_CHANNELS_LAST:
                return "THWC"
        return arrays.guess_layout(shape, dtype)

    def frames(self, keys: Sequence[str], layout: str) -> Stack:
        """Some arrays of one layout, side by side."""
        stacks = []
        for key in keys:
            step = arrays.check_layout(layout, self.arrays[key].shape)
            stacks.append(self._stack(key, layout, "NT" + step))
        if len({(stack.shape[:2], stack.shape[3:]) for stack in stacks}) > 1:
            shapes = some(f"{key} is {self.arrays[key].shape}" for key in keys)
            raise UserError(f"{shapes}. Variables must have the same frames and the same grid.")
        return attrs.evolve(
            stacks[0],
            series=[stack.series[0] for stack in stacks],
            channels=tuple(channel for stack in stacks for channel in stack.channels),
        )

    def input(self, key: str, role: Role, layout: str, frames: Stack) -> Stack:
        """A vector or a map that goes with these frames."""
        shape = self.arrays[key].shape
        lengths = dict(zip("NTCHW", frames.stored_shape, strict=False))
        for axes in _input_layouts(layout, role):
            sizes = dict(zip(axes, shape, strict=False))
            alike = all(sizes[axis] == lengths[axis] for axis in "NHW" if axis in sizes)
            lacking = lengths["T"] - sizes.get("T", lengths["T"])
            long_enough = not self.whole or lacking == 0 or (lacking == 1 and role == "action")
            if len(axes) == len(shape) and alike and long_enough:
                stack = self._stack(key, axes, "NTCHW" if "H" in axes else "NTC")
                return attrs.evolve(stack, rows=frames.rows)
        leading = [lengths[axis] for axis in layout if axis in ("N" if role == "static" else "NT")]
        raise UserError(
            f"the {role} input {key!r} is {shape}. A vector for these frames is "
            f"({', '.join(map(str, [*leading, 'channels']))}), and a map has their layout"
            f"{' without T' if role == 'static' else ''}, {layout!r}."
            f"{' Actions can lack their last row.' if role == 'action' else ''}"
        )

    def times(self, key: str, frames: Stack) -> list[Timeline]:
        """The timestamps beside some frames: none, one timeline, or one for each row."""
        rows, length = frames.shape[:2]
        for name in TIME_NAMES:
            found = self.find_beside(key, name)
            values = self.arrays[found] if found else None
            if values is None or values.dtype.kind not in "iufMm":
                continue
            if length > 1 and values.shape in ((length,), (rows, length)):
                times = cf.timeline(np.asarray(values).ravel(), _attributes(values))
                if np.mean(np.diff(times.values.reshape(-1, length)) > 0) < 0.75:
                    continue  # such as a temperature that is called t
                return [times[start : start + length] for start in range(0, len(times), length)]
        return []

    def _stack(self, key: str, layout: str, wanted: str) -> Stack:
        """An array that is stored in `layout`, read with the `wanted` axes, such as "NTCHW"."""
        values = self.arrays[key]
        if values.dtype.kind not in "biuf" or not all(values.shape):
            raise UserError(
                f"the array {key!r} is {values.dtype} {values.shape}. Give some real numbers."
            )
        attributes = _attributes(values) if self.unpack else {}
        markers = [
            x
            for name in ("_FillValue", "missing_value")
            for x in np.ravel(attributes.get(name, ()))
        ]
        packing = Packing(
            float(np.ravel(attributes.get("scale_factor", 1))[0]),
            float(np.ravel(attributes.get("add_offset", 0))[0]),
            tuple(float(marker) for marker in markers if not np.isnan(float(marker))),
        )
        stored = Stored(
            values=self._lazy(key),
            axes=tuple(layout.find(axis) if axis in layout else None for axis in wanted),
            space=len(wanted) - len("NTC"),
            source=self.path,
            name=key,
            packing=packing,
        )
        name, count = posixpath.basename(key), stored.shape[2]
        name = "" if _is_split(name) else name
        if count > 1:
            names = [f"{name or 'channel'}_{index}" for index in range(count)]
        else:
            names = [name or "value"]
        channels = tuple(
            Channel(label, attributes.get("units", ""), attributes.get("standard_name", ""))
            for label in names
        )
        return Stack(series=[Series.of(stored)], channels=channels, rows=range(stored.shape[0]))

    def declares_missing(self, key: str) -> bool:
        """Whether an array's attributes say that it can have missing values."""
        attributes = _attributes(self.arrays[key])
        return self.unpack and ("_FillValue" in attributes or "missing_value" in attributes)

    def _lazy(self, key: str) -> Any:
        """An array that is read piece by piece. An `.npz` member is unpacked into the cache."""
        path, values = self.path, self.arrays[key]
        if path is None:
            return values
        if isinstance(values, arrays.ZipMember):
            if not self.whole and math.prod(values.shape) <= BLOCK_VALUES:
                return np.asarray(values)
            path = _unpacked(path, key)
            values = arrays.open_arrays(path)[""]
        if isinstance(values, np.memmap):
            order = "F" if np.isfortran(values) else "C"
            return cache.Mapped(path, values.dtype, values.shape, values.offset, order)
        if values.offset is not None:
            return cache.Mapped(path, values.dtype, values.shape, values.offset)
        return values


def _is_called(key: str, name: str) -> bool:
    return f"/{key}".endswith(f"/{name.strip('/')}")


def _is_split(key: str) -> bool:
    return named_split(posixpath.basename(key), exact=True) is not None


def _attributes(values: Any) -> dict[str, Any]:
    """The attributes of an HDF5 array, with text as `str`."""
    found = dict(values.attrs) if isinstance(values, arrays.Hdf5Array) else {}
    for name in found.keys() & {"units", "standard_name", "calendar"}:
        text = next(iter(np.ravel(found[name]).tolist()), "")
        found[name] = text.decode(errors="replace") if isinstance(text, bytes) else str(text)
    return found


def _input_layouts(layout: str, role: Role) -> list[str]:
    """The axes that an input can have beside frames of this layout: maps first, then vectors."""
    bases = [layout]
    if role == "static":
        # It has no time axis, and is given either for each clip or once for all.
        timeless = layout.replace("T", "")
        bases = [timeless, timeless.replace("N", "")] if "N" in timeless else [timeless]
    found = []
    for axes in bases:
        leading = "".join(axis for axis in axes if axis in "NT")
        if "H" in axes:
            found += [axes.replace("C", ""), axes if "C" in axes else axes + "C"]
        found += [leading + "C", leading]
    return found


def _unpacked(path: Path, key: str) -> Path:
    """The cached `.npy` copy of an `.npz` member, which can be memory-mapped."""
    unpacked = cache.entry([path], "member", key).with_suffix(".npy")
    if not unpacked.exists():
        try:
            with (
                replacing(unpacked) as draft,
                draft.open("wb") as file,
                zipfile.ZipFile(path) as archive,
            ):
                shutil.copyfileobj(archive.open(f"{key}.npy"), file)
        except arrays.DAMAGE as error:
            raise UserError(f"is damaged ({error}). Save it again.") from None
    return unpacked
