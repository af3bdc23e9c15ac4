"""Decoding footage once, into the cache, with the identity and the time of each frame."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vpcore.atomic import replacing
from vpcore.media import images, video
from vpcore.media.footage import Footage
from vpcore.media.orientation import Orientation
from vpcore.recordings import Recording, cache
from vpcore.recordings.identity import checksum, frame_hash, hash_block

WHITE = 2**16 - 1


class Decoded(NamedTuple):
    """A clip at the data set's size and rate."""

    footage: Footage
    info: video.VideoInfo
    frames: cache.Mapped
    """`[1, time, channels, height, width]`."""
    hashes: np.ndarray
    """Of each stored frame."""
    spans: np.ndarray
    """`[stored frames, 2]`: the seconds between which each frame of a video is on screen."""
    checksum: str

    def clock(self, fps: float | None) -> tuple[np.ndarray, np.ndarray]:
        """At this rate: each step's tick, and the stored frame that it shows."""
        if not self.footage.is_video or fps is None:
            return np.arange(len(self.hashes)), np.arange(len(self.hashes))
        shown = (video.Shown(None, start, end) for start, end in self.spans.tolist())
        per_frame = [ticks for _, ticks in video.on_clock(shown, fps)]
        stored = np.repeat(np.arange(len(per_frame)), [len(ticks) for ticks in per_frame])
        return np.array([tick for ticks in per_frame for tick in ticks], int), stored

    def recording(self, name: str, fps: float | None, labels: dict[str, object]) -> Recording:
        """With these labels, each `[1, time, ...]`."""
        ticks, stored = self.clock(fps)
        times = self.footage.times
        return Recording.whole(
            name,
            {"video": self.frames, **labels},
            stamps=times.stamps if times else ticks,
            step=times.step if times else 1,
            dated=bool(times and times.dated),
            hashes=self.hashes[None],
            stored_frames=stored,
            checksum=self.checksum,
        )


def probe(footage: Footage) -> video.VideoInfo:
    """`footage.probe()`, from the cache."""
    size, fps, grey, pixels, dtype, turn, interval = cache.remembered(
        cache.entry(footage.sources, "info"), footage.probe
    )
    return video.VideoInfo(
        tuple(size), fps, grey, tuple(pixels), dtype, Orientation(*turn), interval
    )


def decode(
    footage: Footage,
    info: video.VideoInfo,
    shape: tuple[int, ...],
    fps: float | None,
    *,
    gaps: bool,
    deep: bool,
) -> Decoded:
    """Decode a clip to frames of `shape` at `fps`, unless the cache has them.

    Without `gaps`, a video's pauses are filled. Without `deep`, a video has 8 bits.
    """
    channels, size = shape[0], (shape[1], shape[2])
    deep = deep and info.dtype != "uint8"
    rate = fps or info.fps
    hashes: list[int] = []
    spans: list[tuple[float, float]] = []
    how = (rate, gaps, deep) if footage.is_video else ()
    entry = cache.entry(footage.sources, "frames", shape, *how)
    # The index holds the hashes and spans, which only decoding gives. Without it, decode again.
    index = entry.with_suffix(".npz")
    if not index.exists():
        entry.unlink(missing_ok=True)

    def video_steps() -> Iterator[np.ndarray]:
        pause = video.pause_after(info.interval, rate) if gaps else None
        with video.opened(footage.path) as stream:
            for shown, ticks in video.on_clock(video.shown(stream, footage.path, pause), rate):
                hashes.append(_hash_planes(list(video.planes(shown.frame))))
                spans.append((shown.start, shown.end))
                if ticks:
                    yield from [video.pixels(shown.frame, size, channels, deep=deep)] * len(ticks)

    def image_steps() -> Iterator[np.ndarray]:
        for pixels in footage.alike(footage.pictures()):
            hashes.append(hash_block(pixels.transpose(2, 0, 1)[None])[0])
            yield images.fit(pixels, size, channels)

    def steps() -> Iterator[np.ndarray]:
        for step in video_steps() if footage.is_video else image_steps():
            yield step.transpose(2, 0, 1)
        with replacing(index) as draft:
            np.savez(draft, hashes=hashes, spans=spans, checksum=checksum(footage.sources))

    dtype = info.dtype if deep or not footage.is_video else "uint8"
    frames = cache.stored(entry, steps, dtype, shape)
    with np.load(index) as found:
        return Decoded(
            footage, info, frames, found["hashes"], found["spans"], str(found["checksum"])
        )


def _hash_planes(planes: Sequence[np.ndarray]) -> int:
    # Every 16th pixel is tested first: that is enough to show that most frames are not blank.
    blank = all((p[::step, ::step] == p[0, 0]).all() for step in (16, 1) for p in planes)
    return frame_hash(b"".join(plane.tobytes() for plane in planes), blank=blank)


def extremes(recordings: Sequence[Recording]) -> tuple[float, float]:
    """The lowest and the highest value. Pixels stuck at 16 bits' white, far above, do not count."""
    low, high, below_white = math.inf, -math.inf, -math.inf
    for recording in recordings:
        frames, times = recording.streams["video"], recording.times

        def scan(frames: cache.Mapped = frames, times: range = times) -> list[list[float]]:
            """Minima and maxima over time of each frame's (min, max, max below white)."""
            steps = (frames[0, time] for time in times)
            found = [(x.min(), x.max(), x.max(where=x != WHITE, initial=x.min())) for x in steps]
            return [np.min(found, 0).tolist(), np.max(found, 0).tolist()]

        if times:
            minima, maxima = cache.remembered(cache.entry([frames.path], "extremes", times), scan)
            low = min(low, minima[0])
            high = max(high, maxima[1])
            below_white = max(below_white, maxima[2])
    if high == WHITE and low < below_white < WHITE / 2:
        high = below_white
    return (float(low), float(high)) if low < high else (0.0, float(WHITE))
