"""Fields that are stuck: they give one exact value again and again, though they hardly ever did."""

import math

from streamfit.model.state import Model
from streamfit.model.workspace import Workspace
from streamfit.native import lanes
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, load, repeat, store

FEWEST = 4
"""The repeats in a row from which a field may be stuck. A rare 0 needs fewer."""
DISCRETE = 0.05
"""A field that repeats itself in this share of events is never taken to be stuck."""
CHANCE = 1e-9
"""A streak that is less likely than this is a fault."""
RARE_ZERO = 1e-3


@step
def learn(model: Model, features: int, work: Workspace) -> None:
    """Count the fields of `work.row` that equal the last event's."""
    state, hits = model.screen.repeats, repeat(0.0)
    for j in range(0, features + 1, LANES):
        values = load(work.row, j)
        products = values * (values - load(state.previous, j))
        hits += lanes.equal(products, repeat(0.0)) * load(work.is_field, j)
    if state.has_streaks or lanes.any_above(hits, 0.0):
        _count(model, features, work)
    state.events += 1
    for j in range(0, features + 1, LANES):
        store(state.previous, j, load(work.row, j))
    state.has_streaks = lanes.any_above(hits, 0.0)


@step
def _count(model: Model, features: int, work: Workspace) -> None:
    state, suspicious = model.screen.repeats, repeat(0.0)
    for j in range(features + 1 if state.may_be_stuck else 0):
        if work.row[j] != state.previous[j] and state.streaks[j]:
            _end_streak(model, j)
    for j in range(0, features + 1, LANES):
        values = load(work.row, j)
        same = lanes.equal(values, load(state.previous, j))
        streaks, counts = (load(state.streaks, j) + 1.0) * same, load(state.counts, j) + same
        store(state.streaks, j, streaks)
        store(state.counts, j, counts)
        zeros = lanes.equal(values, repeat(0.0))
        store(state.zeros, j, load(state.zeros, j) + zeros)
        rare = DISCRETE * (float(state.events) - streaks) - (counts - streaks) - 1.0
        rare *= load(work.is_field, j)
        suspicious = lanes.at_least(suspicious, lanes.at_most(streaks + zeros, rare))
    state.may_be_stuck = lanes.any_above(suspicious, 0.0)


@step
def _end_streak(model: Model, column: int) -> None:
    """Repeats that were a fault must not make the next such fault seem likelier."""
    state = model.screen.repeats
    if _is_too_long(model, column, state.streaks[column]):
        state.counts[column] -= state.streaks[column]
        if not state.previous[column]:
            state.zeros[column] -= state.streaks[column] + 1.0
    else:
        state.long_streaks[column] += state.streaks[column] > 1.0


@step
def is_discrete(model: Model, column: int) -> bool:
    state = model.screen.repeats
    streak = state.streaks[column]
    return state.counts[column] - streak + 1.0 >= DISCRETE * (state.events - streak)


@step
def is_stuck(model: Model, column: int, value: float) -> bool:
    """Whether this value, coming next, would be one repeat too many."""
    state = model.screen.repeats
    is_repeat = value == state.previous[column]
    return is_repeat and _is_too_long(model, column, state.streaks[column] + 1)


@step
def _is_too_long(model: Model, column: int, streak: float) -> bool:
    state = model.screen.repeats
    if is_discrete(model, column):
        return False
    count = state.counts[column] - state.streaks[column] + 1.0
    first = count / (state.events - state.streaks[column])
    if not state.previous[column]:
        zeros = _zero_rate(model, column)
        return zeros * math.pow(max(zeros, first), max(streak, FEWEST - 1.0)) < CHANCE
    # If all repeats are of one value, a second has the square root of the chance of a first.
    again = max((state.long_streaks[column] + math.sqrt(first)) / count, first)
    return streak >= FEWEST and first * math.pow(again, streak - 1.0) < CHANCE


@step
def is_rare_zero(model: Model, column: int, value: float) -> bool:
    return not value and _zero_rate(model, column) < RARE_ZERO


@step
def _zero_rate(model: Model, column: int) -> float:
    """Dead sensors read 0, and so do many live ones. This leaves out the present streak."""
    state = model.screen.repeats
    streak = 0.0 if state.previous[column] else state.streaks[column] + 1.0
    return (state.zeros[column] - streak + 1.0) / (state.events - streak + 1.0)


@step
def accept(model: Model, column: int) -> None:
    """Take a field's repeats to be real, from now on."""
    state = model.screen.repeats
    state.counts[column] += 2.0 * DISCRETE * state.events
