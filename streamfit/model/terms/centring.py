"""Moving what θ can say out of the terms and into θ.

Cells would otherwise take a share of the intercept and of the slopes. A curve would then be hard
to read, and a slope that changed would be hidden from the window fit and the alarms. So each term
in turn gives up the mean and the straight line of what it has learned since its last turn, which
changes its predictions very little. What it knew before stays, so that θ does not move, and no
alarm is raised, merely because the inputs have come to lie elsewhere.
"""

from streamfit.model.state import Model, Settings
from streamfit.model.terms import noise
from streamfit.model.terms.cells import axis_at, effect_of, term_at, variance_of
from streamfit.model.terms.state import (
    CENTRED,
    EVIDENCE,
    MASS,
    NONE,
    PRECISION,
    REFERENCE,
    Term,
    Terms,
)
from streamfit.model.workspace import Workspace
from streamfit.native.jit import inlined_step, step
from streamfit.native.lanes import LANES, load, store

ROUND = 512
"""The events in which all terms have had their turn. A young model takes fewer."""
KEPT = 0.9
"""Of a cell's mass, from one turn to the next."""
YOUTH = 1000
"""For this many events a term gives up all of its line, and not only what is new."""
RIDGE = 0.003
"""It leaves alone a slope that the visited cells hardly show."""


@step
def centre_next(terms: Terms, model: Model, settings: Settings) -> None:
    count = max(terms.term_count, 1)
    terms.next_centred = terms.events + max(min(max(terms.events // 8, 16), ROUND) // count, 1)
    terms.turn = (terms.turn + 1) % count
    if terms.term_count:
        term = term_at(terms, terms.turn)
        if term.first_category != NONE and not term.is_transient:
            _centre_levels(terms, term, model, settings)
        elif term.first_category == NONE and settings.intercept:
            _centre_grid(terms, term, model)


@step
def _slope_share(terms: Terms) -> float:
    """Where errors persist, much of a term's slope is passing, and θ would pile those up."""
    return (1.0 - noise.correlation(terms)) ** 2


@inlined_step
def note_lean(terms: Terms, term: Term, effect: float, model: Model, work: Workspace) -> None:
    """For an event of a hash table with an axis."""
    axis = axis_at(terms, term.first_axis)
    if axis.has_slope:
        standard = work.deviation[axis.source] * model.preconditioner.precision[axis.source]
        product = (effect - term.mean) * max(-3.0, min(standard, 3.0))
        term.lean += (product - term.lean) * max(4.0 / (term.events + 4), 1 / ROUND)


@step
def _centre_levels(terms: Terms, term: Term, model: Model, settings: Settings) -> None:
    """The cells are too many to go through, but their recent mean and slope are known."""
    share = min(0.25, ROUND / (term.events + 1))
    moved, leaned = term.mean * share, term.lean * share * _slope_share(terms)
    term.shift, term.mean = term.shift + moved, term.mean - moved
    if not settings.intercept:
        term.base += moved
        return
    model.sgd.intercepts += moved
    if leaned:
        source, slopes = axis_at(terms, term.first_axis).source, model.sgd.slopes
        slope = leaned * model.preconditioner.precision[source]
        term.tilt, term.lean = term.tilt + slope, term.lean - leaned
        term.shift -= slope * model.preconditioner.centre[source]
        store(slopes, source * LANES, load(slopes, source * LANES) + slope)


@step
def _knots(terms: Terms, term: Term, row: int) -> tuple[float, float]:
    """A cell's place on the two axes, where θ has a slope for them, from their first knots."""
    columns, across = 1, 0.0
    if term.second_axis != NONE:
        columns = axis_at(terms, term.second_axis).count
        across = _knot(terms, term.second_axis, row % columns)
    return _knot(terms, term.first_axis, row // columns), across


@step
def _knot(terms: Terms, index: int, number: int) -> float:
    """As a share of the axis, so that sums of squares stay finite."""
    axis = axis_at(terms, index)
    knots = terms.pool + axis.knots
    return (knots[number] - knots[0]) / (knots[axis.count - 1] - knots[0]) * axis.has_slope


@step
def _centre_grid(terms: Terms, term: Term, model: Model) -> None:
    """Fit a plane to the cells' changes by weighted least squares, and move it."""
    mass, u, v, z = 1e-9, 0.0, 0.0, 0.0
    uu = uv = vv = uz = vz = 0.0
    is_settled = term.events > YOUTH
    for row in range(term.rows):
        cell, (a, b) = terms.pool + (term.cells + row * term.width), _knots(terms, term, row)
        weight = cell[MASS]
        effect = effect_of(cell, 0.0, variance_of(cell, term)) - is_settled * cell[CENTRED]
        mass, u, v, z = mass + weight, u + weight * a, v + weight * b, z + weight * effect
        uu, uv, vv = uu + weight * a * a, uv + weight * a * b, vv + weight * b * b
        uz, vz = uz + weight * a * effect, vz + weight * b * effect
    u, v, z = u / mass, v / mass, z / mass
    uu, vv = (uu / mass - u * u) * 1.02 + RIDGE, (vv / mass - v * v) * 1.02 + RIDGE
    uv, uz, vz = uv / mass - u * v, uz / mass - u * z, vz / mass - v * z
    determinant = uu * vv - uv * uv
    share = _slope_share(terms) / determinant
    down, across = (uz * vv - vz * uv) * share, (vz * uu - uz * uv) * share
    corner = z - down * u - across * v
    for row in range(term.rows):
        cell, (a, b) = terms.pool + (term.cells + row * term.width), _knots(terms, term, row)
        moved = cell[PRECISION] * (corner + down * a + across * b)
        cell[EVIDENCE] -= moved
        cell[REFERENCE] -= moved * variance_of(cell, term)
        cell[MASS] = cell[MASS] * KEPT + 1e-100
        cell[CENTRED] = effect_of(cell, 0.0, variance_of(cell, term))
    model.sgd.intercepts += corner
    _add_slope(terms, term.first_axis, down, model)
    _add_slope(terms, term.second_axis, across, model)


@step
def _add_slope(terms: Terms, index: int, rise: float, model: Model) -> None:
    if index != NONE and axis_at(terms, index).has_slope:
        axis, sgd = axis_at(terms, index), model.sgd
        knots, place = terms.pool + axis.knots, axis.source * LANES
        slope = rise / (knots[axis.count - 1] - knots[0])
        store(sgd.slopes, place, load(sgd.slopes, place) + slope)
        sgd.intercepts += slope * (model.preconditioner.centre[axis.source] - knots[0])
