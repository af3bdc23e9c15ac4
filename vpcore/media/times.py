"""The times of frames: their step, their gaps, and how file names give them."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import accumulate, pairwise, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vpcore.errors import UserError

STEP_TOLERANCE = 0.3
"""The share of a step by which a frame can be early or late, as months and camera clocks are."""

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name: f"{number:02}"
    for number, month in enumerate(_MONTHS.split(), 1)
    for name in (month, month[:3])
}
_MONTH = re.compile(rf"(?<![a-z])({'|'.join(_MONTH_NUMBERS)})(?![a-z])")
_NUMBER = re.compile(r"(?:(?<![0-9a-z])-)?[0-9]+(?:[.,][0-9]+)?(?:e[-+][0-9]+)?")
_DATES = ("Ymd", "dmY", "mdY", "Yj", "Ym", "mY", "ymd", "dmy", "mdy", "yj", "")
_CLOCKS = ("HMSf", "HMS", "HM", "H", "")
"""Letters of `strptime`."""
_DIGITS = {"Y": 4, "j": 3, "f": 3}
"""The widths of the fields that do not have two digits."""
YEAR = 365.25 * 86400


def usual_step(stamps: np.ndarray, quantile: float = 0.5) -> float:
    """The usual time from one frame to the next; 1 if there is no second frame.

    A lower `quantile` finds it even where most frames are missing.
    """
    steps = np.diff(np.asarray(stamps, float))
    steps = steps[steps > 0]
    if not len(steps):
        return 1.0
    near = np.abs(steps / np.quantile(steps, quantile, method="lower") - 1) <= STEP_TOLERANCE
    return float(np.quantile(steps[near], 0.5, method="lower"))


def gaps_in(stamps: np.ndarray, step: float | None = None) -> np.ndarray:
    """The indices of the frames that do not come one step after the frame before them."""
    step = step or usual_step(stamps)
    on_time = np.abs(np.diff(np.asarray(stamps, float)) - step) <= STEP_TOLERANCE * step
    return np.flatnonzero(~on_time) + 1


class NameTimes(NamedTuple):
    """One way to read some files' names as times."""

    order: list[int]
    """The files' indices, from the earliest on."""
    stamps: np.ndarray
    """In that order."""
    step: float
    gaps: int
    dated: bool
    """Whether the stamps are seconds since 1970."""

    @classmethod
    def of(cls, values: Sequence[float], *, dated: bool = False) -> "NameTimes | None":
        """Nothing, if two files would have the same time."""
        if len(set(values)) < len(values):
            return None
        order = sorted(range(len(values)), key=values.__getitem__)
        origin = 0 if dated else values[order[0]]  # floats cannot hold nanoseconds since 1970
        stamps = np.array([values[index] - origin for index in order], float)
        step = usual_step(stamps, 0.2)
        return cls(order, stamps, step, len(gaps_in(stamps, step)), dated)


def _plain(path: Path) -> str:
    """A name in lower case, with months as numbers."""
    name = path.stem.casefold()
    if not re.search(r"[0-9]", name):
        return name
    return _MONTH.sub(lambda month: f" {_MONTH_NUMBERS[month[0]]} ", name)


def series_of(path: Path) -> str | None:
    """What the names of one series have in common; nothing for a name without a number."""
    pattern, count = _NUMBER.subn("#", _plain(path))
    return pattern if count else None


def name_times(paths: Sequence[Path], time_format: str | None = None) -> NameTimes:
    """The times of one series of files, from the numbers, decimals or dates in their names."""
    if time_format:
        reading = NameTimes.of([_parsed(path, time_format) for path in paths], dated=True)
    else:
        reading = _best_reading(paths)
    if reading is None:
        raise UserError(
            f"{paths[0].parent} has images whose names give the same time, such as "
            f"{' and '.join(_names_with_same_time(paths))}. Keep one of each."
        )
    return reading


def _names_with_same_time(paths: Sequence[Path]) -> list[str]:
    seen: dict[tuple[int, ...], Path] = {}
    for path in paths:
        twin = seen.setdefault(numbers_in(path), path)
        if twin != path:
            return [twin.name, path.name]
    return [path.name for path in paths[:2]]


def numbers_in(path: Path) -> tuple[int, ...]:
    """The whole numbers in a file's name."""
    return tuple(map(int, re.findall(r"[0-9]+", _plain(path))))


