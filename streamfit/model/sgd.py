"""The SGD step: `plain_step` is the textbook rule, and `auto_step` the default.

The default needs no tuning. It keeps θ in the user's units, and differs in three ways.

1. The gradient is taken at the features' centre and multiplied by their inverse covariance (see
   `preconditioner`), so one step size suits every feature, whatever its units and correlations.
2. The step is implicit: it uses the error that is left after it, and so cannot overshoot.
3. Eight step sizes run side by side, one in each SIMD lane, and θ is their blend by recent cost.
   Small steps win while the stream is steady, and large ones after a change.

Under a link, the label is the working response, and the weight has the curvature in it (see
`loss`). That makes this a natural gradient. Rare outcomes tell little, so the steps then slow down.

The event is in `work.row`, and its present prediction in `work.record`. `tests/naive.py` has the
same algorithm in plain NumPy.
"""

import math

from streamfit.model import loss
from streamfit.model.moments import clear
from streamfit.model.state import Model, Settings
from streamfit.model.workspace import Workspace
from streamfit.native import lanes
from streamfit.native.jit import inlined_step, step
from streamfit.native.lanes import LANES, Doubles, Lanes, load, repeat, store, total

RATES = (1e-4, 2e-4, 3.5e-4, 6e-4, 1.1e-3, 2e-3, 4e-3, 7e-3)
"""Larger steps would predict a little better, but θ would follow noise that the level handles."""
EARLY_RATES = (1.0, 1.0, 1.3, 1.7, 2.2, 3.0, 4.0, 6.0)
"""Divided by the number of events, these are floors for the rates. 1 is as in recursive least
squares, and is best in much noise. More forgets the starting θ sooner, and is best in little."""
_ROOTS, _EARLY_ROOTS = tuple(map(math.sqrt, RATES)), tuple(map(math.sqrt, EARLY_RATES))
MEMORY = 200
"""The events over which costs and the size of errors are averaged."""
BLEND_EVERY = 16
STEP_BOUND = 6.0
"""The longest step, as a multiple of the distance by which a converged lane jitters."""
ERROR_BOUND = 20.0
"""Errors count up to this many times their root mean square, so one absurd label picks no lane."""
HUBER_BOUND = 1.345 * math.sqrt(math.pi / 2)
"""The usual 1.345 standard deviations, in mean absolute errors."""
LAGGING = 1.5
"""A lane whose cost is this many times the best starts again from the blend."""
FULL_PACE = 0.22
"""Where an event tells less than this of η, the rates are lower and the costs' memory longer."""
LARGEST_DISPERSION = 4.0
"""More than this may come from a change, which must not slow the steps down."""
PRIOR_PER_COLUMN = 0.25
"""In units of curvature. Without a prior, the first few labels would be fitted with certainty."""
CURVATURE_MEMORY = 1000
LARGEST_ERROR = 1e110
"""No label is near this, and squares and slopes that are made from it stay finite."""


@inlined_step
def deviate(model: Model, work: Workspace) -> None:
    """Write `work.row` less the centre to `work.deviation`."""
    for j in range(0, model.stride, LANES):
        store(work.deviation, j, load(work.row, j) - load(model.preconditioner.centre, j))
    for j in range(model.size if work.has_unseen else 0):
        work.deviation[j] += work.stand_ins[j]


@inlined_step
def predict(model: Model, work: Workspace) -> Lanes:
    """Each lane's θ·x for `work.deviation`."""
    deviation, slopes = work.deviation, model.sgd.slopes
    # Two sums, so that neither waits for the other. Row 0, the target's, is all zeros.
    predictions, others = model.sgd.intercepts, repeat(0.0)
    for j in range(0, model.size - 1, 2):
        predictions += load(slopes, j * LANES) * deviation[j]
        others += load(slopes, (j + 1) * LANES) * deviation[j + 1]
    if model.size & 1:
        predictions += load(slopes, (model.size - 1) * LANES) * deviation[model.size - 1]
    return predictions + others


