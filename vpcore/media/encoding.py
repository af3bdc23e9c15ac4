"""Writing videos that play everywhere, at their true rate and in their true colours."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

BT709, LIMITED_RANGE = 1, 1
"""FFmpeg's codes. Players guess the colours of a video without them by its size."""
MIN_GIF_DELAY, MAX_GIF_DELAY = 2, 2**16 - 1
"""Hundredths of a second. Browsers play a shorter delay as ten."""


def write_mp4(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    """Write uint8 RGB frames as H.264 in 4:2:0. That needs even sides, so an odd one grows by 1."""
    import av

    rest = iter(frames)
    first = next(rest)
    height, width = (side + side % 2 for side in first.shape[:2])
    padding = (0, height - first.shape[0]), (0, width - first.shape[1]), (0, 0)
    # 1001 is the denominator of NTSC's rates, such as 30000/1001.
    if fps >= 1:
        rate = Fraction(fps).limit_denominator(1001)
    else:
        rate = 1 / Fraction(1 / fps).limit_denominator(1001)
    with av.open(path, "w", format="mp4") as container:
        stream = container.add_stream(
            "libx264", rate, {"crf": "14"}, width=width, height=height, pix_fmt="yuv420p"
        )
        codec = stream.codec_context
        codec.colorspace = codec.color_primaries = codec.color_trc = BT709
        codec.color_range = LIMITED_RANGE
        for pixels in chain([first], rest):
            even = np.ascontiguousarray(np.pad(pixels, padding, mode="edge"))
            frame = av.VideoFrame.from_ndarray(even, format="rgb24").reformat(
                format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def write_gif(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    """Write uint8 RGB frames as a looping GIF. Above 50 a second, some must be left out."""
    images: list[Image.Image] = []
    delays = []
    elapsed = 0  # delays are whole hundredths, so each makes up for the rounding before it
    for count, pixels in enumerate(frames, 1):
        delay = round(100 * count / fps) - elapsed
        if delay >= MIN_GIF_DELAY or not images:
            images.append(Image.fromarray(pixels))
            delays.append(max(delay, MIN_GIF_DELAY))
            elapsed += delays[-1]
    delays[-1] += max(0, round(100 * count / fps) - elapsed)
    durations = [10 * min(delay, MAX_GIF_DELAY) for delay in delays]
    images[0].save(path, "GIF", save_all=True, append_images=images[1:], duration=durations, loop=0)
