"""Steps ahead, in the unit of time that suits the data's rate."""

DAY = 86_400
MONTH = 365.25 * DAY / 12
_UNITS = {"days": DAY, "h": 3600, "min": 60, "s": 0.01, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
"""Each unit, with the shortest step in seconds that it is used for."""


def step_length(fps: float | None, stride: int = 1) -> tuple[float, str]:
    """A step of `stride` frames at `fps` frames a second, such as `(5, "min")`."""
    if not fps:
        return stride, "frames"
    seconds = stride / fps
    # Months and years differ in length, also between calendars: 30 to 31 days, 360 to 366.
    for unit, length in (("years", 12 * MONTH), ("months", MONTH)):
        count = round(seconds / length)
        if count and abs(seconds / (count * length) - 1) < 0.02:
            return count, unit
    unit = next((unit for unit, shortest in _UNITS.items() if seconds >= 0.999 * shortest), "ns")
    return (seconds if unit == "s" else seconds / _UNITS[unit]), unit


def duration(steps: float, fps: float | None, stride: int = 1) -> str:
    """The length of some steps, such as `"15 min"`, `"1 month"` or `"3 frames"`."""
    length, unit = step_length(fps, stride)
    amount = abs(steps) * length
    number = f"{amount:.3g}" if amount < 10 else f"{amount:.1f}".removesuffix(".0")
    is_word = len(unit) > 3
    return f"{number} {unit.removesuffix('s') if is_word and number == '1' else unit}"


def lead_time(steps: int, fps: float | None, stride: int = 1) -> str:
    """The time from the last context frame, which is `"now"`: `"+15 min"` or `"-2 days"`."""
    if steps == 0:
        return "now"
    return f"{'+' if steps > 0 else '-'}{duration(steps, fps, stride)}"
