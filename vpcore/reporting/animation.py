"""A GIF of the context, then the truth beside the forecast, with a column for each head."""

from itertools import accumulate
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from vpcore.atomic import replacing
from vpcore.reporting.examples import Example, Strip

MARGIN, GAP, CAPTION = 64, 6, 20
PAPER, INK = (255, 255, 255), (30, 30, 30)
CONTEXT, FUTURE = (40, 150, 90), (225, 90, 40)


def write_animation(examples: list[Example], path: Path) -> None:
    """Play the examples one after another. Each head moves on by one of its own ticks a frame."""
    frames, durations = [], []
    for example in examples:
        context, horizon = len(example.strips[0].context), len(example.strips[0].times)
        frames += [_frame(example.strips, step) for step in range(-context, horizon)]
        durations += [100] * context + [max(100, 2000 // horizon)] * horizon
    with replacing(path) as draft:
        frames[0].save(draft, "GIF", append_images=frames[1:], duration=durations, loop=0)


def _frame(strips: list[Strip], step: int) -> Image.Image:
    """Negative steps count back from the end of the context."""
    lefts = list(accumulate((strip.context[0].width + GAP for strip in strips), initial=MARGIN))
    height = max(strip.context[0].height for strip in strips) + GAP
    canvas = Image.new("RGB", (lefts[-1], CAPTION + 2 * height), PAPER)
    pen, font = ImageDraw.Draw(canvas), ImageFont.load_default(13)
    for row, label in enumerate(("context", "context") if step < 0 else ("truth", "forecast")):
        top = CAPTION + row * height
        pen.text((6, top + height // 2), label, INK, font, anchor="lm")
        for left, strip in zip(lefts, strips, strict=False):
            image = (strip.context if step < 0 else list(strip.columns.values())[row])[step]
            box = (left - 2, top - 2, left + image.width + 1, top + image.height + 1)
            pen.rectangle(box, CONTEXT if step < 0 else FUTURE)
            canvas.paste(image, (left, top))
    for left, strip in zip(lefts, strips, strict=False):
        pen.text(
            (left, 2),
            f"{strip.head}  t{step + 1 if step < 0 else strip.times[step]:+}".removesuffix("+0"),
            INK,
            font,
        )
    return canvas
