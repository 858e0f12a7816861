"""Each term learns its own two variances, by gradient descent on the cost of issued predictions.

The prior rises if errors have the sign of the effects, which were then shrunk too far. The wander
rises if a cell's error has the sign of its latest ones. A term that does not help sees its prior
fall until it has no effect.

What a late label should teach depends on the cells as they were at its prediction. Some of those
predictions therefore leave a ticket, and only their labels move the variances.
"""

import math

from streamfit.model.state import PredictionRecord
from streamfit.model.terms import noise
from streamfit.model.terms.cells import contribution_at, term_at, visit_at
from streamfit.model.terms.state import NONE, Gradient, Lookup, Terms
from streamfit.model.workspace import Workspace
from streamfit.native.jit import inlined_step, step
from streamfit.native.lanes import Doubles

FIRST_PRIOR, LEAST_PRIOR, GREATEST_PRIOR = 0.03, 1e-6, 1e3
FIRST_WANDER, LEAST_WANDER, GREATEST_WANDER = 2e-3, 1e-8, 0.05
PRIOR_RATE, WANDER_RATE = 0.07, 0.03
"""Of the logarithms, for each event with a gradient of the usual size."""
SHRINKAGE = 0.1
"""A prior above the noise's variance falls unless its gradient is at least this."""
SETTLING, SLOWEST = 1000, 0.15
"""The rates fall with the root of a term's age in so many events, down to this share."""
STEP_EVERY = 8
GRADIENT_MEMORY = 500
EFFECT_MEMORY, GAIN_MEMORY = 5000, 50_000
TICKETS = 32
ISSUED_AT, ISSUED_VALUE, GRADIENTS = range(3)
"""A ticket names its prediction, and then has two numbers for each term."""


@step
def issue_ticket(terms: Terms, record: PredictionRecord, lookup: Lookup) -> bool:
    """For a prediction whose label will come later. Say if there was one to be had."""
    ticket = _ticket(terms, record)
    overdue = max(record.model_events - 4.0 * terms.delay - TICKETS, 0.0)
    if not terms.ticket_count or ticket[ISSUED_AT] > overdue:
        return False
    ticket[ISSUED_AT], ticket[ISSUED_VALUE] = record.model_events, record.without_level
    for index in range(terms.term_count):
        part, place = contribution_at(lookup, index), GRADIENTS + 2 * index
        ticket[place], ticket[place + 1] = (
            part.by_prior / term_at(terms, index).prior,
            part.by_wander,
        )
    return True


@step
def _ticket(terms: Terms, record: PredictionRecord) -> Doubles:
    number = int(record.model_events) % max(terms.ticket_count, 1)
    return terms.pool + (terms.tickets + number * (GRADIENTS + 2 * terms.term_count))


@step
def learn(
    terms: Terms,
    issued: PredictionRecord,
    error: float,
    missed: float,
    weight: float,
    lookup: Lookup,
    work: Workspace,
) -> None:
    """Add an event to each term's gradients and averages. `missed` is `noise.issued_error`."""
    delay, scale = work.record.model_events - issued.model_events, weight / (terms.noise + 1e-280)
    ticket, has_ticket = terms.pool, False
    if delay > 0.0:
        terms.delay += (delay - terms.delay) / min(terms.events, 100)
        ticket = _ticket(terms, issued)
        has_ticket = terms.ticket_count > 0 and _redeem(ticket, issued)
    for index in range(terms.term_count):
        term, part = term_at(terms, index), contribution_at(lookup, index)
        if not delay:
            _add(term.by_prior, error * scale * part.by_prior / term.prior)
            _add(term.by_wander, error * scale * part.by_wander)
        elif has_ticket:
            _add(term.by_prior, missed * ticket[GRADIENTS + 2 * index])
            _add(term.by_wander, missed * ticket[GRADIENTS + 2 * index + 1])
        term.events += 1
        young, effect = 4.0 / (term.events + 4), part.effect
        term.mean += (effect - term.mean) * max(young, 1 / GRADIENT_MEMORY)
        term.mean_square += (effect * effect - term.mean_square) * max(young, 1 / EFFECT_MEMORY)
        gain = effect * (2.0 * error + effect) * scale
        term.gain += (gain - term.gain) * max(young, 1 / GAIN_MEMORY)
        cell = visit_at(lookup, index, 0).cell if part.visits else NONE
        term.persistence += ((cell == term.last_cell) - term.persistence) * max(young, 1 / 200)
        term.last_cell = cell


@step
def _redeem(ticket: Doubles, issued: PredictionRecord) -> bool:
    """Say if a ticket is this prediction's, and if so free it."""
    if ticket[ISSUED_AT] != issued.model_events or ticket[ISSUED_VALUE] != issued.without_level:
        return False
    ticket[ISSUED_AT] = 0.0
    return True


@inlined_step
def _add(gradient: Gradient, value: float) -> None:
    gradient.total += value
    gradient.squares += value * value


@step
def take_steps(terms: Terms) -> None:
    correlation = noise.correlation(terms)
    # Errors that persist make one gradient repeat the last, and so overstate the evidence.
    caution = noise.independence(correlation) ** 0.15
    for index in range(terms.term_count):
        term = term_at(terms, index)
        rate = caution * max(math.sqrt(SETTLING / (SETTLING + term.events)), SLOWEST)
        rise = trend(term.by_prior, term.events) - SHRINKAGE * term.prior / (term.prior + 1.0)
        prior = term.prior * _factor(rise * PRIOR_RATE * rate)
        term.prior = max(LEAST_PRIOR, min(prior, GREATEST_PRIOR))
        term.trend = trend(term.by_wander, term.events)
        wander = term.wander * _factor(term.trend * WANDER_RATE * rate)
        term.wander = max(LEAST_WANDER, min(wander, GREATEST_WANDER))
        term.novelty = noise.independence(correlation * term.persistence)


@inlined_step
def trend(gradient: Gradient, events: int) -> float:
    """The gradient since the last step, in its standard deviations. It starts again from 0."""
    averaging = max(STEP_EVERY / (events + 1.0), STEP_EVERY / GRADIENT_MEMORY)
    gradient.mean_square += (gradient.squares - gradient.mean_square) * min(averaging, 1.0)
    gradient.mean_square = max(gradient.mean_square, 1e-100)
    found = gradient.total / math.sqrt(gradient.mean_square + 1e-12)
    gradient.total = gradient.squares = 0.0
    return max(-3.0, min(found, 3.0))


@inlined_step
def _factor(step: float) -> float:
    """The exponential, nearly, of a step for `STEP_EVERY` events."""
    half = step * (math.sqrt(STEP_EVERY) / 2)
    return (1.0 + half) / (1.0 - half)
