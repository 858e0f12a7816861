"""The SGD step: the textbook rule, and the default that needs no tuning.

The default keeps θ in the user's units, and differs from the textbook in three ways.

1. The gradient is taken at the features' centre and multiplied by their inverse covariance, so
   one step size suits every feature, whatever its units and correlations.
2. The step is implicit: it uses the error that is left after it, and so cannot overshoot.
3. Eight step sizes run side by side, one in each lane, and θ is their blend by recent cost.
   Small steps win while the stream is steady, and large ones after a change.
"""

import math

from streamfit.model.moments import clear
from streamfit.model.preconditioner import CACHED_SIZE, precondition, precondition_wide
from streamfit.model.state import Model, PredictionRecord, Settings, Sgd
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import (
    LANES,
    Doubles,
    Lanes,
    at_least,
    clipped,
    from_tuple,
    largest,
    load,
    repeat,
    replaced,
    store,
    total,
)

RATES = (1e-4, 2e-4, 3.5e-4, 6e-4, 1.1e-3, 2e-3, 4e-3, 7e-3)
"""Larger steps would predict a little better, but θ would chase what the level is there for."""
YOUNG_RATES = (1.0, 1.0, 1.3, 1.7, 2.2, 3.0, 4.0, 6.0)
"""Over the number of events, floors for the rates. 1 is as in recursive least squares, which is
best in much noise. More forgets the first guess sooner, which is best in little."""
_ROOTS, _YOUNG_ROOTS = tuple(map(math.sqrt, RATES)), tuple(map(math.sqrt, YOUNG_RATES))
MEMORY = 200
"""The events over which costs and the size of errors are averaged."""
BLEND_EVERY = 16
STEP_BOUND = 6.0
"""The longest step, in the distances by which a lane jitters when it is at rest."""
ERROR_BOUND = 20.0
"""Errors count up to this many times their root mean square, so one absurd label picks no lane."""
HUBER_BOUND = 1.345 * math.sqrt(math.pi / 2)
"""The usual 1.345 standard deviations, in mean absolute errors."""
LAGGING = 1.5
"""A lane whose cost is this many times the best starts again from the blend."""
LARGEST_ERROR = 1e110
"""No label is near this, and squares and slopes that are made from it stay finite."""


@step
def predict(model: Model, work: Workspace) -> Lanes:
    """Each lane's θ·x for `work.row`. This leaves its distance from the centre in `deviation`."""
    deviation, slopes = work.deviation, model.sgd.slopes
    for j in range(0, model.stride, LANES):
        store(deviation, j, load(work.row, j) - load(model.preconditioner.centre, j))
    # Two sums, so that neither waits for the other. Row 0, the target's, is all zeros.
    predictions, others = model.sgd.intercepts, repeat(0.0)
    for j in range(0, model.size - 1, 2):
        predictions += load(slopes, j * LANES) * deviation[j]
        others += load(slopes, (j + 1) * LANES) * deviation[j + 1]
    if model.size & 1:
        predictions += load(slopes, (model.size - 1) * LANES) * deviation[model.size - 1]
    return predictions + others


@step
def plain_step(
    model: Model, error: float, weight: float, settings: Settings, work: Workspace
) -> None:
    """θ ← θ − A·(h(x) − y)·x, the same in every lane."""
    sgd, rate = model.sgd, settings.learning_rate
    if settings.huber:
        bound = _huber_bound(model, error)
        error = max(-bound, min(error, bound))
    pull = weight * error
    sgd.intercepts += rate * pull * settings.intercept
    for j in range(1, model.size):
        slope = load(sgd.slopes, j * LANES)
        store(sgd.slopes, j * LANES, slope + rate * (pull * work.row[j] - settings.l2 * slope))


@step
def auto_step(
    model: Model, errors: Lanes, weight: float, settings: Settings, work: Workspace
) -> None:
    """Move each lane against its own error."""
    sgd, size, slopes, direction = model.sgd, model.size, model.sgd.slopes, work.direction
    distance = precondition(model, work) if size <= CACHED_SIZE else precondition_wide(model, work)
    leverage = abs(distance) + settings.intercept
    if not 0.0 < leverage < LARGEST_ERROR**2:
        return

    bound = _huber_bound(model, total(errors * sgd.shares)) if settings.huber else LARGEST_ERROR
    errors = clipped(errors, min(bound, LARGEST_ERROR))
    roots = _root_rates(model)
    pulls = errors * roots * weight / (1.0 + roots * roots * (weight * leverage))
    # A lane jitters by about √rate errors, measured in the features' usual spread. A few times
    # that can undo a slope that was only noise, but lets no wild value spoil a true one.
    reach = (STEP_BOUND * max(weight, 1.0)) ** 2 * sgd.error_scale
    if reach and largest(pulls * pulls) * leverage > reach:
        pulls = clipped(pulls, math.sqrt(reach / leverage))
    moves = pulls * roots
    sgd.intercepts += moves * float(settings.intercept)
    for j in range(1, size):
        store(slopes, j * LANES, load(slopes, j * LANES) + moves * direction[j])


