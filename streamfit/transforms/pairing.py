"""The join's decision for each message.

Each id that is known has one entry: features that wait, a label that waits, or a finished pair.
An entry past its deadline counts as absent from that moment. Looking for all such entries reads
every slot, so that is done only when the clock has passed a round time.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import int64
from numba.typed import Dict
from numba.types import UniTuple
from numpy.typing import NDArray

from streamfit.events import Bools, Floats, Ints
from streamfit.native.jit import kernel, subroutine
from streamfit.native.structs import Struct, struct
from streamfit.transforms.slots import PAGE, Slots


@struct
class Entry(Struct):
    """An id's 128-bit hash, and what is known of it. `slot` is where its features are."""

    high: int
    low: int
    deadline: int
    y: float
    slot: np.int32
    kind: np.int32


ENTRY = np.dtype(Entry)
FEATURES, LABEL, FINISHED, ABSENT = range(4)

OUTCOMES = ("expired", "orphan", "forgotten", "repeat")
"""The first three are what becomes of each kind of entry that is dropped."""
_REPEAT = 3

_SWEEPS_PER_TIMEOUT = 64
_FINISHED_PER_WAITING = 2

_HASH = UniTuple(int64, 2)
Index = dict[tuple[int, int], int]
Entries = NDArray[Any]


class JoinState(NamedTuple):
    entries: Entries
    entry_slots: Slots
    feature_slots: Slots
    counts: Ints
    """Of the entries of each kind."""
    swept: Ints
    """One number: the time up to which overdue entries have been dropped."""
    timeout: int
    room: int


class Inputs(NamedTuple):
    """Messages, with a row for each."""

    hashes: Ints
    y: Floats
    label_only: Bools
    clocks: Ints
    deadlines: Ints


class Steps(NamedTuple):
    """Steps for the models: at most two for a message."""

    rows: Ints
    slots: Ints
    labels: Floats
    refused: Bools
    """For each message."""
    outcomes: Ints


@kernel
def index_of(entries: Entries, used: Bools) -> tuple[Index, int]:
    """With its length, which Python could learn only by compiling more."""
    index: Index = Dict.empty(_HASH, int64)
    for place in range(len(used)):
        if used[place]:
            index[entries[place].high, entries[place].low] = place
    return index, len(index)


@kernel
def pair(index: Index, state: JoinState, inputs: Inputs, steps: Steps) -> int:
    """Fill in the steps, and return their number."""
    entries, counts = state.entries, state.counts
    step_count = entries_taken = slots_taken = 0
    for row in range(len(inputs.y)):
        name, clock = (inputs.hashes[row, 0], inputs.hashes[row, 1]), inputs.clocks[row]
        y, label_only = inputs.y[row], inputs.label_only[row]
        place = index[name] if name in index else -1  # noqa: SIM401 (numba's get is Optional)
        if place >= 0 and entries[place].deadline < clock:
            _drop(index, state, place, clock, steps.outcomes)
            place = -1
        kind = entries[place].kind if place >= 0 else ABSENT
        if (
            kind == FINISHED
            or (kind == FEATURES and math.isnan(y))
            or (kind == LABEL and label_only)
        ):
            steps.outcomes[_REPEAT] += 1
            continue
        y = entries[place].y if kind == LABEL else y
        becomes = (
            LABEL if label_only and kind == ABSENT else FEATURES if math.isnan(y) else FINISHED
        )
        if _is_full(state, becomes):
            _sweep(index, state, clock, steps.outcomes)
            if _is_full(state, becomes):
                if becomes != FINISHED:
                    steps.refused[row] = True
                    continue
                _forget_oldest(index, state, clock, steps.outcomes)

        if kind == ABSENT:
            place = index[name] = state.entry_slots.spare[entries_taken]
            entries_taken += 1
        else:
            counts[kind] -= 1
        counts[becomes] += 1
        _mark(state.entry_slots, place, True)
        entry = entries[place]
        entry.high, entry.low = name
        entry.kind, entry.deadline, entry.y = becomes, inputs.deadlines[row], y
        if becomes == LABEL:
            continue
        if kind != FEATURES:
            entry.slot = state.feature_slots.spare[slots_taken]
            slots_taken += 1
            steps.rows[step_count], steps.slots[step_count] = row, entry.slot
            steps.labels[step_count] = math.nan
            step_count += 1
        _mark(state.feature_slots, entry.slot, becomes == FEATURES)
        if becomes == FINISHED:
            steps.rows[step_count], steps.slots[step_count] = row, entry.slot
            steps.labels[step_count] = y
            step_count += 1
    _sweep(index, state, inputs.clocks[-1], steps.outcomes)
    return step_count


@subroutine
def _mark(slots: Slots, place: int, used: bool) -> None:
    slots.used[place], slots.changed[place // PAGE] = used, True


@subroutine
def _is_full(state: JoinState, kind: int) -> bool:
    counts = state.counts
    if kind == FINISHED:
        return bool(counts[FINISHED] >= state.room * _FINISHED_PER_WAITING)
    return bool(counts[FEATURES] + counts[LABEL] >= state.room)


@subroutine
def _drop(index: Index, state: JoinState, place: int, clock: int, outcomes: Ints) -> None:
    entry = state.entries[place]
    del index[entry.high, entry.low]
    _mark(state.entry_slots, place, False)
    if entry.kind == FEATURES:
        _mark(state.feature_slots, entry.slot, False)
    state.counts[entry.kind] -= 1
    outcomes[entry.kind] += entry.kind != FINISHED or entry.deadline >= clock


@subroutine
def _sweep(index: Index, state: JoinState, clock: int, outcomes: Ints) -> None:
    until = clock - clock % max(1, state.timeout // _SWEEPS_PER_TIMEOUT)
    if until > state.swept[0]:
        state.swept[0] = until
        for place in range(len(state.entries)):
            if state.entry_slots.used[place] and state.entries[place].deadline < until:
                _drop(index, state, place, clock, outcomes)


@subroutine
def _forget_oldest(index: Index, state: JoinState, clock: int, outcomes: Ints) -> None:
    """Drop the finished ids of the first eighth of the time that they span."""
    entries, used = state.entries, state.entry_slots.used
    oldest = 2**63 - 1
    for place in range(len(entries)):
        if used[place] and entries[place].kind == FINISHED:
            oldest = min(oldest, entries[place].deadline)
    until = oldest + max(0, clock + state.timeout - oldest) // 8
    for place in range(len(entries)):
        if used[place] and entries[place].kind == FINISHED and entries[place].deadline <= until:
            _drop(index, state, place, clock, outcomes)
