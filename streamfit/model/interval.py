"""The 90% interval: the expected size of this event's error, times a calibrated factor.

The size has three parts.

1. A scale, which is a moving average of past errors.
2. A ratio for this event, from a regression of the errors' log size on the features, on their
   distances from the centre, and on the prediction.
3. An allowance for the leverage, since θ is less sure far from the data.

Eight such models run side by side, with long and short memories and with and without the ratio.
They are blended by their recent cost, so on a steady stream with even noise the width stands still.
While that is so, a sample of the events is enough for them, which saves most of their time.

The factor rises on each miss and falls on each hit. It settles where one event in ten misses,
whatever the errors' distribution. A model with seasons has a second such factor for each of 24
phases of the shortest, so that rush hours are covered as often as nights.

For counts, the size is also in proportion to the root of the prediction, and the bounds are whole
numbers. A probability has no interval.
"""

import math

import numpy as np

from streamfit.model import loss
from streamfit.model.state import PHASES, Model, PredictionRecord
from streamfit.model.workspace import Workspace
from streamfit.native import lanes
from streamfit.native.jit import inlined_step, step
from streamfit.native.lanes import LANES, load, repeat, store, total

FIRST = 10
"""A model that has learned fewer events gives no interval."""
MISSES = 0.1
STANDARD_DEVIATIONS = 1.645
"""In the half-width, if errors are normal."""

GAINS = (1 / 2000, 1 / 200, 1 / 20, 1 / 2000, 1 / 200, 1 / 50, 1 / 15, 1 / 5)
USES_RATIO = (0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0, 1.0)
TEACHER = 4
"""The lane by whose misses the regression learns."""
RATE = 3e-3
LARGEST_LOG_RATIO = 3.0
ERROR_BOUND = 10.0
"""An error counts up to this many half-widths."""
COST_MEMORY = 1000
BLEND_EVERY = 16
PROMPT_GAIN, LATE_GAIN = 0.002, 0.005
"""Of the factor, for prompt labels and for late ones."""
PHASE_GAIN, LARGEST_PHASE_FACTOR = 0.02, 5.0
FARTHEST = 3.0
"""The regression's inputs count up to this many standard deviations."""
TINY = 1e-140
SMALL_COUNT = 0.5
"""Below this mean, even the narrowest interval holds over 90%, so its hits teach nothing."""
POISSON_SIZE = 0.8
"""A Poisson count's mean absolute error, over the root of its mean."""

