"""Reading videos through PyAV, as players show them."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vpcore.errors import UserError
from vpcore.media.cancelling import cancellable
from vpcore.media.encoding import write_gif as write_gif
from vpcore.media.encoding import write_mp4 as write_mp4
from vpcore.media.orientation import Orientation

PAUSE = 3.5
"""A frame that stays on screen for so many usual intervals is followed by a gap."""
LONGEST_HOLD = 600.0
"""Seconds for which a frame is repeated, at most, where gaps are filled."""
SEEKABLE = frozenset({"mov", "matroska", "avi"})
"""Containers with an index of their key frames."""
LATEST = 1e9
"""Seconds; after the end of any video."""


class VideoInfo(NamedTuple):
    """What a video or a series of images is like when it is played."""

    size: tuple[int, int]
    fps: float
    """Between its gaps; 0 for images."""
    grey: bool
    pixels: tuple[int, int]
    """The upright size in stored pixels, which need not be square. Labels count in these."""
    dtype: str = "uint8"
    orientation: Orientation = Orientation()
    interval: float = 0.0
    """The usual seconds from one frame to the next."""


@contextmanager
def opened(source: Any, name: object = None) -> Iterator[Any]:
    """The main video stream of a path or a file object."""
    import av

    try:
        with av.open(source, mode="r") as container:
            if not container.streams.video:
                raise UserError(f"{name or source} has no video stream. Remove it.")
            stream: Any = container.streams.best("video")
            stream.codec_context.thread_type = "SLICE"  # frame threading hides decoding errors
            yield stream
    except (av.FFmpegError, StopIteration) as error:
        reason = getattr(error, "strerror", "it has no frame")
        raise UserError(
            f"{name or source} cannot be read as a video: {reason}. Mend or remove it."
        ) from None


def _orientation(frame: Any) -> Orientation:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    return Orientation.of_matrix(np.frombuffer(matrix, np.int32))


def is_deep(frame: Any) -> bool:
    """Whether a frame holds measurements of over 8 bits. Ten bits of YUV are only a picture."""
    layout = frame.format
    return bool(layout.components[0].bits > 8 and (layout.is_rgb or len(layout.components) < 3))


def _declared_rate(stream: Any) -> float:
    """Frames a second by the file's header, or else FFmpeg's default."""
    return float(stream.guessed_rate or 25)


def _packet_times(stream: Any) -> np.ndarray:
    """The times of the frames from here on, without decoding them."""
    packets = cancellable(stream.container.demux(stream))
    return np.unique([p.pts for p in packets if p.pts is not None]) * float(stream.time_base)


def _usual_interval(times: np.ndarray, stream: Any) -> float:
    if len(times) < 2:
        return 1 / _declared_rate(stream)
    return float(np.quantile(np.diff(times), 0.5, method="lower"))


def probe(path: Path) -> VideoInfo:
    """A video's size, rate, colour and orientation."""
    with opened(path) as stream:
        times = _packet_times(stream)
        fps, interval = _declared_rate(stream), _usual_interval(times, stream)
    if len(times) > 1:
        steps = np.diff(times)
        measured = float(1 / steps[steps <= PAUSE * interval].mean())
        # Timestamps are rounded, so the declared rate is the exact one where they agree.
        fps = fps if abs(measured / fps - 1) < 0.02 else round(measured, 3)
    with opened(path) as stream:
        frames = cancellable(stream.container.decode(stream))
        first = next(frames)
        # A colour video can open on black, so look until there is colour.
        sample = chain([first], islice(frames, None, None, 5))
        deep = is_deep(first)
        grey = len(first.format.components) < 3 and not first.format.has_palette
        grey = grey or all(is_grey(pixels(frame, (64, 64), 3, deep=deep)) for frame in sample)
        turn, dtype = _orientation(first), "uint16" if deep else "uint8"
        stored = turn.size((first.height, first.width))
        return VideoInfo(_shown_size(first, stream), fps, grey, stored, dtype, turn, interval)


def frame_size(path: Path) -> tuple[int, int]:
    """Height and width as a player shows them, from the first frame alone."""
    with opened(path) as stream:
        return _shown_size(next(stream.container.decode(stream)), stream)


def _shown_size(frame: Any, stream: Any) -> tuple[int, int]:
    width = round(frame.width * (stream.sample_aspect_ratio or 1))
    return _orientation(frame).size((frame.height, width))


def is_grey(pixels: np.ndarray) -> bool:
    """Whether the channels of `[height, width, channels]` are equal, within a codec's rounding."""
    return bool(np.ptp(pixels, axis=-1).max() <= 6)


def pixels(frame: Any, size: tuple[int, int], channels: int, *, deep: bool = False) -> np.ndarray:
    """A decoded frame as upright `[height, width, channels]`: uint8, or with `deep` uint16."""
    turn = _orientation(frame)
    height, width = turn.size(size)
    grey_format, colour_format = ("gray16le", "rgb48le") if deep else ("gray", "rgb24")
    values = frame.to_ndarray(
        width=width,
        height=height,
        format=grey_format if channels == 1 else colour_format,
        interpolation="AREA",
        dst_color_range="JPEG",
    )
    return turn.upright(values.reshape(height, width, channels))


