"""The join's entries, and how they leave it.

Each id that is known has one entry: features that wait, a label that waits, or a finished pair.
An entry stays until the watermark has passed its deadline, or until its room is needed. Finding
such entries reads every slot, so searches are spaced by counts of messages.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import int64
from numba.typed import Dict
from numba.types import UniTuple
from numpy.typing import NDArray

from streamfit.events import Bools, Ints
from streamfit.native.jit import kernel, subroutine
from streamfit.native.structs import Struct, struct
from streamfit.transforms.slots import PAGE, Slots
from streamfit.transforms.watermarks import (
    BEGINNING,
    BLOCK,
    FEATURES,
    LABEL,
    Progress,
    latest,
    watermark,
)


@struct
class Entry(Struct):
    """An id's 128-bit hash, and what is known of it. `slot` is where its features are."""

    high: int
    low: int
    deadline: int
    y: float
    slot: np.int32
    kind: np.int32
    earliest: int = BEGINNING
    """If the id was used before, a message from before this time belongs to that use."""


ENTRY = np.dtype(Entry)
FINISHED, ABSENT = 2, 3
"""With `FEATURES` and `LABEL`, the kinds of entries."""

SCHEDULE = np.dtype(
    [(name, np.int64) for name in ("messages", "swept", "next_sweep", "next_search", "inherited")]
)
"""`swept` is a time, and the two that follow it are values of `messages`, which counts them as
blocks do. `inherited` says that the deadlines come from the single clock of earlier releases, which
could be stuck far ahead."""

_SWEEPS_PER_TIMEOUT = 64
_SLOTS_PER_MESSAGE = 64
"""On average, searching reads no more than this."""
_FINISHED_PER_WAITING = 2
_SHARE_EVICTED = 16

_HASH = UniTuple(int64, 2)
Index = dict[tuple[int, int], int]
Entries = NDArray[Any]


class JoinState(NamedTuple):
    entries: Entries
    entry_slots: Slots
    feature_slots: Slots
    counts: Ints
    """Of the entries of each kind."""
    schedule: NDArray[Any]
    """One `SCHEDULE`."""
    dropped: Ints
    """How many entries of each kind have been dropped unused, and then how many of the waiting
    ones among them were evicted."""
    timeout: int
    room: int
    expired: Ints
    """The places of the features that have been dropped. It is empty without a default label."""


@kernel
def index_of(entries: Entries, used: Bools) -> tuple[Index, int]:
    """With its length, which Python could learn only by compiling more."""
    index: Index = Dict.empty(_HASH, int64)
    for place in range(len(used)):
        if used[place]:
            index[entries[place].high, entries[place].low] = place
    return index, len(index)


@subroutine
def mark(slots: Slots, place: int, used: bool) -> None:
    slots.used[place], slots.changed[place // PAGE] = used, True


@subroutine
def drop(index: Index, state: JoinState, place: int, now: int) -> None:
    entry = state.entries[place]
    del index[entry.high, entry.low]
    mark(state.entry_slots, place, False)
    if entry.kind == FEATURES:
        mark(state.feature_slots, entry.slot, False)
        if len(state.expired):
            state.expired[state.dropped[FEATURES]] = place
    state.counts[entry.kind] -= 1
    state.dropped[entry.kind] += entry.kind != FINISHED or entry.deadline >= now


@subroutine
def sweep(index: Index, state: JoinState, progress: Progress) -> None:
    """Drop the entries that the watermark has passed, if it has got to another round time."""
    schedule, used = state.schedule[0], state.entry_slots.used
    schedule.next_sweep = schedule.messages + BLOCK
    until, has_labels = watermark(progress, FEATURES), progress.inputs[LABEL].messages > 0
    if len(state.expired) and until != BEGINNING:
        # Where most events get no label, silence may be no stall. It is waited out only so long.
        until, has_labels = max(until - state.timeout, min(until, watermark(progress, LABEL))), True
    elif has_labels:
        until = min(until, watermark(progress, LABEL))
    if until == BEGINNING:
        return
    until -= until % max(1, state.timeout // _SWEEPS_PER_TIMEOUT)
    has_risen, schedule.swept = until > schedule.swept, until
    if not (has_risen or schedule.inherited):
        return
    furthest, place, left = latest(progress) + state.timeout, -1, len(index)
    while left:
        place += 1
        if used[place]:
            left -= 1
            entry = state.entries[place]
            if entry.deadline < until and (has_labels or entry.kind == FINISHED):
                drop(index, state, place, until)
            elif schedule.inherited and entry.deadline > furthest:
                entry.deadline = furthest
                mark(state.entry_slots, place, True)
    schedule.next_sweep += len(index) // _SLOTS_PER_MESSAGE
    schedule.inherited = 0


@subroutine
def excess(counts: Ints, room: int, kind: int) -> int:
    """How many entries must go before one of this kind can be added."""
    if kind == FINISHED:
        return int(counts[FINISHED] + 1 - room * _FINISHED_PER_WAITING)
    return int(counts[FEATURES] + counts[LABEL] + 1 - room)


@subroutine
def evict(index: Index, state: JoinState, progress: Progress, kind: int) -> None:
    """Make room for some entries of a kind, by dropping the oldest.

    A waiting one must be overdue by the latest time, however far the other input lags. One from
    the future is as old as it is far ahead.
    """
    schedule, now, finished = state.schedule[0], latest(progress), kind == FINISHED
    if not finished and (schedule.messages < schedule.next_search or now == BEGINNING):
        return
    places, deadlines = np.empty(len(index), np.int64), np.empty(len(index), np.int64)
    place, left, found = -1, len(index), 0
    while left:
        place += 1
        if state.entry_slots.used[place]:
            left -= 1
            entry = state.entries[place]
            deadline = now + state.timeout - abs(now + state.timeout - entry.deadline)
            if (entry.kind == FINISHED) == finished and (finished or deadline < now):
                places[found], deadlines[found] = place, deadline
                found += 1
    wanted = excess(state.counts, state.room, kind) + state.room // _SHARE_EVICTED
    if found < wanted:
        schedule.next_search = schedule.messages + len(index) // _SLOTS_PER_MESSAGE
    cutoff = _nth_least(deadlines[:found], wanted)
    for i in range(found):
        if deadlines[i] <= cutoff:
            drop(index, state, places[i], now)
            state.dropped[-1] += not finished


@subroutine
def _nth_least(values: Ints, n: int) -> int:
    """Or the greatest, if there are fewer. Bisection compiles much faster than numba's sort."""
    low, high = 2**63 - 1, -(2**63)
    for value in values:
        low, high = min(low, value), max(high, value)
    while low < high:
        middle, count = (low & high) + ((low ^ high) >> 1), 0
        for i in range(len(values)):
            count += values[i] <= middle
        low, high = (low, middle) if count >= n else (middle + 1, high)
    return high
