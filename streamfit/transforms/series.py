"""One field's past for one key: values in order of time, and of arrival where times are equal.

Each value has the count and the sum of all up to it, so a mean takes two look-ups. When a series
is thinned, the values that stay keep those figures, and a mean still takes in every value.
"""

import ctypes

import numpy as np

from streamfit.native.jit import CHECK_BOUNDS, inlined_step, step
from streamfit.native.structs import Struct, struct, viewer


@struct
class Sample(Struct):
    time: int
    value: float
    count: int
    total: float
    remainder: float
    """What rounding has left out of `total`, so that a huge value spoils no later mean."""


@struct
class Series(Struct):
    """Its samples are those from `first` up to `end`. Only a queue has a `first` above 0."""

    address: int
    first: int
    end: int
    room: int


SAMPLE = np.dtype(Sample)
SERIES_BYTES, _SAMPLE_BYTES = ctypes.sizeof(Series), ctypes.sizeof(Sample)
as_series, _as_sample = viewer(Series), viewer(Sample)


@inlined_step
def at(series: Series, place: int) -> Sample:
    if CHECK_BOUNDS and not 0 <= place < series.room:
        raise IndexError("a place is outside its series")
    return _as_sample(series.address + place * _SAMPLE_BYTES)


@step
def find(series: Series, time: int) -> int:
    """The place of the last sample at or before a time, or -1. There must be some."""
    if at(series, 0).time > time:
        return -1
    low, high = 0, series.end
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if at(series, middle).time <= time else (low, middle)
    return low


@inlined_step
def find_near(series: Series, time: int, hint: int) -> int:
    """`find`, which is quick if the answer is `hint` or the place after it."""
    last = series.end - 1
    if hint < last and at(series, hint + 1).time <= time:
        hint += 1
    elif not 0 <= hint <= last or at(series, hint).time > time:
        return find(series, time)
    return hint if hint == last or at(series, hint + 1).time > time else find(series, time)


@inlined_step
def count_back(series: Series, place: int, count: int) -> int:
    """The place of the last sample that came at least `count` values before this one, or -1."""
    wanted, low = at(series, place).count - count, max(place - count, -1)
    if low >= 0 and at(series, low).count == wanted:
        return low
    high = place + 1
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if at(series, middle).count <= wanted else (low, middle)
    return low


@inlined_step
def mean(series: Series, before: int, last: int) -> float:
    """Of the values after the place `before`, up to `last`."""
    end = at(series, last)
    if before < 0:
        return (end.total + end.remainder) / end.count
    start = at(series, before)
    total = (end.total - start.total) + (end.remainder - start.remainder)
    return total / (end.count - start.count)


@inlined_step
def insert(series: Series, time: int, value: float) -> None:
    """There must be room."""
    place = series.end
    series.end += 1
    while place > series.first and at(series, place - 1).time > time:
        copy(at(series, place - 1), at(series, place))
        _add(at(series, place), 1, value)
        place -= 1
    new = at(series, place)
    if place > series.first:
        copy(at(series, place - 1), new)
    else:
        new.count, new.total, new.remainder = 0, 0.0, 0.0
    new.time, new.value = time, value
    _add(new, 1, value)


@step
def drop_before(series: Series, place: int) -> None:
    """Move the samples from a place on to the start, and take the others out of their sums."""
    if place > 0:
        gone = at(series, place - 1)
        count, total, remainder = gone.count, gone.total, gone.remainder
        for i in range(series.end - place):
            sample = at(series, i)
            copy(at(series, place + i), sample)
            sample.remainder -= remainder
            _add(sample, -count, -total)
        series.first, series.end = 0, series.end - place


@step
def redate(series: Series, most: int, since: int, time: int) -> None:
    """Give an earlier time to the last few samples, if they are from the time `since` on."""
    for _ in range(min(most, series.end - series.first)):
        if at(series, series.end - 1).time >= since:
            series.end -= 1
            insert(series, time, at(series, series.end).value)


@inlined_step
def copy(source: Sample, to: Sample) -> None:
    to.time, to.value, to.count = source.time, source.value, source.count
    to.total, to.remainder = source.total, source.remainder


@inlined_step
def _add(sample: Sample, count: int, value: float) -> None:
    """Knuth's two-sum."""
    total = sample.total + value
    taken = total - sample.total
    sample.remainder += (sample.total - (total - taken)) + (value - taken)
    sample.count, sample.total = sample.count + count, total
