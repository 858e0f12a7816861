"""The loop that gives each event its lags, and says when the models are to learn it.

As in the models' loop, it stops when a key or a series needs room, and goes on from the same event.
A key's head is its clock, its series, its queue of held events and its hints. The queue is a
series too, whose values are slots of `HeldEvents`.
"""

import ctypes
import math

from streamfit.events import LARGEST_VALUE, LEARN, NO_TIME, PREDICT, REPORT
from streamfit.native.jit import inlined_step, step, stepped_kernel
from streamfit.native.lanes import Doubles
from streamfit.native.structs import FixedInt, Flags, Integers, Struct, struct, viewer
from streamfit.transforms import clock as clocks
from streamfit.transforms import lookups, series
from streamfit.transforms.clock import Clock, as_clock
from streamfit.transforms.lookups import HINTS_BYTES, SLACK, Lookups, as_hints, lookup_at
from streamfit.transforms.series import SERIES_BYTES, Series, as_series, at

DONE, NEW_KEY, FULL_SERIES, AHEAD = range(4)
"""Why the loop stopped. `AHEAD` is after an event that must be predicted by a copy of its model:
some held events are old enough for it, but its time does not move the clock."""
UNKNOWN, REFUSED = -1, -2
"""In place of a key's index."""
FURTHEST_TIME = 2**55
"""Kafka takes any timestamp, and multiples of gaps must not overflow."""

_CLOCK_BYTES = ctypes.sizeof(Clock)


@struct
class Shared(Struct):
    lookups: Lookups
    values: Doubles
    """Scratch space for what they find."""
    lags: FixedInt
    sides: Integers
    """For each lag, its lookup and the one to subtract, or -1."""
    has_baseline: FixedInt
    """Whether the last lag is the baseline."""
    fields: FixedInt
    columns: Integers
    """For each field, its column of `x`, or -1 for the target."""
    most_room: Integers
    features: FixedInt
    """The first so many columns of `x` go to the models as they are."""
    heads: FixedInt
    head_bytes: FixedInt
    keys: FixedInt
    held: int
    most_held: FixedInt
    taken: int
    late: int
    """How many of those that were taken came too late to be predicted fairly."""


@struct
class Job(Struct):
    """One batch. Its arrays have a row for each event, unless they say otherwise."""

    count: FixedInt
    next: int
    only_predict: FixedInt
    full_series: int
    may_not_grow: int
    """At the next event, full series before this one are thinned."""
    row_step: FixedInt
    column_step: FixedInt
    x: Doubles
    y: Doubles
    times: Integers
    """The loop fills in those that are `NO_TIME`."""
    keys: Integers
    indices: Integers
    """The index of each key."""
    is_joined: FixedInt
    join_slots: Integers
    join_lags: Doubles
    """By slot: the lags that features got, until their label comes."""
    lagged: Doubles
    """The features, and then the lags."""
    slots: Integers
    """Where each event is held, if it must be."""
    own_steps: Integers
    """The step that predicts or reports each event, or -1 if it is `AHEAD`."""
    is_held: Flags
    skipped: int
    steps: int
    step_rows: Integers
    step_slots: Integers
    step_roles: Integers


_as_shared, _as_job = viewer(Shared), viewer(Job)


@stepped_kernel
def run(shared_address: int, job_address: int) -> int:
    """Go through a job from `next`, and say why it stopped."""
    shared, job = _as_shared(shared_address), _as_job(job_address)
    horizon, width = shared.lookups.horizon, shared.features + shared.lags
    for i in range(job.next, job.count):
        job.next = i
        index, has_label = job.indices[job.keys[i]], not math.isnan(job.y[i])
        is_request = job.only_predict or not (has_label or job.is_joined)
        if index == UNKNOWN and not is_request:
            return NEW_KEY
        row, x = job.lagged + i * width, job.x + i * job.row_step
        for j in range(shared.features):
            row[j] = x[j * job.column_step]
        lags = row + shared.features
        if index < 0:
            for j in range(shared.lags):
                lags[j] = math.nan
            _remember(job, shared, lags)
            _zero_unknown(shared, lags)
            _own_step(job, horizon, LEARN)
            continue
        clock = as_clock(shared.heads + index * shared.head_bytes)
        if job.times[i] == NO_TIME:
            job.times[i] = clocks.expected(clock, horizon)
        time = max(-FURTHEST_TIME, min(job.times[i], FURTHEST_TIME))
        if is_request:
            _look_up(job, shared, index, time, lags)
            _zero_unknown(shared, lags)
            is_ahead = _predict(job, shared, index, time)
        elif not _make_room(job, shared, index, clock.recent):
            return FULL_SERIES
        else:
            is_ahead = _take(job, shared, index, time, lags)
        if is_ahead and not job.only_predict:
            job.next = i + 1
            return AHEAD
    job.next = job.count
    return DONE