@step
def update_costs(
    model: Model, given: PredictionRecord, weight: float, settings: Settings, work: Workspace
) -> None:
    """Charge each lane for the prediction that it gave, and now and then blend them anew."""
    sgd, errors = model.sgd, work.row[0] - given.lanes
    error = work.row[0] - work.record.without_level
    # Until an error has been seen there is nothing to measure one by.
    bound = ERROR_BOUND * math.sqrt(sgd.error_scale) if sgd.error_scale else LARGEST_ERROR
    gain = min(weight * _gain(model), 1.0)
    if abs(error) > LARGEST_ERROR and gain > 1e-3:
        # Values hundreds of orders of magnitude apart can do this, and a fresh start is quicker.
        clear(sgd.slopes, model.size * LANES)
        sgd.intercepts = repeat(0.0)
    size = min(bound, abs(error), LARGEST_ERROR)
    sgd.error_scale += (size * size - sgd.error_scale) * gain
    if sgd.error_scale < 1e-280:
        sgd.error_scale = 0.0
    if settings.huber:
        bound = min(bound, 2.0 * HUBER_BOUND * sgd.typical_error)
    errors = clipped(errors, bound)
    sgd.costs += (errors * errors - sgd.costs) * gain
    if model.steps % BLEND_EVERY == 0:
        _blend(sgd, model.size)
        if settings.l2:
            _shrink(model, settings.l2, work)


@step
def coefficients(model: Model, theta: Doubles) -> None:
    """Write the blended θ in the user's units, with the intercept first."""
    sgd = model.sgd
    theta[0] = total(sgd.intercepts * sgd.shares)
    for j in range(1, model.size):
        theta[j] = total(load(sgd.slopes, j * LANES) * sgd.shares)
        theta[0] -= theta[j] * model.preconditioner.centre[j]


@step
def _root_rates(model: Model) -> Lanes:
    """The square root of each lane's step size."""
    if model.steps * RATES[0] > YOUNG_RATES[0]:
        return from_tuple(_ROOTS)
    young = from_tuple(_YOUNG_ROOTS) * (1.0 / math.sqrt(model.steps - 1 + 1e-12))
    return at_least(from_tuple(_ROOTS), young)


@step
def _gain(model: Model) -> float:
    """The gain of an average over `MEMORY` events, or over the latest quarter of a short life."""
    return 1.0 / MEMORY if model.steps >= 4 * MEMORY else 1.0 / (1.0 + model.steps // 4)


@step
def _huber_bound(model: Model, error: float) -> float:
    sgd = model.sgd
    bound = HUBER_BOUND * sgd.typical_error if sgd.typical_error > 1e-140 else LARGEST_ERROR
    sgd.typical_error += (min(2.0 * bound, abs(error)) - sgd.typical_error) * _gain(model)
    return bound


@step
def _blend(sgd: Sgd, size: int) -> None:
    sgd.costs = at_least(sgd.costs, repeat(1e-280))
    best = -largest(0.0 - sgd.costs)
    # The likelihood of each lane over `MEMORY` events is about this power of its relative cost.
    shares = at_least(best / sgd.costs, repeat(0.1))
    for _ in range(7):
        shares *= shares
    sgd.shares = shares / total(shares)
    for lane in range(LANES):
        if sgd.costs[lane] > LAGGING * best:
            sgd.costs = replaced(sgd.costs, lane, best * 1.1)
            sgd.intercepts = replaced(sgd.intercepts, lane, total(sgd.intercepts * sgd.shares))
            for j in range(1, size):
                sgd.slopes[j * LANES + lane] = total(load(sgd.slopes, j * LANES) * sgd.shares)


@step
def _shrink(model: Model, l2: float, work: Workspace) -> None:
    """Take the penalty's steps for the last `BLEND_EVERY` events at once."""
    slopes, inverse, pulls = model.sgd.slopes, model.preconditioner.inverse, work.matrix
    roots = _root_rates(model)
    rates = clipped(roots * roots * float(BLEND_EVERY), 1.0) * l2
    for i in range(1, model.size):
        pull = repeat(0.0)
        for j in range(1, model.size):
            pull += load(slopes, j * LANES) * inverse[i * model.stride + j]
        store(pulls, i * LANES, pull)
    for i in range(1, model.size):
        store(slopes, i * LANES, load(slopes, i * LANES) - load(pulls, i * LANES) * rates)
