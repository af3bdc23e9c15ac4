"""Arrays of frames or of poses, in `.npy`, `.npz` and HDF5 files."""

import shutil
import zipfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import torch
from torch.nn import functional

from vpcore import UserError
from vpcore.atomic import replacing
from vpcore.components import DataOptions, Survey
from vpcore.errors import at
from vpcore.media import arrays, files
from vpcore.recordings import cache
from vpcore.recordings.opening import data_path
from vpcore.recordings.reader import OTHER_DATA, Reader, check_size, default_size, name_in
from vpcore.recordings.splitting import named_split
from vpcore.recordings.windows import Recording
from vpcore.signals import Signal

VALUES_AT_ONCE = 2**23


@attrs.frozen
class Arranged:
    """An array of any layout, read as `[rows, time, *step]`."""

    values: Any
    layout: str
    source: Path
    size: tuple[int, int] | None = None
    """What frames are resized to, if anything."""

    @property
    def axes(self) -> str:
        """Of one step."""
        return arrays.check_layout(self.layout, self.values.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """As it is stored."""
        lengths = dict(zip(self.layout, self.values.shape, strict=True))
        return tuple(lengths.get(axis, 1) for axis in "NT" + self.axes)

    def block(self, rows: slice, times: slice) -> np.ndarray:
        """Some rows over some time, as they are stored."""
        index = tuple({"N": rows, "T": times}.get(axis, slice(None)) for axis in self.layout)
        return arrays.arranged(self.values[index], self.layout, "NT" + self.axes)

    def __getitem__(self, index: tuple[int, slice]) -> np.ndarray:
        clip = self.block(slice(index[0], index[0] + 1), index[1])[0]
        if self.size in (None, clip.shape[2:]):
            return clip
        resized = functional.interpolate(
            torch.from_numpy(clip.astype(np.float32)), self.size, mode="area"
        ).numpy()
        return resized.round().astype(clip.dtype) if clip.dtype == np.uint8 else resized


class Arrays(Reader):
    """A `.npy`, `.npz` or HDF5 file, or a folder of them, with any type and any number of channels.

    Frames are the stream `video`, and poses (the axes J and D) the stream `motion`.
    """

    honours = frozenset({"path", "size", "fps", "layout", "range"})

    @attrs.frozen(kw_only=True)
    class Options(DataOptions):
        key: str | None = None
        """Which array of an `.npz` or HDF5 file, if it has several."""
        missing: bool = False
        """Whether NaN and infinity mark missing values, which losses and scores then leave out."""

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(files.find(path, files.ARRAYS))

    def __init__(self, options: Options, facts: Mapping[str, Any]) -> None:
        super().__init__(options, facts)
        root = data_path(options, "a .npy, .npz or HDF5 file, or a folder of them")
        found = dict(
            item for path in files.find(root, files.ARRAYS) for item in self._arrays(root, path)
        )
        if not found:
            raise UserError(f"{root} has no .npy, .npz or HDF5 file. {OTHER_DATA}")
        name, self.first = next(iter(found.items()))
        step = self.first.shape[2:]
        for other, values in found.items():
            if values.shape[2:] != step or not all(values.shape):
                raise UserError(
                    f"{other} is {values.values.shape}, and {name} {self.first.values.shape}. "
                    f"Steps must be alike, and not empty."
                )
        self.poses = self.first.axes == "JD"
        if self.poses and (options.size or step[1] not in (2, 3)):
            raise UserError(
                f"poses have 2 or 3 coordinates and no data.size; {name} has steps of {step}"
            )
        if not self.poses:
            check_size(step[1:], name)
            step = (step[0], *(options.size or step[1:]))
        stream = "motion" if self.poses else "video"
        self.divide(
            [
                Recording.whole(name, {stream: attrs.evolve(x, size=options.size)})
                for name, x in found.items()
            ]
        )
        self.extent = self._extent(stream)
        if "range" not in self.facts:
            self.facts["range"] = self._default_range(
                {values.values.dtype for values in found.values()}
            )
        span = options.range or self.facts["range"]
        self.streams = {
            stream: Signal(
                kind="pose" if self.poses else "image",
                shape=step,
                range=span and (span[0], span[1]),
                fps=options.fps,
                missing=options.missing,
                centred=self.poses,
            )
        }

    def _arrays(self, root: Path, path: Path) -> Iterator[tuple[str, Arranged]]:
        found = arrays.sequences_in(path, self.options.key)
        if len(found) > 1 and not all(map(named_split, found)):
            raise UserError(
                f"{path} has several arrays. Choose one with --set data.key=...: {list(found)}."
            )
        for key, values in found.items():
            with at(path):
                layout = self.options.layout or arrays.guess_layout(values.shape, values.dtype)
                arrays.check_layout(layout, values.shape)
            name = name_in(root, path) + f"/{key}" * (len(found) > 1)
            yield name, Arranged(_lazy(path, key, values), layout, path)

    def _extent(self, stream: str) -> tuple[float, float]:
        """The lowest and the highest training value. Every split is checked to be finite."""
        low, high = np.inf, -np.inf
        for split, recordings in self.recordings.items():
            for recording in recordings:
                values = recording.streams[stream]
                if values.values.dtype.kind != "f" and split != "train":
                    continue
                entry = cache.entry(
                    [values.source],
                    "scan",
                    recording.name,
                    values.layout,
                    self.options.key,
                    recording.rows,
                    recording.times,
                )
                least, most, gap = cache.remembered(entry, partial(_scan, values, recording))
                if gap and not self.options.missing:
                    raise UserError(
                        f"{values.source} has a value that is not finite, at {tuple(gap)}. "
                        "Mend it, or declare such values missing with --set data.missing=true."
                    )
                low, high = (min(low, least), max(high, most)) if split == "train" else (low, high)
        return (low, high) if low <= high else (0.0, 1.0)

    def _default_range(self, dtypes: set[np.dtype]) -> tuple[float, float] | None:
        low, high = self.extent
        if self.poses:
            return -(reach := max(-low, high) or 1.0), reach
        floats = all(dtype.kind in "fb" for dtype in dtypes)
        if dtypes == {np.dtype(np.uint8)} or (floats and low >= 0 and high <= 1):
            return None
        return low, high if high > low else low + 1

    def survey(self) -> Survey:
        (signal,) = self.streams.values()
        step, (low, high) = self.first.shape[2:], self.extent
        keys: dict[str, Any] = {"layout": self.first.layout}
        found = [f'axes: "{self.first.layout}", of {self.first.values.shape}']
        if self.poses:
            found.append(f"poses: {step[0]} joints in {step[1]}D, centred on the first")
        else:
            keys["size"] = list(self.options.size or default_size((step[1], step[2])))
            found += [
                f"size: {step[1]}x{step[2]} (height x width), "
                f"used at {keys['size'][0]}x{keys['size'][1]}",
                f"channels: {step[0]}",
            ]
        if signal.range:
            keys["range"] = [float(f"{value:.6g}") for value in signal.range]
        scored = "in their own units" if signal.range else "as pictures, from 0 to 1"
        found += [
            f"frame rate: {signal.fps or 'unknown'}",
            f"values: {self.first.values.dtype}, {low:.6g} to {high:.6g} in the training split; "
            f"scored {scored}",
        ]
        return self.surveyed(found, ["pose-small" if self.poses else "video-small"], keys)


def _lazy(path: Path, key: str, values: Any) -> Any:
    """An array that is read piece by piece. An `.npz` member is first unpacked into the cache."""
    if path.suffix.lower() == ".npz":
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
                raise UserError(f"{path} is damaged ({error}). Save it again.") from None
        path, values = unpacked, arrays.open_arrays(unpacked)[""]
    if not isinstance(values, np.memmap):
        return values
    return cache.Mapped(
        path, values.dtype, values.shape, values.offset, "F" if np.isfortran(values) else "C"
    )


def _scan(values: Arranged, recording: Recording) -> tuple[float, float, list[int] | None]:
    """The extremes of the finite values, and the index in the file of the first that is not."""
    low, high, gap = np.inf, -np.inf, None
    rows, times = recording.rows, recording.times
    steps = max(1, VALUES_AT_ONCE // int(np.prod(values.shape[2:])))
    many = max(1, steps // max(1, len(times)))
    for row in rows[::many]:
        for time in times[::steps]:
            block = values.block(
                slice(row, min(row + many, rows.stop)), slice(time, min(time + steps, times.stop))
            )
            if block.dtype.kind == "f" and not (finite := np.isfinite(block)).all():
                first = np.add(
                    np.unravel_index(finite.argmin(), block.shape),
                    (row, time, *[0] * (block.ndim - 2)),
                )
                gap = gap or [
                    int(first[("NT" + values.axes).index(axis)]) for axis in values.layout
                ]
                block = np.where(finite, block, np.nan)
            if values.axes == "JD":
                block = block.astype(np.float64) - block[:, :, :1]
            low = np.fmin(low, np.fmin.reduce(block, axis=None))
            high = np.fmax(high, np.fmax.reduce(block, axis=None))
    return float(low), float(high), gap
