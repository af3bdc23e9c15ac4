"""Reading and writing videos through PyAV."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from vpcore.errors import UserError

T = TypeVar("T")

LONGEST_GAP = 600.0
"""Seconds between two frames. A longer gap is a broken timestamp."""


class Look(NamedTuple):
    """What a video is like when it is played."""

    size: tuple[int, int]
    fps: float
    grey: bool


@contextmanager
def _opened(source: Any, name: object) -> Iterator[tuple[Any, Any]]:
    import av

    try:
        with av.open(source, mode="r") as container:
            if not container.streams.video:
                raise UserError(f"{name} has no video stream. Remove it.")
            yield container, container.streams.best("video")
    except (av.FFmpegError, StopIteration) as error:
        reason = getattr(error, "strerror", "it has no frame")
        raise UserError(f"{name} cannot be read as a video: {reason}. Mend or remove it.") from None


def _turns(frame: Any) -> int:
    """Counter-clockwise quarter turns from the stored pixels to the upright picture."""
    return int(round(frame.rotation / 90) % 4)


def probe(path: Path) -> Look:
    """Upright size, mean rate by the timestamps, and whether it has no colour."""
    with _opened(path, path) as (container, stream):
        stamps = sorted(p.pts for p in container.demux(stream) if p.pts is not None)
        fps = float(stream.guessed_rate or 25)
        if len(stamps) > 1 and stamps[-1] > stamps[0]:
            measured = float((len(stamps) - 1) / ((stamps[-1] - stamps[0]) * stream.time_base))
            # Timestamps are rounded, so the declared rate is the exact one where they agree.
            fps = fps if abs(measured / fps - 1) < 0.02 else round(measured, 3)
    with _opened(path, path) as (container, stream):
        frame = next(container.decode(stream))
        size = frame.height, round(frame.width * (stream.sample_aspect_ratio or 1))
        # A colour video can open on black, so look until there is colour.
        frames = chain([frame], islice(container.decode(stream), None, None, 5))
        grey = all(is_grey(f.to_ndarray(width=64, height=64, format="rgb24")) for f in frames)
        return Look(size[::-1] if _turns(frame) % 2 else size, fps, grey)


def is_grey(pixels: np.ndarray) -> bool:
    """Whether the channels of `[height, width, channels]` are equal, within a codec's rounding."""
    return bool(np.ptp(pixels, axis=-1).max() <= 6)


def decode(
    source: Any, size: tuple[int, int], channels: int, fps: float | None, name: object = None
) -> Iterator[np.ndarray]:
    """Upright uint8 frames `[height, width, channels]`, at `fps`, or all of them without it."""
    with _opened(source, name or source) as (container, stream):
        stream.codec_context.thread_type = "SLICE"  # frame threading hides decoding errors
        frames = container.decode(stream)
        if fps:
            frames = _on_clock(
                _timed(frames, float(stream.guessed_rate or fps)), fps, name or source
            )
        for frame in frames:
            height, width = size[::-1] if _turns(frame) % 2 else size
            pixels = frame.to_ndarray(
                width=width,
                height=height,
                format="gray" if channels == 1 else "rgb24",
                interpolation="AREA",
                dst_color_range="JPEG",
            )
            yield np.rot90(pixels.reshape(height, width, channels), _turns(frame))


def _timed(frames: Iterable[Any], rate: float) -> Iterator[tuple[float, Any]]:
    """Each frame with its time, then `None` with the time at which the last one ends."""
    time, frame = -1 / rate, None
    for frame in frames:
        # Some AVI files give no timestamps, or give them in decoding order.
        stamp = frame.time
        time = stamp if stamp is not None and stamp > time else time + 1 / rate
        yield time, frame
    if frame is not None:
        yield time + (float(frame.duration * frame.time_base) if frame.duration else 1 / rate), None


def _on_clock(timed: Iterator[tuple[float, T]], fps: float, name: object) -> Iterator[T]:
    """The frame that is on screen at each tick of an even clock."""
    tick = 0
    for start, shown in timed:
        since = start
        for time, frame in timed:
            if time - since > LONGEST_GAP:
                raise UserError(
                    f"{name} has no frame for {time - since:.0f} s. Cut it at {since:.0f} s."
                )
            slack = min(1 / fps, time - since) / 4  # timestamps are rounded
            while start + tick / fps < time - slack:
                tick += 1
                yield shown
            since, shown = time, frame


def write_mp4(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    """Write uint8 RGB frames as H.264."""
    import av

    rest = iter(frames)
    first = next(rest)
    height, width, _ = first.shape
    with av.open(path, "w", format="mp4") as container:
        rate = Fraction(fps).limit_denominator(1001)
        # 4:2:0 plays everywhere but needs even sides.
        layout = "yuv444p" if height % 2 or width % 2 else "yuv420p"
        stream = container.add_stream(
            "libx264", rate, {"crf": "14"}, width=width, height=height, pix_fmt=layout
        )
        for pixels in chain([first], rest):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
