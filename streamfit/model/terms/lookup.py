"""An event's effects: find its cells in each term, and add them up.

On an axis an event lies between two knots, and takes from both in proportion. Beyond the last knot
it counts as on it, so a term never extrapolates: that is left to θ.

A lag of the target repeats the seasons, and θ and the cells would take very long to agree on who
explains them. So the cells of a season also keep each lag's usual value, and θ sees a lag's
departure from that. This is the Frisch-Waugh theorem, or a two-stage Kalman filter.
"""

import math

from streamfit.model.inputs import Job
from streamfit.model.state import Model, Settings
from streamfit.model.terms import hashing
from streamfit.model.terms.cells import (
    axis_at,
    contribution_at,
    effect_of,
    term_at,
    variance_of,
    visit_at,
)
from streamfit.model.terms.state import (
    GRID_CELL,
    HASHED_CELL,
    NONE,
    POSITION,
    RECENT,
    TAG,
    Axis,
    Contribution,
    Lookup,
    Position,
    Terms,
    as_position,
)
from streamfit.model.workspace import Workspace
from streamfit.native.jit import inlined_step, step
from streamfit.native.lanes import LANES, at_most, equal, load, prefetch, repeat, store, total

AHEAD = 6
"""The cell of the level this many events on is fetched from memory meanwhile."""


@step
def add_up(
    terms: Terms, model: Model, job: Job, settings: Settings, lookup: Lookup, work: Workspace
) -> None:
    """Leave the effects on `work.row` in the workspace, and take the seasons out of its lags."""
    if terms.sample_width or terms.axis_count:
        _read_inputs(model, job, settings, lookup, work)
    for index in range(terms.axis_count):
        axis = axis_at(terms, index)
        _locate(terms, axis, lookup.inputs[axis.source], _position(lookup, index))
    effects = transient = variance = 0.0
    lookup.full_term = NONE
    for index in range(terms.term_count):
        term, part = term_at(terms, index), contribution_at(lookup, index)
        part.visits = 0
        part.effect = part.variance = part.by_prior = part.by_wander = 0.0
        if term.first_category == NONE:
            _visit_grid(terms, index, lookup, work)
        else:
            _visit_levels(terms, index, job, settings, lookup)
        effects += 0.0 if term.is_transient else term.base + part.effect
        transient += part.effect if term.is_transient else 0.0
        variance += part.variance
    work.effects, work.transient_effects, work.effects_variance = effects, transient, variance


@inlined_step
def _position(lookup: Lookup, axis: int) -> Position:
    return as_position(lookup.positions + axis * POSITION)


@step
def _read_inputs(
    model: Model, job: Job, settings: Settings, lookup: Lookup, work: Workspace
) -> None:
    for j in range(0, settings.features + 1, LANES):
        store(lookup.inputs, j, load(work.row, j))
    for j in range(lookup.calendar_inputs):
        lookup.inputs[settings.features + 1 + j] = job.calendar[j * job.count + job.next]
    for k in range(lookup.lag_count):
        slopes = load(model.sgd.slopes, int(lookup.lags[k]) * LANES)
        lookup.lag_slopes[k] = total(slopes * model.sgd.shares)


@inlined_step
def _locate(terms: Terms, axis: Axis, value: float, position: Position) -> None:
    if math.isnan(value):
        position.low = NONE  # A request without a time.
    elif axis.period:
        place = value * axis.count / axis.period
        position.low = min(int(place), axis.count - 1)
        position.high = position.low + 1 if position.low + 1 < axis.count else 0
        position.fraction = place - position.low
    else:
        knots, passed = terms.pool + axis.knots, repeat(0.0)
        for j in range(0, axis.count, LANES):  # They are padded with infinities.
            passed += equal(at_most(load(knots, j), repeat(value)), load(knots, j))
        low = max(0, min(int(total(passed)) - 1, axis.count - 2))
        fraction = (value - knots[low]) / (knots[low + 1] - knots[low])
        position.low, position.high, position.fraction = low, low + 1, max(0.0, min(fraction, 1.0))


