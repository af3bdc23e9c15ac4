"""The times of a sequence's frames: its step, its gaps, its cycles, and the times that follow."""

from functools import cached_property
from typing import Any, Literal

import attrs
import numpy as np

from vpcore import UserError
from vpcore.media.lead_times import duration
from vpcore.recordings import gaps_in, usual_step

Cycle = Literal["day", "year"]

DAY = 86400.0
EPOCH = "seconds since 1970-01-01"
GREGORIAN = "proleptic_gregorian"
DAYS_A_YEAR = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25}


def same_step(first: Any, second: Any) -> Any:
    """Whether two steps agree, allowing for months' lengths and for late scans."""
    return np.abs(first - second) <= 0.15 * np.maximum(first, second)


@attrs.frozen(eq=False)
class Timeline:
    """One time for each frame."""

    values: np.ndarray
    """Seconds since 1970 if there is a calendar; otherwise seconds, or numbers without a unit."""
    calendar: str | None = None
    in_seconds: bool = False

    @classmethod
    def of(cls, times: np.ndarray) -> "Timeline":
        """From NumPy's dates or durations, cftime's dates, or numbers."""
        if times.dtype.kind == "M":
            elapsed = times.astype("datetime64[us]") - np.datetime64(0, "us")
            return cls((elapsed / np.timedelta64(1, "s")).round(3), GREGORIAN, True)
        if times.dtype.kind == "m":
            return cls(times / np.timedelta64(1, "s"), None, True)
        if times.dtype.kind != "O":
            return cls(times.astype(np.float64))
        import cftime

        calendar = times.flat[0].calendar
        seconds = np.asarray(cftime.date2num(times, EPOCH, calendar), np.float64).round(3)
        # Since 1582 the standard calendar is the Gregorian one, and files of both can be joined.
        is_gregorian = calendar == "standard" and times.min().year > 1582
        return cls(seconds, GREGORIAN if is_gregorian else calendar, True)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> "Timeline":
        return attrs.evolve(self, values=self.values[index])

    @cached_property
    def step(self) -> float:
        """The usual time from one frame to the next."""
        return usual_step(self.values)

    def find(self, times: "Timeline") -> np.ndarray:
        """For each of these times its frame here, or -1."""
        own, wanted = self.values, times.values
        if np.array_equal(own[: len(wanted)], wanted[: len(own)]):
            frames = np.arange(len(wanted))
            return np.where(frames < len(own), frames, -1)
        steps = [timeline.step for timeline in (self, times) if len(timeline) > 1]
        slack = 0.01 * min(steps, default=0)
        frames = np.searchsorted(own, wanted - slack).clip(max=len(own) - 1)
        return np.where(np.abs(own[frames] - wanted) <= slack, frames, -1)

    def mean_step(self, period: int | None = None) -> float:
        """The step in a mean year, so that leap days and months' lengths shift no phase.

        With a `period` that is not a year, a step of days is left as it is.
        """
        if not self.calendar or self.step < DAY:
            return self.step
        year = self.length_of("year")
        if monthly := self._months():
            months, _ = monthly
            return usual_step(months) * year / 12
        count = round(year / self.step)
        return year / count if count >= 12 and period in (None, count) else self.step

    @property
    def fps(self) -> float | None:
        """Frames a second, if the times have a unit."""
        if not self.in_seconds or len(self) < 2:
            return None
        return 1 / (self.mean_step() if self._months() else self.step)

    def last_stretch(self, frames: int) -> "Timeline":
        """The times after the last gap, which must not lie among the last `frames`."""
        last = range(int(gaps_in(self.values).max(initial=0)), len(self))
        if last.start and len(last) < frames:
            raise UserError(
                f"there is a gap from {self.label(last.start - 1)} to {self.label(last.start)}. "
                f"A forecast needs {frames} frames without one, and {len(last)} follow it. "
                "Add the missing times, or end the file before the gap."
            )
        return self[last.start :]

    def dates(self) -> np.ndarray:
        """As xarray holds times: NumPy's dates where they can, else cftime's."""
        if self.calendar == GREGORIAN:
            return np.rint(self.values * 1000).astype("int64").astype("datetime64[ms]")
        return self._calendar_dates()

    def _calendar_dates(self) -> np.ndarray:
        import cftime

        return np.asarray(cftime.num2date(self.values, EPOCH, self.calendar or GREGORIAN))

    def label(self, frame: int) -> str:
        """A frame's time, for messages."""
        if self.calendar:
            return str(self[[frame]]._calendar_dates()[0]).removesuffix(":00")
        return f"{self.values[frame]:.10g}{' s' if self.in_seconds else ''}"

    def describe_step(self) -> str:
        """Its step, for messages."""
        return duration(1, self.fps) if self.fps else f"{self.step:g} (no unit)"

    def ahead(self, frames: Any) -> "Timeline":
        """The times this many frames after the last. Months keep their uneven lengths."""
        frames = np.asarray(frames)
        monthly = self._months()
        if monthly is None:
            return attrs.evolve(self, values=self.values[-1] + frames * self.step)
        months, fraction = monthly
        future = months[-1] + frames * int(usual_step(months))
        offset = self.values[-1] - self._time_in_month(months[-1:], fraction)
        return attrs.evolve(self, values=self._time_in_month(future, fraction) + offset)

    def months_later(self, months: np.ndarray) -> np.ndarray:
        """The seconds of the times that are so many months, or parts of one, after the first."""
        date = self._calendar_dates()[0]
        first, whole = date.year * 12 + date.month - 1, np.floor(months).astype(int)
        offset = self.values[0] - self._time_in_month(np.array([first]), 0)
        return self._time_in_month(first + whole, months - whole) + offset

    def _time_in_month(self, months: np.ndarray, fraction: float | np.ndarray) -> np.ndarray:
        """The time at the start (0), middle (0.5) or end (1) of months counted from the year 0."""
        import cftime

        def starts(numbers: np.ndarray) -> np.ndarray:
            dates = [
                cftime.datetime(number // 12, number % 12 + 1, 1, calendar=self.calendar)
                for number in numbers.tolist()
            ]
            return np.asarray(cftime.date2num(dates, EPOCH, self.calendar), np.float64)

        return (1 - fraction) * starts(months) + fraction * starts(months + 1)

    def _months(self) -> tuple[np.ndarray, float] | None:
        """If the step is whole months: each frame's month, and how far into it the times lie."""
        if not self.calendar or not self.step >= 28 * DAY:
            return None
        months = np.array([date.year * 12 + date.month - 1 for date in self._calendar_dates()])
        # Of a month's start, middle and end, take the one that the times follow most closely.
        spread, fraction = min(
            (np.ptp(self.values - self._time_in_month(months, fraction)), fraction)
            for fraction in (0, 0.5, 1)
        )
        # An even step, such as 30 days, counts as months only if it matches them exactly.
        evenly_spaced = np.ptp(np.diff(self.values)) == 0
        if spread > (0 if evenly_spaced else 2 * DAY) or not np.diff(months).all():
            return None
        return months, fraction

    def length_of(self, cycle: Cycle) -> float:
        """A cycle's length in seconds. A year has its mean length in this calendar."""
        return DAY if cycle == "day" else DAY * DAYS_A_YEAR.get(self.calendar or "", 365.2425)

    def fractions(self, cycle: Cycle) -> np.ndarray:
        """How far into the day or the year each frame lies, from 0 to 1."""
        return self.values / self.length_of(cycle) % 1

    def features(self, cycles: tuple[Cycle, ...]) -> np.ndarray:
        """`[time, 2 * cycles]`: the sine and cosine of each cycle's angle."""
        angles = [2 * np.pi * self.fractions(cycle) for cycle in cycles]
        waves = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
        return np.stack(waves, axis=1).astype(np.float32)