@inlined_step
def _series(shared: Shared, index: int, number: int) -> Series:
    head = shared.heads + index * shared.head_bytes
    return as_series(head + _CLOCK_BYTES + number * SERIES_BYTES)


@inlined_step
def _take(job: Job, shared: Shared, index: int, time: int, lags: Doubles) -> bool:
    """Take features, a label or both into a key's past. Say if the event is `AHEAD`."""
    clock, horizon = as_clock(shared.heads + index * shared.head_bytes), shared.lookups.horizon
    i, is_ahead = job.next, False
    has_label, clock.has_changed = not math.isnan(job.y[i]), True
    if has_label and job.is_joined:
        for j in range(shared.lags):
            lags[j] = job.join_lags[job.join_slots[i] * shared.lags + j]
        if not clock.doubted and time >= clocks.too_far(clock, horizon):
            time = clock.time
        _own_step(job, horizon, REPORT)
    else:
        doubted = clock.doubted
        clocks.advance(clock, time, horizon)
        if doubted and not clock.doubted:
            since = clocks.too_far(clock, horizon)
            for number in range(shared.fields + 1):
                series.redate(_series(shared, index, number), doubted, since, clock.time)
        shared.taken, shared.late = shared.taken + 1, shared.late + _is_late(shared, index, time)
        _release(job, shared, index, clock)
        _look_up(job, shared, index, time, lags)
        _remember(job, shared, lags)
        is_ahead = _predict(job, shared, index, time)
    for number in range(shared.fields):
        column = shared.columns[number]
        value = _own_value(job, column)
        if not math.isnan(value) and (column < 0 or not (has_label and job.is_joined)):
            series.insert(_series(shared, index, number), time, value)
    for j in range(shared.lags if has_label else 0):
        if math.isnan(lags[j]):
            # No label was known, so the model had learned nothing and no lag shaped its
            # prediction. To learn a 0 here would be to learn an outlier.
            known = _series(shared, index, _series_of(shared, j))
            is_baseline = shared.has_baseline and j == shared.lags - 1
            lags[j] = at(known, 0).value if known.end and not is_baseline else 0.0
    if not has_label:
        _zero_unknown(shared, lags)
    elif horizon:
        _hold(job, shared, index, clock, time)
        _release(job, shared, index, clock)
    return is_ahead


@inlined_step
def _is_late(shared: Shared, index: int, time: int) -> bool:
    """By over half the horizon, or by more than its key's past reaches."""
    behind = as_clock(shared.heads + index * shared.head_bytes).time - time
    past, horizon = _series(shared, index, 0), shared.lookups.horizon
    return 2 * behind > horizon and (horizon > 0 or (past.end > SLACK and time < at(past, 0).time))


@inlined_step
def _own_value(job: Job, column: int) -> float:
    i = job.next
    return job.y[i] if column < 0 else job.x[i * job.row_step + column * job.column_step]


