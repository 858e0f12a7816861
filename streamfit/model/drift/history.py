"""The history of each statistic, from which a change is dated once it has been noticed.

It is a running total, and snapshots of that total. These are overwritten as in a Tower of Hanoi
backup: the first every other time, the second every fourth time, and so on. So a few of them reach
back thousands of events, and lie closest together in the recent past.
"""

import math

from streamfit.model.drift.calibration import inflation
from streamfit.model.drift.state import BLOCK, CLOCK, EVENT, MEAN, SNAPSHOTS, TIME, Onset
from streamfit.model.moments import clear, dot
from streamfit.model.state import Model
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, Doubles, load, store

_SNAPSHOT_EVERY = 2 * BLOCK
_QUIET = 800  # events
_TREND_MEMORY = 128  # snapshots


@step
def end_block(model: Model, work: Workspace) -> None:
    drift, count = model.drift, 3 * model.stride
    history, sums = drift.history, drift.moving.averages
    for c in range(0, count, LANES):
        store(history.totals, c, load(history.totals, c) + load(sums, c))
    if drift.clock % _SNAPSHOT_EVERY:
        return
    row = 0
    while row < SNAPSHOTS - 1 and not drift.clock // _SNAPSHOT_EVERY >> row & 1:
        row += 1
    for c in range(0, count, LANES):
        store(history.snapshots, row * count + c, load(history.totals, c))
    taken = history.taken + 3 * row
    taken[CLOCK], taken[EVENT], taken[TIME] = drift.clock, model.events, work.time
    rate = 1.0 / min(drift.clock // _SNAPSHOT_EVERY, _TREND_MEMORY)
    for j in range(0, model.stride, LANES):
        mean, trend = load(sums, MEAN * model.stride + j) * (1.0 / BLOCK), load(history.trends, j)
        store(history.trends, j, trend + (mean - trend) * rate)


@step
def forget(model: Model, first_group: int) -> None:
    """Make it as if a group, and those after it, had been 0 so far."""
    history, start, count = model.drift.history, first_group * model.stride, 3 * model.stride
    clear(history.totals + start, count - start)
    for row in range(SNAPSHOTS):
        clear(history.snapshots + row * count + start, count - start)


@step
def _next_older(model: Model, clock: float) -> int:
    """The latest snapshot from before a moment, or -1."""
    found, latest = -1, 0.0
    for row in range(SNAPSHOTS):
        if latest < model.drift.history.taken[3 * row + CLOCK] < clock:
            found, latest = row, model.drift.history.taken[3 * row + CLOCK]
    return found


@step
def _sum_since(model: Model, c: int, row: int) -> float:
    history = model.drift.history
    total = history.totals[c] + model.drift.moving.averages[c]
    return total - history.snapshots[row * 3 * model.stride + c]


@step
def recent_mean(model: Model, c: int, events: int) -> float:
    """A statistic's mean over at least this many of the latest events, or NaN."""
    row = _next_older(model, float(model.drift.clock - events))
    if row < 0:
        return math.nan
    return _sum_since(model, c, row) / (
        model.drift.clock - model.drift.history.taken[3 * row + CLOCK]
    )


@step
def evidence(model: Model, c: int, longest: int) -> float:
    """The most squared standard errors by which a statistic is off, over a stretch up to now."""
    strongest = 0.0
    for row in range(SNAPSHOTS):
        taken = model.drift.history.taken[3 * row + CLOCK]
        events = model.drift.clock - taken
        if taken and BLOCK <= events <= longest:
            variance = events * inflation(model, c, events)
            strongest = max(strongest, _sum_since(model, c, row) ** 2 / variance)
    return strongest


@step
def was_quiet(model: Model, c: int, began: int) -> bool:
    """Whether a statistic had not yet moved towards its present side, before a change began."""
    later = _next_older(model, float(began - BLOCK))
    earlier = _next_older(model, float(began - _QUIET))
    if earlier < 0 or earlier == later:
        return True
    taken, since = model.drift.history.taken, _sum_since(model, c, later)
    length = taken[3 * later + CLOCK] - taken[3 * earlier + CLOCK]
    before = math.copysign(1.0, since) * (_sum_since(model, c, earlier) - since)
    return before < 2.0 * math.sqrt(length * inflation(model, c, length))


@step
def include_withheld(model: Model, onset: Onset) -> None:
    """A change whose first events the screen withheld began with those."""
    run = model.screen.run
    if (
        0 < run.began_at <= min(run.released_at, onset.event)
        and onset.event <= run.released_at + BLOCK
    ):
        onset.event, onset.time = run.began_at, run.began_time


@step
def _weigh(model: Model, lead: int, weights: Doubles) -> None:
    """Weigh the statistics of the lead's group by how far they clearly moved in the test."""
    test, first = model.drift.test, lead - lead % model.stride
    for j in range(model.size):
        total = test.sums[first + j] + model.drift.moving.averages[first + j]
        is_clear = total * total > 9.0 * test.age * inflation(model, j, float(test.age))
        weights[j] = total if first + j == lead or (is_clear and not first) else 0.0
    length = math.sqrt(dot(weights, weights, model.size))
    for j in range(model.size):
        weights[j] /= length


@step
def date(model: Model, lead: int, work: Workspace) -> Onset:
    """Estimate when the change that a test has found began, by maximum likelihood.

    Each stretch between two snapshots is tried in turn. The events after it give the change's size,
    and its own sum then says how much of it lies after the change.
    """
    drift, history, weights = model.drift, model.drift.history, work.direction
    onset = history.onset
    _weigh(model, lead, weights)
    clock, event, time = float(drift.clock), float(model.events), work.time
    onset.clock, onset.event, onset.time = drift.clock, model.events, time
    later_sum, best = 0.0, 0.0
    row = _next_older(model, clock - BLOCK / 2)
    while row >= 0:
        taken = history.taken + 3 * row
        later, length = drift.clock - clock, clock - taken[CLOCK]
        own_sum = -later_sum
        for j in range(model.size):
            own_sum += weights[j] * _sum_since(model, lead - lead % model.stride + j, row)
        size = max(later_sum / later if later else own_sum / length, 1e-9)
        share = min(max(own_sum / (size * length), 0.0), 1.0)
        changed = share * length
        likelihood = max(later_sum + own_sum, 0.0) ** 2 / (later + length)
        if share < 1.0:
            likelihood = size * size * (later + changed * share) - 1.0  # For fitting `share`.
        if likelihood > best:
            best, onset.clock = likelihood, int(clock - changed)
            onset.event = int(event - share * (event - taken[EVENT]))
            onset.time = time - share * (time - taken[TIME])
        clock, event, time = taken[CLOCK], taken[EVENT], taken[TIME]
        later_sum += own_sum
        row = _next_older(model, clock)
    include_withheld(model, onset)
    return onset
