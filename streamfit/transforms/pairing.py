"""The join's decision for each message."""

import math
from typing import NamedTuple

from streamfit.events import NO_TIME, Bools, Floats, Ints
from streamfit.native.jit import kernel
from streamfit.transforms.entries import (
    ABSENT,
    FINISHED,
    Index,
    JoinState,
    drop,
    evict,
    excess,
    mark,
    sweep,
)
from streamfit.transforms.watermarks import (
    BEGINNING,
    END,
    FEATURES,
    LABEL,
    Progress,
    advance,
)

WAITS, PAIRED, WHOLE, REPEAT, REFUSED = range(VERDICTS := 5)
"""What becomes of a message. A whole one has both features and a label, and needs no other."""


class Inputs(NamedTuple):
    """Messages, with a row for each."""

    hashes: Ints
    y: Floats
    label_only: Bools
    times: Ints
    """The kernel gives the features' clock to the labels that have `NO_TIME`."""
    partitions: Ints
    """Rows of `Progress.partitions`."""


class Steps(NamedTuple):
    """Steps for the models: at most two for a message."""

    rows: Ints
    slots: Ints
    labels: Floats
    verdicts: Ints
    expired_before: Ints
    """For each message, as are the verdicts: how many features were dropped before it."""


@kernel
def pair(index: Index, state: JoinState, progress: Progress, inputs: Inputs, steps: Steps) -> int:
    """Fill in the steps, and return their number."""
    entries, counts, timeout = state.entries, state.counts, state.timeout
    schedule, sides, partitions = state.schedule[0], progress.inputs, progress.partitions
    step_count = entries_taken = slots_taken = 0
    has_default, dropped = len(state.expired) > 0, state.dropped
    for row in range(len(inputs.y)):
        steps.expired_before[row] = dropped[FEATURES]
        if schedule.messages >= schedule.next_sweep:
            sweep(index, state, progress)
        name, time = (inputs.hashes[row, 0], inputs.hashes[row, 1]), inputs.times[row]
        y, label_only = inputs.y[row], inputs.label_only[row]
        side, partition = LABEL if label_only else FEATURES, inputs.partitions[row]
        place = index[name] if name in index else -1  # noqa: SIM401 (numba's get is Optional)
        kind = entries[place].kind if place >= 0 else ABSENT

        earliest, count = BEGINNING, 1
        if time == NO_TIME:
            # Labels have come at least as far as the features that they answer.
            if kind == FEATURES:
                asked = entries[place].deadline - timeout
                count = advance(sides[LABEL], partitions[partition, LABEL], asked, timeout)
            arrival = inputs.times[row] = sides[FEATURES].clock
        else:
            count = advance(sides[side], partitions[partition, side], time, timeout)
            if kind == FEATURES and not (label_only or math.isnan(y)):
                advance(sides[LABEL], partitions[partition, LABEL], time, timeout)
            arrival, now = max(time, sides[side].clock), time
            if kind == 1 - side:
                # A wrong time parts no pair: both inputs must bear it out.
                now = min(time, sides[FEATURES].clock, sides[LABEL].clock)
            if kind != ABSENT and (
                now > entries[place].deadline
                or (kind == 1 - side and arrival < entries[place].earliest)
            ):
                drop(index, state, place, now)
                kind, earliest = ABSENT, time - timeout
        schedule.messages += count

        if (
            kind == FINISHED
            or (kind == FEATURES and (math.isnan(y) or not math.isnan(entries[place].y)))
            or (kind == LABEL and label_only)
        ):
            steps.verdicts[row] = REPEAT
            continue
        y = entries[place].y if kind == LABEL else y
        is_paired = not (math.isnan(y) or (label_only and kind == ABSENT))
        becomes = LABEL if label_only and kind == ABSENT else FEATURES
        becomes = FINISHED if is_paired and not has_default else becomes
        if kind == becomes:
            entries[place].y, steps.verdicts[row] = y, PAIRED
            mark(state.entry_slots, place, True)
            continue
        if (kind == ABSENT or becomes == FINISHED) and excess(counts, state.room, becomes) > 0:
            evict(index, state, progress, becomes)
            if becomes != FINISHED and excess(counts, state.room, becomes) > 0:
                steps.verdicts[row] = REFUSED
                continue

        steps.verdicts[row] = WAITS if not is_paired else WHOLE if kind == ABSENT else PAIRED
        if kind == ABSENT:
            place = index[name] = state.entry_slots.spare[entries_taken]
            entries_taken += 1
        else:
            counts[kind] -= 1
        counts[becomes] += 1
        mark(state.entry_slots, place, True)
        entry = entries[place]
        entry.high, entry.low = name
        entry.kind, entry.y, entry.earliest = becomes, y, earliest
        entry.deadline = END if arrival == BEGINNING else arrival + timeout
        if becomes == LABEL:
            entry.slot = 0
            continue
        if kind != FEATURES:
            entry.slot = state.feature_slots.spare[slots_taken]
            slots_taken += 1
            steps.rows[step_count], steps.slots[step_count] = row, entry.slot
            steps.labels[step_count] = math.nan
            step_count += 1
        mark(state.feature_slots, entry.slot, becomes == FEATURES)
        if becomes == FINISHED:
            steps.rows[step_count], steps.slots[step_count] = row, entry.slot
            steps.labels[step_count] = y
            step_count += 1
    return step_count