@inlined_step
def _visit_grid(terms: Terms, index: int, lookup: Lookup, work: Workspace) -> None:
    term = term_at(terms, index)
    down, columns, left, right, across = _position(lookup, term.first_axis), 1, 0, 0, 0.0
    if term.second_axis != NONE:
        second, columns = (
            _position(lookup, term.second_axis),
            axis_at(terms, term.second_axis).count,
        )
        left, right, across = second.low, second.high, second.fraction
    if down.low == NONE or left == NONE:
        return
    for corner in range(4 if across else 2):
        row, weight = (down.high, down.fraction) if corner & 1 else (down.low, 1.0 - down.fraction)
        column, share = (right, across) if corner & 2 else (left, 1.0 - across)
        if weight * share:
            cell = term.cells + (row * columns + column) * term.width
            _visit(terms, index, cell, weight * share, 0.0, lookup)
            if term.width > GRID_CELL:
                _take_out_of_lags(terms, index, lookup, work)


@inlined_step
def _visit_levels(terms: Terms, index: int, job: Job, settings: Settings, lookup: Lookup) -> None:
    term, ids = term_at(terms, index), job.level_ids + job.next * settings.categories
    tag = ids[term.first_category]
    if term.second_category != NONE:
        tag = hashing.mixed(tag, ids[term.second_category])
    if term.first_axis == NONE:
        if job.next + AHEAD < job.count:
            later = ids[AHEAD * settings.categories + term.first_category]
            home = term.cells + hashing.home(later, term.rows) * HASHED_CELL
            for line in range(3):  # The search often goes on for a cell or two.
                prefetch(terms.pool, min(home + line * LANES, terms.length - LANES))
        _visit_level(terms, index, tag, 0.0, 1.0, job, lookup)
        return
    position = _position(lookup, term.first_axis)
    for side in range(0 if position.low == NONE else 2):
        knot = position.high if side else position.low
        value = terms.pool[axis_at(terms, term.first_axis).knots + knot]
        weight = position.fraction if side else 1.0 - position.fraction
        if weight:
            _visit_level(terms, index, hashing.mixed(tag, value), value, weight, job, lookup)


@inlined_step
def _visit_level(
    terms: Terms, index: int, tag: float, knot: float, weight: float, job: Job, lookup: Lookup
) -> None:
    term, part = term_at(terms, index), contribution_at(lookup, index)
    cell, visit = hashing.search(terms, term, tag), visit_at(lookup, index, part.visits)
    # An empty cell is all prior.
    _visit(terms, index, cell, weight, term.shift + term.tilt * knot, lookup)
    if not terms.pool[cell + TAG]:
        visit.cell, visit.tag, visit.knot = NONE, tag, knot
        if not hashing.has_room(term, job, 1 if term.first_axis == NONE else 2):
            lookup.full_term, lookup.name_words = index, (hashing.name_length(term, job) + 7) // 8


@inlined_step
def _visit(
    terms: Terms, index: int, place: int, weight: float, offset: float, lookup: Lookup
) -> None:
    term, part, cell = term_at(terms, index), contribution_at(lookup, index), terms.pool + place
    visit, variance = visit_at(lookup, index, part.visits), variance_of(cell, term)
    effect = effect_of(cell, offset, variance)
    visit.offset = offset
    visit.cell, visit.weight, visit.effect, visit.variance = place, weight, effect, variance
    _add(part, weight, effect, variance, cell[RECENT])


@inlined_step
def _add(part: Contribution, weight: float, effect: float, variance: float, recent: float) -> None:
    part.visits += 1
    part.effect += weight * effect
    part.variance += weight * weight * variance
    part.by_prior += weight * effect * variance
    part.by_wander += weight * recent


@step
def _take_out_of_lags(terms: Terms, index: int, lookup: Lookup, work: Workspace) -> None:
    """For the latest visit. What the lags repeat of its effect owes nothing to its prior."""
    part = contribution_at(lookup, index)
    visit = visit_at(lookup, index, part.visits - 1)
    for k in range(lookup.lag_count):
        usual = visit.weight * visit.variance * terms.pool[visit.cell + GRID_CELL + k]
        work.row[int(lookup.lags[k])] -= usual
        part.by_prior -= lookup.lag_slopes[k] * usual * visit.variance
