"""Learning the cells of an event, by a Kalman filter that takes all cells as independent.

The error is shared among them by their variances, so a new or rare cell takes much, and a settled
one little. Variances are in units of the noise's, and so nothing depends on the target's units.
After each visit a cell forgets a little, by its term's `wander`.
"""

import math

from streamfit.model import loss
from streamfit.model.inputs import Job
from streamfit.model.state import AUTO, Model, PredictionRecord, Settings
from streamfit.model.terms import centring, changes, hashing, sampling, variances
from streamfit.model.terms.cells import contribution_at, term_at, visit_at
from streamfit.model.terms.state import (
    CELL,
    EVIDENCE,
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
MEMORY = 200
CORRELATION_MEMORY = 500
ERROR_BOUND = 4.0
"""In standard deviations. Under a link the loss has bounded the error."""
LEVEL_SHARE = 0.5
"""Cells learn the error less this share of the level. With none they would store passing errors,
and with all of it the two would chase each other."""
LARGEST_GAIN = 0.35
"""Cells that the next event will meet again take at most this share of an error together, since
θ and the level answer it too."""
SLOWEST_RECENT = 0.03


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
    averaging = 1.0 / min(1.0 + terms.events / 4, MEMORY)
    terms.mean_weight += (work.working_weight - terms.mean_weight) * averaging
    # A probability's weight is at most 1/4, and the prior should not widen as positives get rare.
    weight = work.working_weight / max(terms.mean_weight, 0.25)
    error = work.residual + LEVEL_SHARE * (work.residual_with_level - work.residual)
    if (model.steps <= FIRST and settings.optimizer == AUTO) or terms.noise <= 1e-280:
        terms.noise += (min(error * error, 1e200) * weight - terms.noise) * averaging
        terms.issued_noise, error = terms.noise, 0.0
        weight = min(weight, 1e-9)
    spread = 1.0 / weight + work.effects_variance
    error = _bounded(terms, error, weight, spread, averaging, work)

    persistent = 0.0
    for index in range(terms.term_count):
        persistent += term_at(terms, index).persistence * contribution_at(lookup, index).variance
    spread += model.sgd.uncertainty * min(abs(work.distance), 1e3) * 2.0
    spread = max(spread, persistent * (1.0 / LARGEST_GAIN))
    if work.link:
        longest = loss.longest_step(work.link, work.label, work.record.without_level)
        spread = max(spread, work.effects_variance * abs(error) / longest)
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
            _update(terms, term, visit, error, spread, lookup)
    variances.learn(terms, issued, error, weight, lookup, work)
    if terms.events % variances.STEP_EVERY == 0:
        variances.take_steps(terms)
        changes.watch(terms, model, settings, lookup, work)
    if settings.intercept and terms.events >= terms.next_centred:
        centring.centre_next(terms, model)
    return terms.events >= terms.next_review or lookup.changed_term != NONE


@step
def _bounded(
    terms: Terms, error: float, weight: float, spread: float, averaging: float, work: Workspace
) -> float:
    """Bound an error, and learn the size of errors and how far they persist."""
    bound = ERROR_BOUND * math.sqrt(terms.noise * spread)
    if error:
        square = min(error * error, 1e200) * weight
        square = square if work.link else min(square, 6.0 * bound * bound * weight)
        terms.noise += (square - terms.noise) * averaging
    error = error if work.link else max(-bound, min(error, bound))
    standard = max(
        -ERROR_BOUND, min(error * math.sqrt(weight / (terms.noise + 1e-280)), ERROR_BOUND)
    )
    step = standard * terms.last_error - terms.correlation * (standard**2 + terms.last_error**2) / 2
    terms.correlation += step / min(8.0 + terms.events / 4, CORRELATION_MEMORY)
    terms.last_error = standard
    return error


@step
def _lag_error(model: Model, column: int, work: Workspace) -> float:
    departure = work.row[column] - model.preconditioner.centre[column]
    scaled = abs(departure * model.preconditioner.precision[column])
    return departure * min(1.0, 6.0 / (scaled + 1e-9))


@inlined_step
def _update(
    terms: Terms, term: Term, visit: Visit, error: float, spread: float, lookup: Lookup
) -> None:
    cell, weight, variance = terms.pool + visit.cell, visit.weight, visit.variance
    # The event as a measurement of this cell alone, with all the others as noise.
    share = term.novelty * weight / max(spread - weight * weight * variance, 1e-6 * spread)
    precision = cell[PRECISION] + share * weight
    kept = 1.0 / (1.0 + term.wander * term.novelty * weight * weight * precision)
    measured = weight * (visit.effect + term.shift) + error
    if term.first_category == NONE:
        for k in range(term.width - CELL):
            usual, departure = cell[CELL + k], lookup.lag_errors[k]
            cell[CELL + k] = (usual + share * (weight * usual * variance + departure)) * kept
            measured += lookup.lag_slopes[k] * departure
    cell[PRECISION], cell[EVIDENCE] = precision * kept, (cell[EVIDENCE] + share * measured) * kept
    gain = min(max(share * variance, SLOWEST_RECENT * weight), 0.5)
    cell[RECENT] += (error - cell[RECENT]) * gain
    if term.change < changes.SUSPECTED:
        cell[REFERENCE] += (visit.effect - cell[REFERENCE]) * (2.0 * gain)
