"""A prediction's `time` and `unusual`, as files, topics, answers and the library give them."""

from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np

from streamfit.events import Bools, Events, Ints

Names = tuple[str, ...]

EARLIEST_TIME = -(2**53)
"""Anything before this is a mark for "no time"."""


def known_times(events: Events) -> list[int | None]:
    """Each event's time in milliseconds since 1970, if it has one."""
    if events.time is None:
        return [None] * len(events)
    times: list[int | None] = events.time.tolist()
    for row in np.flatnonzero(events.time < EARLIEST_TIME).tolist():
        times[row] = None
    return times


def coded_names(unusual: Bools, fields: Sequence[str]) -> tuple[Ints, list[Names]]:
    """Row i names `names[codes[i]]`. Code 0 is for the rows that name nothing, which most are.

    `fields` are the target, and then the features.
    """
    codes = np.zeros(len(unusual), np.int64)
    if not unusual.any():
        return codes, [()]
    rows = np.flatnonzero(unusual) // len(fields)
    bits = np.packbits(unusual[rows], axis=1)
    patterns = np.ascontiguousarray(bits).view(f"V{bits.shape[1]}").ravel()
    _, firsts, inverse = np.unique(patterns, return_index=True, return_inverse=True)
    codes[rows] = 1 + inverse
    return codes, [(), *(tuple(compress(fields, row)) for row in unusual[rows[firsts]].tolist())]


def row_names(unusual: Bools, fields: Sequence[str]) -> list[Names]:
    """The fields that were far out, for each row."""
    codes, names = coded_names(unusual, fields)
    return [names[code] for code in codes.tolist()] if len(names) > 1 else names * len(codes)


def largest_first(contributions: Iterable[dict[str, float] | None]) -> list[dict[str, float]]:
    """Each row's contributions in order of size. A row that has no model has none."""
    rows = ((row or {}).items() for row in contributions)
    return [dict(sorted(row, key=lambda item: -abs(item[1]))) for row in rows]
