"""Readings of a local clock, as moments.

A reading that a change of the clock repeats is the earlier moment. One that it skips is read by
the clock before the change. So a time never depends on the events around it.
"""

import functools
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from streamfit.events import Ints

UTC = "UTC"
YEAR_1, YEAR_10_000 = -62_135_596_800_000, 253_402_300_800_000

_EPOCH = datetime(1970, 1, 1)
_MILLISECOND = timedelta(milliseconds=1)
_DAY = 86_400_000


def from_local(readings: Ints, zone: str) -> Ints:
    """Both are in milliseconds since 1970. What is no time of the years 1 to 9999 is left alone."""
    if zone == UTC:
        return readings
    rows = ((readings >= YEAR_1) & (readings < YEAR_10_000)).nonzero()[0]
    days, places = np.unique(readings[rows] // _DAY * _DAY, return_inverse=True)
    ends = [(_offset(zone, day), _offset(zone, day + _DAY - 1)) for day in days.tolist()]
    offsets, last = np.array(ends, np.int64).reshape(-1, 2)[places].T
    changing = (offsets != last).nonzero()[0]
    offsets[changing] = [_offset(zone, reading) for reading in readings[rows[changing]].tolist()]
    moments = readings.copy()
    moments[rows] -= offsets
    return moments


def one_from_local(reading: int, zone: str) -> int:
    is_local = zone != UTC and YEAR_1 <= reading < YEAR_10_000
    return reading - _offset(zone, reading) if is_local else reading


@functools.lru_cache(maxsize=4096)
def _offset(zone: str, reading: int) -> int:
    offset = ZoneInfo(zone).utcoffset(_EPOCH + reading * _MILLISECOND)
    return (offset or timedelta()) // _MILLISECOND