@step
def plain_step(model: Model, weight: float, settings: Settings, work: Workspace) -> None:
    """θ ← θ − A·(h(x) − y)·x, the same in every lane."""
    sgd, rate, error = model.sgd, settings.learning_rate, work.label - work.record.value
    if settings.huber:
        bound = _huber_bound(model, error)
        error = max(-bound, min(error, bound))
    error *= weight
    sgd.intercepts += rate * error * settings.intercept
    for j in range(1, model.size):
        slope = load(sgd.slopes, j * LANES)
        store(sgd.slopes, j * LANES, slope + rate * (error * work.row[j] - settings.l2 * slope))


@step
def relative_curvature(model: Model, curvature: float, robust_weight: float) -> float:
    """Take an event's curvature into the mean, and give it as a multiple of that."""
    sgd, gain = model.sgd, robust_weight / min(model.steps, CURVATURE_MEMORY)
    sgd.curvature += (curvature - sgd.curvature) * gain
    sgd.pace = min(sgd.curvature / (FULL_PACE * min(dispersion(model), LARGEST_DISPERSION)), 1.0)
    sgd.prior_steps = (1.0 + PRIOR_PER_COLUMN * model.size) / sgd.curvature
    return curvature / sgd.curvature


@step
def dispersion(model: Model) -> float:
    """Under a link, how many times noisier the labels are than their curvature says."""
    return max(model.sgd.error_scale * model.sgd.curvature, 1.0)


@step
def huber_weight(model: Model, error: float) -> float:
    """The share of an error that clipping leaves."""
    bound = HUBER_BOUND * model.sgd.typical_error
    return bound / abs(error) if abs(error) > bound > 0.0 else 1.0


@step
def auto_step(model: Model, weight: float, settings: Settings, work: Workspace) -> None:
    """Take one preconditioned, implicit SGD step in each lane, on that lane's own error."""
    sgd, size, slopes, direction = model.sgd, model.size, model.sgd.slopes, work.direction
    leverage = abs(work.distance) + settings.intercept
    if not 0.0 < leverage < LARGEST_ERROR**2:
        return
    errors = work.row[0] - work.record.lanes
    bound = _huber_bound(model, total(errors * sgd.shares)) if settings.huber else LARGEST_ERROR
    errors = lanes.clipped(errors, min(bound, LARGEST_ERROR))
    roots = _root_rates(model)
    scaled = errors * roots * weight / (1.0 + roots * roots * (weight * leverage))
    # A lane jitters by about √rate errors, measured in the features' standard deviations. A few
    # times that can undo a slope that was only noise, but lets no outlier spoil a true one.
    limit = (STEP_BOUND * max(weight, 1.0)) ** 2 * sgd.error_scale
    if limit and lanes.any_above(scaled * scaled * leverage, limit):
        scaled = lanes.clipped(scaled, math.sqrt(limit / leverage))
    moves = scaled * roots
    if work.link:
        # The step is implicit only in the linearised loss, which at a high leverage is not enough.
        longest = loss.longest_step(work.link, work.label, work.record.without_level)
        moves = lanes.clipped(moves, longest / leverage)
    sgd.intercepts += moves * float(settings.intercept)
    for j in range(1, size):
        store(slopes, j * LANES, load(slopes, j * LANES) + moves * direction[j])


@step
def update_costs(model: Model, errors: Lanes, weight: float, huber: int, work: Workspace) -> None:
    """Average each lane's squared error on the prediction that it issued."""
    sgd, error = model.sgd, work.row[0] - work.record.without_level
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
    if huber:
        bound = min(bound, 2.0 * HUBER_BOUND * sgd.typical_error)
    errors = lanes.clipped(errors, bound)
    sgd.costs += (errors * errors - sgd.costs) * gain


