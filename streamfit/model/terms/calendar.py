"""What terms read from an event's time: its place in each season, and the kind of day."""

import functools
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from streamfit.config.terms import DAY, WEEK, YEAR, TermOptions
from streamfit.events import NO_TIME, Floats, Ints

HOUR, MINUTE = 3_600_000, 60_000
WEEKDAY, DAY_OFF, HOLIDAY = "(weekday)", "(day off)", "(holiday)"
_QUARTER = 15 * MINUTE
"""Clocks change only on these."""
_THURSDAY = 3
"""The weekday of 1 January 1970."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAYS = -719_000, 2_932_000
"""About the range of Python's dates."""
_WEEKDAYS = "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"


class CalendarInput(NamedTuple):
    name: str
    period: int = 0
    """That of a season, in milliseconds. Its value is then the time since the period began."""

    @property
    def knots(self) -> int:
        """One for each value or, in a season, for each hour, day or minute that it has."""
        if not self.period:
            return 7 if self.name == WEEKDAY else 2
        counts = (self.period // unit for unit in (HOUR, DAY, MINUTE) if not self.period % unit)
        return next((count for count in counts if 4 <= count < 365), 24)

    def spelled(self, value: float) -> str:
        """A value as people say it.

        >>> CalendarInput("season(week)", WEEK).spelled(DAY + 8 * HOUR)
        'Tue 08:00'
        """
        if not self.period:
            return _WEEKDAYS[int(value)] if self.name == WEEKDAY else ("no", "yes")[int(value)]
        moment = _EPOCH + timedelta(milliseconds=value)
        if self.period == YEAR:
            return f"{moment:%m-%d}"
        if self.period in (DAY, WEEK):
            return f"{_WEEKDAYS[moment.day - 1]} " * (self.period == WEEK) + f"{moment:%H:%M}"
        return f"+{moment - _EPOCH}"


class Calendar:
    def __init__(self, options: TermOptions, inputs: Sequence[CalendarInput]) -> None:
        self.inputs, self._holidays = inputs, options.public_holidays()
        self._zone = None if options.timezone == "UTC" else ZoneInfo(options.timezone)
        self._offset = functools.lru_cache(maxsize=1 << 12)(self._offset_in)

    def read(self, times: Ints) -> Floats:
        """A row for each input, and a column for each time. Where there is none, it has NaN."""
        local = times.clip(_DAYS[0] * DAY, _DAYS[1] * DAY)
        if self._zone:
            local = local + _mapped(self._offset, local // _QUARTER)
        days = local // DAY
        weekdays = (days + _THURSDAY) % 7
        holidays = _mapped(self._is_holiday, days) if self._holidays is not None else days * 0
        weekend = (5, 6) if self._holidays is None else self._holidays.weekend
        is_weekend = np.array([day in weekend for day in range(7)])
        kinds = {WEEKDAY: weekdays, DAY_OFF: holidays | is_weekend[weekdays], HOLIDAY: holidays}
        rows = [_phase(local, period) if period else kinds[name] for name, period in self.inputs]
        return np.where(times == NO_TIME, np.nan, rows)

    def _offset_in(self, quarter: int) -> int:
        moment = (_EPOCH + timedelta(milliseconds=quarter * _QUARTER)).astimezone(self._zone)
        return (moment.utcoffset() or timedelta()) // timedelta(milliseconds=1)

    def _is_holiday(self, day: int) -> int:
        return date(1970, 1, 1) + timedelta(day) in self._holidays  # type: ignore[operator]


def _mapped(function: Callable[[int], int], values: Ints) -> Ints:
    distinct, places = np.unique(values, return_inverse=True)
    return np.array(list(map(function, distinct.tolist())), np.int64)[places]


def _phase(local: Ints, period: int) -> Ints:
    """Weeks begin on Monday. In a leap year the last day shares its place with the next."""
    if period == YEAR:
        local = local - local.view("M8[ms]").astype("M8[Y]").astype("M8[ms]").view(np.int64)
    return (local + _THURSDAY * DAY * (period % WEEK == 0)) % period
