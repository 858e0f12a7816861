"""Learning the cells of an event, by a Kalman filter that takes all cells as independent.

The error is shared among them by their variances, so a new or rare cell takes much, and a settled
one little. Variances are in units of the noise's, and so nothing depends on the target's units.
After each visit a cell forgets a little, by its term's `wander`.
"""

from streamfit.model import loss
from streamfit.model.inputs import Job
from streamfit.model.state import AUTO, Model, PredictionRecord, Settings
from streamfit.model.terms import centring, changes, hashing, noise, sampling, variances
from streamfit.model.terms.cells import contribution_at, term_at, visit_at
from streamfit.model.terms.state import (
    EVIDENCE,
    GRID_CELL,
    MASS,
    NONE,
    PRECISION,
    RECENT,
    REFERENCE,
    STAMP,
    Lookup,
    Term,
    Terms,
    Visit,
)
from streamfit.model.workspace import Workspace
from streamfit.native.jit import inlined_step, step

FIRST = 10
"""A model's first errors are θ's, and teach no cell."""
LARGEST_GAIN = 0.35
"""Cells that the next event will meet again take at most this share of an error together, since
θ and the level answer it too."""
SLOWEST_RECENT = 0.03
LAG_BOUND = 6.0
"""A lag's departure counts up to this many standard deviations."""


@step
def learn(
    terms: Terms,
    model: Model,
    issued: PredictionRecord,
    job: Job,
    settings: Settings,
    lookup: Lookup,
    work: Workspace,
) -> bool:
    """Learn from the event that θ has just learned. Its cells are still in `lookup`.

    Say if Python must now look at the terms: one has changed, or their review is due.
    """
    terms.events += 1
    if terms.sample_width and not work.suspects.blamed:
        sampling.observe(terms, lookup)
    weight = noise.weight_of(terms, work)
    is_young = model.steps <= FIRST and settings.optimizer == AUTO
    missed = noise.issued_error(terms, issued, weight, work)
    error = noise.innovation(terms, weight, is_young, work)
    weight = min(weight, 1e-9) if is_young else weight
    spread, pace = _spread(terms, model, error, weight, lookup, work), noise.pace(model)
    for k in range(lookup.lag_count):
        column = int(lookup.lags[k])
        lookup.lag_errors[k] = _lag_error(model, column, work)
    for index in range(terms.term_count):
        term, part = term_at(terms, index), contribution_at(lookup, index)
        for number in range(part.visits):
            visit = visit_at(lookup, index, number)
            if term.first_category != NONE:
                if visit.cell == NONE:
                    visit.cell = hashing.insert(terms, term, visit, job)
                terms.pool[visit.cell + STAMP] = terms.events
            _update(terms, term, visit, error, spread, pace, lookup)
        if term.first_category != NONE and term.first_axis != NONE:
            centring.note_lean(terms, term, part.effect, model, work)
    times = noise.times_counted(model, work) if pace < 1.0 else 1.0
    if times:
        terms.counted += 1
        variances.learn(terms, issued, error, missed * times, weight * times, lookup, work)
        if terms.counted % variances.STEP_EVERY == 0:
            variances.take_steps(terms)
            changes.watch(terms, model, settings, lookup, work)
    if terms.events >= terms.next_centred:
        centring.centre_next(terms, model, settings)
    return terms.events >= terms.next_review or lookup.changed_term != NONE


@step
def _spread(
    terms: Terms, model: Model, error: float, weight: float, lookup: Lookup, work: Workspace
) -> float:
    """The variance of the error: of the noise, the cells and θ. More of it makes a smaller step."""
    persistent = 0.0
    for index in range(terms.term_count):
        persistent += term_at(terms, index).persistence * contribution_at(lookup, index).variance
    of_theta = 2.0 * model.sgd.uncertainty * min(abs(work.distance), 1e3)
    spread = max(1.0 / weight + work.effects_variance + of_theta, persistent / LARGEST_GAIN)
    if work.link:
        longest = loss.longest_step(work.link, work.label, work.record.without_level)
        spread = max(spread, work.effects_variance * abs(error) / longest)
    return spread


@step
def _lag_error(model: Model, column: int, work: Workspace) -> float:
    departure = work.row[column] - model.preconditioner.centre[column]
    scaled = abs(departure * model.preconditioner.precision[column])
    return departure * min(1.0, LAG_BOUND / (scaled + 1e-9))


@inlined_step
def _update(
    terms: Terms, term: Term, visit: Visit, error: float, spread: float, pace: float, lookup: Lookup
) -> None:
    cell, weight, variance = terms.pool + visit.cell, visit.weight, visit.variance
    # The event as a measurement of this cell alone, with all the others as noise.
    share = term.novelty * weight / max(spread - weight * weight * variance, 1e-6 * spread)
    precision = cell[PRECISION] + share * weight
    kept = 1.0 / (1.0 + pace * term.wander * term.novelty * weight * weight * precision)
    measured = weight * (visit.effect + visit.offset) + error
    if term.first_category == NONE:
        cell[MASS] += weight
        for k in range(term.width - GRID_CELL):
            usual, departure = cell[GRID_CELL + k], lookup.lag_errors[k]
            cell[GRID_CELL + k] = (usual + share * (weight * usual * variance + departure)) * kept
            measured += lookup.lag_slopes[k] * departure
    cell[PRECISION], cell[EVIDENCE] = precision * kept, (cell[EVIDENCE] + share * measured) * kept
    gain = min(max(share * variance, SLOWEST_RECENT * pace * weight), 0.5)
    cell[RECENT] += (error - cell[RECENT]) * gain
    if term.change < changes.SUSPECTED:
        cell[REFERENCE] += (visit.effect - cell[REFERENCE]) * (2.0 * gain)