def _parsed(path: Path, time_format: str) -> float:
    try:
        moment = datetime.strptime(path.stem, time_format)
    except (ValueError, re.error) as error:
        raise UserError(f"{path} does not fit data.time_format: {error}. Mend either.") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _best_reading(paths: Sequence[Path]) -> NameTimes | None:
    """The reading with the fewest gaps, unless another order of day and month is as likely."""
    names = [_plain(path) for path in paths]
    if len(names) < 2:
        return NameTimes.of([0] * len(names))
    counted = min(filter(None, _as_numbers(names)), key=lambda r: r.gaps, default=None)
    readings = list(_as_dates(names))
    full_years = [(reading, margin) for reading, letters, margin in readings if "Y" in letters]
    candidates = full_years or [(reading, margin) for reading, _, margin in readings]
    dates = [
        reading
        for reading, margin in candidates
        if not counted or reading.gaps <= counted.gaps - margin
    ]
    if not dates:
        return counted
    best = min(dates, key=lambda reading: reading.gaps)
    for rival in dates:
        if rival.order != best.order and (best.gaps or not rival.gaps):
            first, second = next(
                p for p in zip(best.order, rival.order, strict=True) if p[0] != p[1]
            )
            raise UserError(
                f"the order of the images in {paths[0].parent} is ambiguous: {paths[first].name} "
                f"could come before or after {paths[second].name}. Say how a whole name is read, "
                'as in --set "data.time_format=frame_%d-%m-%Y".'
            )
    steps = {reading.step for reading in dates if reading.gaps == best.gaps}
    return best._replace(dated=best.dated and len(steps) == 1)


def _columns(rows: Sequence[Sequence[str]]) -> tuple[list[tuple[str, ...]], list[int]]:
    """The columns of equally long rows, and the indices of those that vary."""
    columns = list(zip(*rows, strict=True)) if len(set(map(len, rows))) == 1 else []
    return columns, [index for index, column in enumerate(columns) if len(set(column)) > 1]


def _as_numbers(names: Sequence[str]) -> Iterator[NameTimes | None]:
    """One number as the time; or several, of which the last counts within the others."""
    columns, varying = _columns([_NUMBER.findall(name) for name in names])
    for index in varying:
        texts = [text.replace(",", ".") for text in columns[index]]
        if all(text.startswith("-") for text in texts):  # a dash, as in "take_-_-1"
            texts = [text[1:] for text in texts]
        yield NameTimes.of([int(text) if text.isdigit() else float(text) for text in texts])
    columns, varying = _columns([re.findall(r"[0-9]+", name) for name in names])
    if len(varying) > 1:
        widths = [max(map(len, columns[index])) for index in varying]
        rows = list(zip(*(columns[index] for index in varying), strict=True))
        if min(map(len, columns[varying[-1]])) == widths[-1]:  # seconds, then their fraction
            yield NameTimes.of([int("".join(map(str.zfill, row, widths))) for row in rows])
        else:
            spaced = [width + 1 for width in widths]
            yield NameTimes.of([int("".join(map(str.zfill, row, spaced))) for row in rows])


def _as_dates(names: Sequence[str]) -> Iterator[tuple[NameTimes, str, int]]:
    """Each reading as a date or a time of day, with its format.

    The third value is its margin: how many fewer gaps it must have than the reading as a plain
    number, to be preferred.
    """
    columns, varying = _columns([re.findall(r"[0-9]+", name) for name in names])
    if not varying:
        return
    last = sorted(columns[varying[-1]], key=int)
    ends_in_counter = (
        len(varying) == 1 and 2 < len(last[0]) < 7 and int(last[1]) == int(last[0]) + 1
    )
    # Try every run of the names' numbers that includes all that vary, in every format.
    for start, stop in product(range(varying[0] + 1), range(varying[-1] + 1, len(columns) + 1)):
        fields = [[text.zfill(2) for text in column] for column in columns[start:stop]]
        if any(len(set(map(len, column))) > 1 for column in fields):
            continue
        ends = set(accumulate(len(column[0]) for column in fields))
        digits = ["".join(row) for row in zip(*fields, strict=True)]
        for date, clock in product(_DATES, _CLOCKS):
            letters = date + clock
            widths = [_DIGITS.get(letter, 2) for letter in letters]
            if clock == "HMSf" and max(ends) - sum(widths) == 3:
                widths[-1] = 6  # microseconds, not milliseconds
            edges = list(accumulate(widths, initial=0))
            # The format must use all digits, and no field of it can span two numbers of the name.
            if edges[-1] != max(ends) or not ends <= set(edges) or len(letters) < 2:
                continue
            if clock and date in ("Ym", "mY"):
                continue
            seconds = _seconds(digits, letters, edges)
            dated = "Y" in date or (bool(date) and edges[-1] > 8)
            if seconds and (reading := NameTimes.of(seconds, dated=dated)):
                # 59 then 100 can be the turn of an hour, or forty missing frames.
                margin = 0 if dated or len(ends) > 2 else 2
                yield reading, letters, max(margin, 1) if ends_in_counter else margin


def _seconds(digits: Sequence[str], letters: str, edges: Sequence[int]) -> list[float] | None:
    """Since 1970, if every name is a likely time in this format."""
    pattern, seconds = " ".join(f"%{letter}" for letter in letters), []
    for text in digits:
        spaced = " ".join(text[start:stop] for start, stop in pairwise(edges))
        try:
            moment = datetime.strptime(spaced, pattern).replace(tzinfo=UTC)
        except ValueError:
            return None
        if not 1800 <= moment.year <= 2200:
            return None
        seconds.append(moment.timestamp())
    # Days that are taken for years of two digits spread over decades.
    return None if "y" in letters and max(seconds) - min(seconds) > 15 * YEAR else seconds
