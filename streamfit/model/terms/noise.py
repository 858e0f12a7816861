"""The errors that cells learn from: their size, and how far they persist.

Part of an error only repeats the one before, and cells that stored it would be wrong at their next
visit. So they learn what is new in it. Persistence is measured on the predictions that were issued:
later ones have followed the errors, and would hide it.
"""

import math

from streamfit.model import draws, loss
from streamfit.model.state import Model, PredictionRecord
from streamfit.model.terms.state import Terms
from streamfit.model.workspace import Workspace
from streamfit.native.jit import inlined_step, step

MEMORY, CORRELATION_MEMORY = 200, 500
BOUND = 4.0
"""Errors count up to this many standard deviations. Under a link the loss has bounded them."""
REPEATED = 0.35
"""The share of the expected repeat that is taken out. With all of it, cells would be slow to learn
what really lasts."""
LARGEST_CORRELATION = 0.97
LEAST_WEIGHT = 0.25
"""A probability's weight is at most this, and priors should not widen as positives get rare."""
COMMON_PER_RARE = 8.0
"""Where an outcome is rare, the variances learn from about this many others for each."""
_TINY = 1e-280


@inlined_step
def _averaging(terms: Terms) -> float:
    return 1.0 / min(1.0 + terms.events / 4, MEMORY)


@inlined_step
def correlation(terms: Terms) -> float:
    return max(0.0, min(terms.correlation, LARGEST_CORRELATION))


@inlined_step
def independence(correlation: float) -> float:
    """What an event is worth to a least-squares estimate, if errors are so correlated."""
    return (1.0 - correlation) / (1.0 + correlation)


@step
def weight_of(terms: Terms, work: Workspace) -> float:
    """The event's weight, as a multiple of the usual one."""
    terms.mean_weight += (work.working_weight - terms.mean_weight) * _averaging(terms)
    return work.working_weight / max(terms.mean_weight, LEAST_WEIGHT)


@inlined_step
def pace(model: Model) -> float:
    """How much an event tells, as a share of what the cells' rates were made for."""
    return min(model.sgd.curvature * COMMON_PER_RARE, 1.0) if model.sgd.curvature else 1.0


@step
def times_counted(model: Model, work: Workspace) -> float:
    """Where an outcome is rare, the variances learn from it and from a sample of the others.

    Their gradients are scaled by their recent sizes. Between two rare outcomes those are tiny and
    all of one sign, and would drive every variance to its limit.
    """
    is_common = (work.label > 0.0) == (work.link == loss.LOGIT and work.mean > 0.5)
    kept = max(pace(model), min(COMMON_PER_RARE * loss.variance(work.link, work.mean), 1.0))
    return draws.is_drawn(model.events, draws.FOR_TERMS, kept) / kept if is_common else 1.0


@step
def innovation(terms: Terms, weight: float, is_young: bool, work: Workspace) -> float:
    """What is new in the event's error, within bounds. It is 0 until the noise is known."""
    is_known = terms.noise > _TINY and not is_young
    error = work.residual - REPEATED * correlation(terms) * terms.last_residual
    bound = BOUND * math.sqrt(terms.noise * (1.0 / weight + work.effects_variance))
    terms.noise = _averaged(terms, terms.noise, error, weight, bound, work.link)
    terms.last_residual = max(-bound, min(work.residual, bound))
    if not is_known:
        return 0.0
    return error if work.link else max(-bound, min(error, bound))


@step
def issued_error(terms: Terms, issued: PredictionRecord, weight: float, work: Workspace) -> float:
    """The error of the prediction that was issued for the event, over its variance."""
    error = work.residual
    if work.record.model_events > issued.model_events:
        error = (work.label - issued.value) / (work.working_weight if work.link else 1.0)
    bound = BOUND * math.sqrt(terms.issued_noise / weight)
    terms.issued_noise = _averaged(terms, terms.issued_noise, error, weight, bound, work.link)
    precision = weight / (terms.issued_noise + _TINY)
    now, before = max(-BOUND, min(error * math.sqrt(precision), BOUND)), terms.last_issued
    step = now * before - terms.correlation * (now * now + before * before) / 2
    terms.correlation += step / min(8.0 + terms.events / 4, CORRELATION_MEMORY)
    terms.last_issued = now
    return error * precision if work.link else now * math.sqrt(precision)


@inlined_step
def _averaged(
    terms: Terms, mean_square: float, error: float, weight: float, bound: float, link: int
) -> float:
    """A mean square with one more error in it. A link tells the least that it can be."""
    least = 1.0 / max(terms.mean_weight, LEAST_WEIGHT) if link else 0.0
    square = min(error * error, 1e200) * weight
    if link == loss.LOGIT or mean_square <= _TINY:
        return least if link == loss.LOGIT else max(square, least)
    square = square if link else min(square, 6.0 * bound * bound * weight)
    return max(mean_square + (square - mean_square) * _averaging(terms), least)