IS_STEADY = (1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
STEADY_FROM, STEADY_SHARE = 2000, 0.7
"""If those lanes have this share, they get all of it."""
STEADY_SAMPLING = 11
RECENT_GAIN, STEADY_WITHIN = 1 / 50, 0.25
"""The lanes then learn from one event in so many, unless recent errors stray by this share."""


@inlined_step
def _factor(model: Model, work: Workspace) -> float:
    state = model.interval
    return state.quantile if work.phase < 0 else state.quantile * state.phase_factors[work.phase]


@inlined_step
def predict(model: Model, record: PredictionRecord, work: Workspace) -> None:
    """Give an interval to the prediction in `record`, of the event in `work.deviation`."""
    if work.link:
        _predict_count(model, record, work)
        return
    state, variance = model.interval, model.sgd.uncertainty * work.distance + work.effects_variance
    allowance = 1.0 + variance / 2
    if not 0.0 <= variance < 0.1:
        allowance = math.sqrt(1.0 + min(abs(variance), 1e4))
    size = state.even_scale
    if state.uneven_scale:
        size += state.uneven_scale * _ratio(model, record.value, work)
    record.error_scale, work.allowance = size * allowance, allowance
    is_known = model.events >= FIRST and state.events >= FIRST // 2
    record.half_width = _factor(model, work) * record.error_scale if is_known else math.nan


@step
def _predict_count(model: Model, record: PredictionRecord, work: Workspace) -> None:
    state, sgd, variance = model.interval, model.sgd, loss.variance(loss.LOG, record.value)
    record.half_width = math.nan
    if work.link == loss.LOG:
        share = sgd.uncertainty * abs(work.distance) * variance / (sgd.curvature + variance / 100)
        work.allowance = math.sqrt(variance * (1.0 + min(share + work.effects_variance, 1e4)))
        size = state.even_scale + state.uneven_scale * _ratio(model, record.value, work)
        record.error_scale = (size if state.events >= FIRST // 2 else POISSON_SIZE) * work.allowance
        record.half_width = (
            _factor(model, work) * record.error_scale if model.events >= FIRST else math.nan
        )


@inlined_step
def bounds(record: PredictionRecord, work: Workspace) -> tuple[float, float]:
    lower, upper = record.value - record.half_width, record.value + record.half_width
    if work.link:
        return 0.0 if lower < 0.0 else np.floor(lower), np.ceil(upper)
    return lower, upper


@inlined_step
def reach(label: float, issued: PredictionRecord, work: Workspace) -> float:
    """The half-width from which `bounds` hold the label."""
    if work.link:
        return float(max(np.ceil(label) - issued.value, issued.value - np.floor(label))) - 1.0
    return abs(label - issued.value)


@step
def _ratio(model: Model, prediction: float, work: Workspace) -> float:
    state, scaling, sums = model.interval, model.preconditioner, repeat(0.0)
    for j in range(0, model.stride, LANES):
        deviations = load(work.deviation, j)
        scaled = deviations * load(scaling.precision, j)
        distances = lanes.at_most(lanes.at_least(scaled, 0.0 - scaled), repeat(FARTHEST))
        store(work.distances, j, distances)
        sums += deviations * load(state.slopes, j) + distances * load(state.bends, j)
    standard, labels = (
        (prediction - scaling.centre[0]) * scaling.label_precision,
        model.score.labels,
    )
    if work.link:
        standard = math.log((prediction + SMALL_COUNT) / (labels.mean + SMALL_COUNT))
    elif labels.mass:
        standard = (prediction - labels.mean) / math.sqrt(labels.variance)
    work.standard_prediction = standard = max(-FARTHEST, min(standard, FARTHEST))
    log_ratio = total(sums) + state.prediction_slope * standard
    root = 1.0 + max(-LARGEST_LOG_RATIO, min(log_ratio, LARGEST_LOG_RATIO)) / 8
    work.ratio = ((root * root) ** 2) ** 2  # The exponential, nearly.
    return work.ratio


@step
def widen(record: PredictionRecord, doubt: float) -> None:
    """Allow for one more unknown, of about this size."""
    record.half_width = math.hypot(record.half_width, doubt)


@inlined_step
def surprise(label: float, issued: PredictionRecord, work: Workspace) -> float:
    if work.link:
        # Whole bounds let the half-width be far less than the spread of a small count.
        least = math.sqrt(loss.variance(work.link, issued.value))
        spread = issued.half_width / STANDARD_DEVIATIONS
        return (label - issued.value) / (spread if spread > least else least)
    return (label - issued.value) * STANDARD_DEVIATIONS / (issued.half_width + TINY)


@step
def learn(model: Model, issued: PredictionRecord, work: Workspace) -> None:
    """Learn the error of `issued`. The last call of `predict` was for the same event."""
    if work.link == loss.LOGIT or (work.link and issued.value < SMALL_COUNT):
        return
    state, error = model.interval, min(abs(work.label - issued.value), 1e100)
    calibrate(model, issued, work)
    if not state.uneven_scale:
        state.recent += (min(error, ERROR_BOUND * state.even_scale) - state.recent) * RECENT_GAIN
        is_as_before = abs(state.recent - state.even_scale) < STEADY_WITHIN * state.even_scale
        if is_as_before and model.events % STEADY_SAMPLING:
            return
        _ratio(model, work.record.value, work)
    _learn_size(model, error / work.allowance, model.events - issued.model_events, work)


@inlined_step
def calibrate(model: Model, issued: PredictionRecord, work: Workspace) -> None:
    """Move the factor, by whether the label was a miss."""
    if math.isnan(issued.half_width):
        return
    # A late label is judged by today's factor. Judged by the one of its prediction, the factor
    # would get the effect of each correction late, and oscillate.
    state, delay = model.interval, model.events - issued.model_events
    gain = PROMPT_GAIN if delay <= 1.0 else LATE_GAIN
    if state.events * gain < 2.0:
        gain = max(gain, 2.0 / (state.events + 10.0 * delay))
    missed = reach(work.label, issued, work) > _factor(model, work) * issued.error_scale
    state.quantile = max(0.01, min(state.quantile * (1.0 + gain * (missed - MISSES)), 100.0))
    if work.phase >= 0:
        _calibrate_phase(model, missed - MISSES, delay, work.phase)


@step
def _calibrate_phase(model: Model, gradient: float, delay: float, phase: int) -> None:
    # The errors of predictions that wait together are alike, so in one phase they count as one.
    state, together = model.interval, max(delay, PHASES)
    gain = max(PHASE_GAIN, 4.0 / (model.events / together + 40.0)) * PHASES / together
    factor = state.phase_factors[phase] * (1.0 + gain * gradient)
    state.phase_factors[phase] = max(1 / LARGEST_PHASE_FACTOR, min(factor, LARGEST_PHASE_FACTOR))


@step
def _learn_size(model: Model, error: float, delay: float, work: Workspace) -> None:
    state, uses_ratio = model.interval, lanes.from_tuple(USES_RATIO)
    state.events += 1
    early, size = 1.0 / (state.events + 10), state.even_scale + state.uneven_scale * work.ratio
    if size > 10.0 * TINY:
        error = min(error, ERROR_BOUND * max(state.quantile, 1.0) * size)
        misses = (error - state.scales * (1.0 + uses_ratio * (work.ratio - 1.0))) * (1.0 / size)
        misses = lanes.at_most(misses * misses, repeat(ERROR_BOUND**2))
        state.costs += (misses - state.costs) * max(1.0 / COST_MEMORY, 4.0 * early)
        missed = error > state.quantile * state.scales[TEACHER] * work.ratio
        _learn_ratio(model, missed - MISSES, max(RATE, 1.5 * early), work)
    # A young model's errors shrink fast, so its first ones are soon forgotten.
    gains = lanes.at_least(lanes.from_tuple(GAINS), repeat(min(2.0 + 400.0 * early, 6.0) * early))
    errors = error * (1.0 + uses_ratio * (1.0 / work.ratio - 1.0))
    state.scales += (errors + TINY - state.scales) * gains
    if state.events % BLEND_EVERY == 0:
        _blend(model, delay)
    scales = state.scales * state.shares
    if state.uneven_scale:
        state.recent = state.even_scale + state.uneven_scale
    state.uneven_scale = total(scales * uses_ratio)
    state.even_scale = total(scales * (1.0 - uses_ratio))


@step
def _learn_ratio(model: Model, gradient: float, rate: float, work: Workspace) -> None:
    """One preconditioned SGD step on the quantile loss, which no outlier can lengthen."""
    state = model.interval
    move = gradient * rate / (1.0 + rate * abs(work.distance))
    state.prediction_slope += move * work.standard_prediction
    for j in range(0, model.stride, LANES):
        distances = load(work.distances, j)
        # A normal feature's mean distance is 0.8. Constants and levels have none.
        centred = distances - lanes.at_most(distances * 1e100, repeat(0.8))
        store(state.slopes, j, load(state.slopes, j) + load(work.direction, j) * move)
        store(state.bends, j, load(state.bends, j) + centred * move)


@step
def _blend(model: Model, delay: float) -> None:
    """Give each lane a share by its likelihood over about `COST_MEMORY` events."""
    state = model.interval
    # The costs are those of scales that are up to date. Those of predictions are `delay` behind.
    lag = lanes.from_tuple(GAINS) * (delay - 1.0)
    penalties = 1.0 + lanes.at_most(lag * lag, repeat(1.0))
    costs = lanes.at_least(state.costs, repeat(1e-9)) * penalties
    shares = lanes.at_least(-lanes.largest(0.0 - costs) / costs, repeat(0.7))
    for _ in range(8):
        shares *= shares
    steady = shares * lanes.from_tuple(IS_STEADY)
    if state.events > STEADY_FROM and total(steady) > STEADY_SHARE * total(shares):
        shares = steady
    state.shares = shares / total(shares)
