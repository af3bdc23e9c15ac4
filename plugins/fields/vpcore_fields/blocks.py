"""Reading and copying large arrays block by block, so that memory stays flat."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import BinaryIO

import numpy as np

BLOCK_VALUES = 2**22
"""Values held in memory at once, unless one chunk or one frame has more."""

Box = tuple[slice, ...]


def block_shape(shape: Sequence[int], unit: Sequence[int], order: Iterable[int]) -> list[int]:
    """A multiple of `unit` with about `BLOCK_VALUES` values, grown along the axes in this order."""
    block = [min(side, length) for side, length in zip(unit, shape, strict=True)]
    for axis in order:
        block[axis] = min(shape[axis], block[axis] * max(1, BLOCK_VALUES // math.prod(block)))
    return block


def slab_shape(shape: Sequence[int]) -> list[int]:
    """A block of whole frames of `[rows, time, ...]`, which are adjacent in C order."""
    return block_shape(shape, (1, 1, *shape[2:]), (1, 0))


def tiles(shape: Sequence[int], block: Sequence[int], within: Box | None = None) -> Iterator[Box]:
    """The blocks that cover an array, in C order; with `within`, those that overlap that box."""
    box = within or tuple(slice(0, length) for length in shape)
    return product(
        *(
            [
                slice(start, min(start + side, length))
                for start in range(span.start - span.start % side, span.stop, side)
            ]
            for span, side, length in zip(box, block, shape, strict=True)
        )
    )


def _overlap(box: Box, other: Box) -> Box:
    """The part of `box` that `other` covers, counted from the corner of `box`."""
    return tuple(
        slice(max(a.start, b.start) - a.start, min(a.stop, b.stop) - a.start)
        for a, b in zip(box, other, strict=True)
    )


def rechunk(
    read: Callable[[Box], np.ndarray],
    shape: Sequence[int],
    block: Sequence[int],
    dtype: np.dtype,
    file: BinaryIO,
) -> None:
    """Write `[rows, time, ...]` to a file in C order, reading each block once.

    A block can be a few pixels over all time. Putting those straight in place would touch every
    page of the file for every block. So each slab of frames first collects its pieces one after
    another, and a second pass sorts each slab on its own.
    """
    slab = slab_shape(shape)
    frame_bytes = math.prod(shape[2:]) * dtype.itemsize

    def start(box: Box) -> int:
        return (box[0].start * shape[1] + box[1].start) * frame_bytes

    filled: Counter[int] = Counter()
    for box in tiles(shape, block):
        values = read(box)
        for target in tiles(shape, slab, box):
            file.seek(start(target) + filled[start(target)])
            piece = np.ascontiguousarray(values[_overlap(box, target)], dtype)
            filled[start(target)] += file.write(piece.data)
    for target in tiles(shape, slab):
        boxes = list(tiles(shape, block, target))
        if len(boxes) == 1:
            continue
        ordered = np.empty([span.stop - span.start for span in target], dtype)
        file.seek(start(target))
        for box in boxes:
            piece = ordered[_overlap(target, box)]
            piece[...] = np.frombuffer(file.read(piece.nbytes), dtype).reshape(piece.shape)
        file.seek(start(target))
        file.write(ordered.data)
