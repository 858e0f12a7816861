"""What a lag reads of a series, and so what a full series must keep."""

import ctypes

from streamfit.config.terms import DAY
from streamfit.native.jit import inlined_step, step
from streamfit.native.structs import Struct, struct, viewer
from streamfit.transforms.series import Series, at, copy, count_back, find, find_near, mean

HOUR = DAY // 24
SLACK = 30
"""A series keeps so many more values than its lags need, for events that come late."""

_GAP = HOUR // 2
"""A lag of whole days that misses its time by this much looks for the same time on another day."""
_DAYS_TRIED = 3


@struct
class Lookup(Struct):
    """A lag, as kernels read it."""

    series: int
    count: int
    """0 for the event's own value."""
    age: int
    """The least age of its values, which is at least the horizon."""
    is_mean: int
    span: int
    """Of a mean over a duration."""
    period: int
    """A day or a week if the lag is a whole number of them, and otherwise 0."""


@struct
class Hints(Struct):
    """The places at which a lookup last read a key's series. They only save time."""

    start: int
    end: int


_LOOKUP_BYTES, HINTS_BYTES = ctypes.sizeof(Lookup), ctypes.sizeof(Hints)
_as_lookup, as_hints = viewer(Lookup), viewer(Hints)


@struct
class Lookups(Struct):
    address: int
    count: int
    horizon: int


@inlined_step
def lookup_at(lookups: Lookups, number: int) -> Lookup:
    return _as_lookup(lookups.address + number * _LOOKUP_BYTES)


@inlined_step
def read(series: Series, lookup: Lookup, time: int, horizon: int, hints: Hints) -> float:
    """A lag's value, from a series that has samples."""
    found = hints.end = find_near(series, time - lookup.age, hints.end)
    if lookup.is_mean and found >= 0:
        if not lookup.span:
            return mean(series, count_back(series, found, lookup.count), found)
        # With regular times, a day holds a day's values whether or not it ends at the event itself.
        start = time - lookup.age - lookup.span - (horizon == 0)
        before = hints.start = find_near(series, start, hints.start)
        return mean(series, before, found) if before < found else at(series, found).value
    wanted = time - lookup.age
    if lookup.period and (found < 0 or wanted - at(series, found).time >= _GAP):
        found = _same_phase(series, lookup.period, wanted, found, time - horizon)
    if lookup.count > 1 and found > 0:
        found = count_back(series, found, lookup.count - 1)
    return at(series, max(found, 0)).value


@step
def _same_phase(series: Series, period: int, wanted: int, found: int, newest: int) -> int:
    """A place at the same time of the week or the day as one that has no value, if there is any."""
    if found < 0:
        first = wanted + (at(series, 0).time - wanted + DAY - 1) // DAY * DAY
        place = _around(series, first, _GAP - 1, newest)
        return find(series, newest) if place < 0 else place
    miss = wanted - at(series, found).time
    # The share keeps a stream of irregular times from trading a recent value for an old one that
    # is hardly nearer. An hour allows for daily values in a time zone that has summer time.
    tolerance = min(miss // 16, _GAP - 1)
    place = _around(series, wanted, min(miss // 16, HOUR) if miss < DAY else tolerance, newest)
    for attempt in range(1 + _DAYS_TRIED):
        length = DAY if attempt else period
        periods = (miss - tolerance + length - 1) // length + max(attempt - 1, 0)
        if place < 0:
            place = _around(series, wanted - periods * length, tolerance, newest)
    return found if place < 0 else place


@step
def _around(series: Series, time: int, tolerance: int, newest: int) -> int:
    place = find(series, min(time, newest))
    if place < 0 or time - at(series, place).time > tolerance:
        place = find(series, min(time + tolerance, newest))
    return place if place >= 0 and time - at(series, place).time <= tolerance else -1


@inlined_step
def _depth(lookup: Lookup) -> int:
    """How far beyond its age a lag may read."""
    return max(lookup.period, _DAYS_TRIED * DAY) if lookup.period else lookup.span


@step
def first_needed(series: Series, number: int, lookups: Lookups, now: int) -> int:
    """The first place of series `number` that any lag may still read."""
    first = series.end
    for j in range(lookups.count):
        lookup = lookup_at(lookups, j)
        if lookup.series == number and lookup.count:
            place = find(series, now - lookup.age)
            if place >= 0 and _depth(lookup):
                place = find(series, at(series, place).time - _depth(lookup))
            place = count_back(series, place - SLACK, lookup.count) if place >= SLACK else 0
            first = min(first, max(place, 0))
    return first


@step
def thin(series: Series, number: int, lookups: Lookups, now: int) -> None:
    """Free a quarter of a series, by keeping one sample in each of many slices of time.

    A slice is a small share of the age at which its sample will next be read. Slices are aligned
    powers of two, so thinning a part again takes nothing more from it.
    """
    exact = SLACK
    for j in range(lookups.count):
        lookup = lookup_at(lookups, j)
        if lookup.series == number and not lookup.age:
            exact = max(exact, lookup.count + SLACK)
    coarseness = 1
    while 4 * series.end > 3 * series.room:
        _thin_once(series, number, lookups, now, min(exact, series.room // 4), coarseness)
        coarseness += 1


@step
def _thin_once(
    series: Series, number: int, lookups: Lookups, now: int, exact: int, coarseness: int
) -> None:
    present, last = find(series, now), series.end - 1
    kept, limit, shift = last, -1, 0
    for i in range(last - 1, -1, -1):
        sample = at(series, i)
        if i > present + 2:
            stays = (last - i) % 2 == 0  # Its time is wrong, or the stream has gone back.
        else:
            if now - sample.time > limit:
                limit, age = _next_reading(number, lookups, now - sample.time)
                shift = min(_bits(age // series.room) + coarseness - 1, 62)
            stays = i > present - exact or sample.time >> shift != at(series, i + 1).time >> shift
        if stays or i == 0:
            kept -= 1
            copy(sample, at(series, kept))
    series.end -= kept
    for i in range(series.end):
        copy(at(series, kept + i), at(series, i))


@step
def _next_reading(number: int, lookups: Lookups, age: int) -> tuple[int, int]:
    """Up to what age the answer holds, and the next age at which some lag reads a sample."""
    nearest, furthest = 2**61, 0
    for j in range(lookups.count):
        lookup = lookup_at(lookups, j)
        if lookup.series == number:
            for reach in (lookup.age, lookup.age + _depth(lookup)):
                furthest = max(furthest, reach)
                if age <= reach + reach // 16:
                    nearest = min(nearest, reach)
    return nearest + nearest // 16, min(nearest, furthest)


@step
def _bits(number: int) -> int:
    bits = 0
    while number >> bits:
        bits += 1
    return bits