@step
def coefficients(model: Model, theta: Doubles) -> None:
    """Write the blended θ in the user's units, with the intercept first."""
    sgd = model.sgd
    theta[0] = total(sgd.intercepts * sgd.shares)
    for j in range(1, model.size):
        theta[j] = total(load(sgd.slopes, j * LANES) * sgd.shares)
        theta[0] -= theta[j] * model.preconditioner.centre[j]


@inlined_step
def _root_rates(model: Model) -> Lanes:
    """The square root of each lane's step size."""
    if model.sgd.curvature:
        early = lanes.from_tuple(_EARLY_ROOTS) / math.sqrt(model.steps - 1 + model.sgd.prior_steps)
        return lanes.at_least(lanes.from_tuple(_ROOTS) * math.sqrt(model.sgd.pace), early)
    if model.steps * RATES[0] > EARLY_RATES[0]:
        return lanes.from_tuple(_ROOTS)
    early = lanes.from_tuple(_EARLY_ROOTS) * (1.0 / math.sqrt(model.steps - 1 + 1e-12))
    return lanes.at_least(lanes.from_tuple(_ROOTS), early)


@inlined_step
def _gain(model: Model) -> float:
    """The gain of an average over `MEMORY` events, or at first over a quarter of all so far."""
    if model.sgd.curvature:
        return max(model.sgd.pace / MEMORY, 1.0 / (1.0 + model.steps // 4))
    return 1.0 / MEMORY if model.steps >= 4 * MEMORY else 1.0 / (1.0 + model.steps // 4)


@step
def _huber_bound(model: Model, error: float) -> float:
    sgd = model.sgd
    bound = HUBER_BOUND * sgd.typical_error if sgd.typical_error > 1e-140 else LARGEST_ERROR
    sgd.typical_error += (min(2.0 * bound, abs(error)) - sgd.typical_error) * _gain(model)
    return bound


@step
def blend(model: Model) -> None:
    """Give each lane a share of θ by its recent cost."""
    sgd = model.sgd
    sgd.costs = lanes.at_least(sgd.costs, repeat(1e-280))
    best = -lanes.largest(0.0 - sgd.costs)
    # The likelihood of each lane over `MEMORY` events is about this power of its relative cost.
    costs = sgd.costs
    if sgd.curvature:
        # These costs cover more events, and their differences are in units of the dispersion.
        costs = best + (costs - best) * (min(best * sgd.curvature, 1.0) / sgd.pace)
    shares = lanes.at_least(best / costs, repeat(0.1))
    for _ in range(7):
        shares *= shares
    sgd.shares = shares / total(shares)
    roots = _root_rates(model)
    sgd.uncertainty = total(roots * roots * sgd.shares) / 2
    for lane in range(LANES):
        if sgd.costs[lane] > LAGGING * best:
            sgd.costs = lanes.replaced(sgd.costs, lane, best * 1.1)
            blended = total(sgd.intercepts * sgd.shares)
            sgd.intercepts = lanes.replaced(sgd.intercepts, lane, blended)
            for j in range(1, model.size):
                sgd.slopes[j * LANES + lane] = total(load(sgd.slopes, j * LANES) * sgd.shares)


@step
def apply_penalty(model: Model, l2: float, work: Workspace) -> None:
    """Take the penalty's steps for the last `BLEND_EVERY` events at once."""
    slopes, inverse, gradients = model.sgd.slopes, model.preconditioner.inverse, work.matrix
    roots = _root_rates(model)
    rates = lanes.clipped(roots * roots * float(BLEND_EVERY), 1.0) * l2
    if model.sgd.curvature:
        rates = rates / model.sgd.curvature
    for i in range(1, model.size):
        gradient = repeat(0.0)
        for j in range(1, model.size):
            gradient += load(slopes, j * LANES) * inverse[i * model.stride + j]
        store(gradients, i * LANES, gradient)
    for i in range(1, model.size):
        store(slopes, i * LANES, load(slopes, i * LANES) - load(gradients, i * LANES) * rates)