@step
def _look_up(job: Job, shared: Shared, index: int, time: int, lags: Doubles) -> None:
    """Write an event's lags, with NaN for those of a field of which nothing is known."""
    horizon, values = shared.lookups.horizon, shared.values
    hints = shared.heads + (index + 1) * shared.head_bytes - shared.lookups.count * HINTS_BYTES
    for j in range(shared.lookups.count):
        lookup = lookup_at(shared.lookups, j)
        past = _series(shared, index, lookup.series)
        if past.end and lookup.count:
            values[j] = lookups.read(past, lookup, time, horizon, as_hints(hints + j * HINTS_BYTES))
        else:
            column = shared.columns[lookup.series]
            values[j] = math.nan if column < 0 else _own_value(job, column)
    for j in range(shared.lags):
        lags[j], minus = values[shared.sides[2 * j]], shared.sides[2 * j + 1]
        if minus >= 0:
            change = lags[j] - values[minus]
            lags[j] = 0.0 if math.isnan(change) else max(-LARGEST_VALUE, min(change, LARGEST_VALUE))
    if shared.has_baseline:
        labels = _series(shared, index, _series_of(shared, shared.lags - 1))
        if not labels.end or at(labels, 0).time > time - horizon:
            lags[shared.lags - 1] = 0.0  # As the other baselines say before any label.


@inlined_step
def _series_of(shared: Shared, lag: int) -> int:
    return lookup_at(shared.lookups, shared.sides[2 * lag]).series


@inlined_step
def _remember(job: Job, shared: Shared, lags: Doubles) -> None:
    for j in range(shared.lags if job.is_joined else 0):
        job.join_lags[job.join_slots[job.next] * shared.lags + j] = lags[j]


@step
def _zero_unknown(shared: Shared, lags: Doubles) -> None:
    for j in range(shared.lags):
        lags[j] = 0.0 if math.isnan(lags[j]) else lags[j]


@inlined_step
def _predict(job: Job, shared: Shared, index: int, time: int) -> bool:
    """Have the next event predicted, unless it is `AHEAD`. Say if it is."""
    horizon, queue = shared.lookups.horizon, _series(shared, index, shared.fields)
    if queue.end > queue.first and at(queue, queue.first).time + horizon <= time:
        job.own_steps[job.next] = -1
        return True
    _own_step(job, horizon, PREDICT)
    return False


@inlined_step
def _own_step(job: Job, horizon: int, role: int) -> None:
    """Without a horizon each event is its own step, and none is written."""
    if horizon:
        job.own_steps[job.next] = job.steps
        _add_step(job, job.slots[job.next], role)


@inlined_step
def _add_step(job: Job, slot: int, role: int) -> None:
    n = job.steps
    job.step_rows[n], job.step_slots[n], job.step_roles[n] = job.next, slot, role
    job.steps += 1


@step
def _hold(job: Job, shared: Shared, index: int, clock: Clock, time: int) -> None:
    """The last of the room goes to events that are spread evenly over the horizon."""
    last = shared.most_held // 8
    spacing = shared.lookups.horizon * (shared.keys / max(last, 1))
    if shared.held < shared.most_held - (0 if abs(time - clock.queued) >= spacing else last):
        series.insert(_series(shared, index, shared.fields), time, float(job.slots[job.next]))
        shared.held, clock.queued = shared.held + 1, time
        job.is_held[job.next] = True
    else:
        job.skipped += 1


@inlined_step
def _release(job: Job, shared: Shared, index: int, clock: Clock) -> None:
    queue, until = _series(shared, index, shared.fields), clock.now - shared.lookups.horizon
    while queue.first < queue.end and at(queue, queue.first).time <= until:
        _add_step(job, int(at(queue, queue.first).value), LEARN)
        queue.first += 1
        shared.held, clock.released = shared.held - 1, clock.released + 1


@inlined_step
def _make_room(job: Job, shared: Shared, index: int, now: int) -> bool:
    """Leave room for one more sample in each series, or name one that should grow."""
    for number in range(shared.fields + (shared.lookups.horizon > 0)):
        past = _series(shared, index, number)
        if past.end == past.room and not _shorten(job, shared, past, number, now):
            job.full_series = number
            return False
    job.may_not_grow = 0
    return True


@step
def _shorten(job: Job, shared: Shared, past: Series, number: int, now: int) -> bool:
    is_queue = number == shared.fields
    first = past.first if is_queue else lookups.first_needed(past, number, shared.lookups, now)
    may_grow = is_queue or (past.room < shared.most_room[number] and number >= job.may_not_grow)
    if may_grow and 4 * first < past.room:
        return False
    series.drop_before(past, first)
    lookups.thin(past, number, shared.lookups, now)
    return True