def planes(frame: Any) -> Iterator[np.ndarray]:
    """The bytes of a decoded frame, as `[height, width, bytes]` for each plane, without padding."""
    layout = frame.format
    for index, plane in enumerate(frame.planes):
        bits = [part.bits for part in layout.components if part.plane == index]
        if not bits:  # a palette
            continue
        depth = sum(math.ceil(count / 8) for count in bits)
        depth = depth if layout.is_planar else max(1, layout.padded_bits_per_pixel // 8)
        width = min(plane.width, abs(plane.line_size) // depth)
        rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)
        yield rows[:, : width * depth].reshape(plane.height, width, depth)


class Shown(NamedTuple):
    """A frame, and when it is on screen."""

    frame: Any
    start: float
    end: float


def _time(frame: Any, stream: Any) -> float | None:
    """When a frame is due. AVI has no such stamps, and FFmpeg's are then in decoding order."""
    if stream.container.format.name == "avi" and stream.codec_context.has_b_frames:
        return None if frame.dts is None else float(frame.dts * stream.time_base)
    return None if frame.time is None else float(frame.time)


def shown(stream: Any, name: object, pause: float | None = None) -> Iterator[Shown]:
    """The frames from here on. One that is held for over `pause` seconds ends when it is due to."""
    usual = 1 / _declared_rate(stream)

    def ended(frame: Any, start: float, end: float) -> Shown:
        if pause and end - start > pause:
            return Shown(frame, start, start + min(last_duration, pause))
        if end - start > LONGEST_HOLD and not pause:
            raise UserError(
                f"{name} has no frame for {end - start:.0f} s. Cut it at {start:.0f} s."
            )
        return Shown(frame, start, end)

    previous, previous_start, last_duration = None, -math.inf, usual
    for frame in cancellable(stream.container.decode(stream)):
        # Runs of format 1 have no `pause`, and their splits were counted by `frame.time`.
        time = _time(frame, stream) if pause else frame.time
        if time is None or time <= previous_start:
            time = 0.0 if previous is None else previous_start + usual
        if previous is not None:
            timed = ended(previous, previous_start, time)
            yield timed
            last_duration = timed.end - timed.start
        previous, previous_start = frame, time
    if previous is not None:
        duration = float(previous.duration * previous.time_base) if previous.duration else usual
        yield ended(previous, previous_start, previous_start + duration)


def on_clock(
    frames: Iterable[Shown], fps: float, origin: float | None = None
) -> Iterator[tuple[Shown, range]]:
    """Each frame with the ticks of an even clock at which it is on screen. Gaps have no frame."""
    tick, end = 0, None
    for timed in frames:
        origin = timed.start if origin is None else origin
        slack = min(1 / fps, timed.end - timed.start) / 4  # timestamps are rounded
        if timed.start != end:  # the first frame, or one after a gap, which skips at least one tick
            first = math.ceil((timed.start - slack - origin) * fps)
            tick = first if end is None else max(first, tick + 1)
        stop = max(tick, math.ceil((timed.end - slack - origin) * fps))
        yield timed, range(tick, stop)
        tick, end = stop, timed.end


def pause_after(interval: float, fps: float) -> float:
    """The seconds without a frame that are a gap. One that falls between two ticks is none."""
    return max(PAUSE * interval, interval + 1.5 / fps)


def decode(
    source: Any, size: tuple[int, int], channels: int, fps: float | None, name: object = None
) -> Iterator[np.ndarray]:
    """Upright frames `[height, width, channels]`: those on screen at `fps`, or without it all."""
    with opened(source, name) as stream:
        frames = shown(stream, name or source, None if fps else math.inf)
        for timed, ticks in on_clock(frames, fps or 1):
            for _ in ticks if fps else range(1):
                yield pixels(timed.frame, size, channels, deep=is_deep(timed.frame))


class Ending(NamedTuple):
    """The last frames of a video."""

    frames: list[Any]
    skipped: int
    """Ticks before them."""
    gap: float | None
    """The time at which they start, if there are so few because of a gap before it."""


def ending(path: Path, count: int, fps: float | None, *, gaps: bool = True) -> Ending:
    """Up to `count` frames without a gap, at `fps` or else all. Only the file's end is read."""
    with opened(path) as stream:
        first = next(stream.container.decode(stream))
        origin = _time(first, stream) if gaps else first.time
        rate = _declared_rate(stream)
        seekable = origin is not None and SEEKABLE & set(stream.container.format.name.split(","))
    with opened(path) as stream:
        times = _packet_times(_seek(stream, LATEST)) if seekable else np.zeros(0)
    # Decode from `reach` seconds before the end, and from further back while frames are lacking.
    reach = (count + 2) / (fps or rate) + 2 / rate
    while True:
        start = times[-1] - reach if len(times) and times[-1] - reach > (origin or 0) else None
        found = _ending_from(path, start, origin, count, fps, gaps=gaps)
        if len(found.frames) == count or found.gap is not None or start is None:
            return found
        reach *= 4


def _ending_from(
    path: Path,
    start: float | None,
    origin: float | None,
    count: int,
    fps: float | None,
    *,
    gaps: bool,
) -> Ending:
    with opened(path) as stream:
        rate = _declared_rate(stream)
        earlier = None if start is None else max(origin or 0, start - 256 / rate)
        interval = _usual_interval(_packet_times(_seek(stream, earlier)), stream)
    pause = pause_after(interval, fps or 1 / interval) if gaps else None
    frames: deque[Any] = deque(maxlen=count)
    stop, end, gap = 0, None, None
    with opened(path) as stream:
        for timed, ticks in on_clock(shown(_seek(stream, start), path, pause), fps or rate, origin):
            if end is not None and timed.start != end:
                frames.clear()
                gap = timed.start
            frames.extend([timed.frame] * (len(ticks) if fps else 1))
            stop, end = ticks.stop, timed.end
    return Ending(list(frames), max(0, stop - len(frames)), gap if len(frames) < count else None)


def _seek(stream: Any, time: float | None) -> Any:
    """The stream at its last key frame up to this time. Without one, it stays where it is."""
    if time is not None:
        stream.container.seek(int(time / stream.time_base), stream=stream)
    return stream
