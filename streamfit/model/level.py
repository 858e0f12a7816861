"""The level: a forecast of θ's next error from its recent ones, so that θ need not chase them.

Seven averages of the error are kept, from the last error alone to the last few hundred. The level
is a weighted sum of them, with weights fitted by ridge regression on how earlier forecasts would
have done. The weights may be negative, which lets it follow a trend. Where errors do not persist,
or labels come too late to help, the weights go to 0, and so does the level.

The errors are those of θ·x with its swings damped: see `damping`. A swing is θ·x less the anchor,
which is its long average.

Under a link, the level is on the link's scale and there is no damping. The averages are of each
label's `loss.miss`, and the regression's target is the working residual.
"""

import math

from streamfit.events import LARGEST_VALUE
from streamfit.model import damping, loss, sgd
from streamfit.model.state import Level, Model, PredictionRecord
from streamfit.model.sweep import sweep
from streamfit.model.workspace import Workspace
from streamfit.native import lanes
from streamfit.native.jit import inlined_step, step
from streamfit.native.lanes import LANES, Lanes, load, repeat, store, total

GAINS = (0.0, 1.4, 1.0, 0.65, 0.35, 0.15, 0.05, 0.007)
"""A gain above 1 overshoots, and so brings out the last difference. Lane 0 is no average: the
regression keeps its target there, and a prediction record what the damping learns from."""
_LATEST = GAINS.index(1.0)
MISS_BOUND = 20.0
"""An error counts up to this many root mean squares from its forecast. A tighter bound would take
the rare large values of a target for outliers, and forecast its median in place of its mean."""
FOLLOWED = 0.35
"""The share of that bound up to which the averages follow an error, which may be a bad label."""
SCALE_MEMORY = 200
MEMORY = 4000
"""The events over which the weights are fitted, once the model is that old."""
REFIT_EVERY = 128
RIDGE = 5.0
"""In events: the prior weighs as much as this many that showed no persistence."""
LARGEST_LINKED = 10.0
CHANCE_FIT = 8.0
"""About what the seven weights explain by chance, in variances of a sample."""


@inlined_step
def predict(model: Model, record: PredictionRecord) -> None:
    """Go from θ·x, which `record` has, to the prediction."""
    level = model.level
    swing = 0.0 if math.isnan(level.anchor) else record.without_level - level.anchor
    record.averages = lanes.replaced(level.averages, 0, level.expected_swing - swing)
    record.level = level.value
    record.value = record.without_level - level.damping.value * swing + level.value
    if model.screen.run.is_label_dead:
        record.value = model.score.last_label


@step
def shown(model: Model) -> tuple[float, float, float]:
    """The level, the damping and the anchor of θ·x + level - damping·(θ·x - anchor).

    This anchor is the latest θ·x, so that θ·x + level alone is right for events like the latest.
    """
    level = model.level
    if model.screen.run.is_label_dead:
        return 0.0, 1.0, model.score.last_label
    if not model.events:
        return math.nan, math.nan, math.nan
    swing = level.swings[_LATEST]
    anchor = level.anchor + swing if level.damping.value else math.nan
    return level.value - level.damping.value * swing, level.damping.value, anchor


@step
def forget(model: Model) -> None:
    """The last few errors were those of bad values, so fall back on the longest average."""
    level = model.level
    level.averages = lanes.replaced(repeat(level.averages[LANES - 1]), 0, 0.0)
    level.value = total(level.averages * level.weights)


@step
def persistence(model: Model) -> float:
    """The share of a steady error that the level would forecast."""
    return max(0.0, min(total(model.level.weights), 1.0))


@step
def follow(model: Model, error: float) -> None:
    """Expect an error again, as far as errors persist here, but learn nothing from it."""
    model.level.value += error * persistence(model)


@step
def stop_following(model: Model) -> None:
    model.level.value = total(model.level.averages * model.level.weights)


@step
def learn(model: Model, issued: PredictionRecord, weight: float, work: Workspace) -> None:
    """Learn from θ's present error on `work.row`, and from the forecast that was issued for it."""
    level, fitted = model.level, work.record.without_level
    if math.isnan(level.anchor):
        level.anchor = fitted
    swing = max(-LARGEST_VALUE, min(fitted - level.anchor, LARGEST_VALUE))
    error = work.row[0] - fitted + level.damping.value * swing
    scale, miss = level.mean_square, _bounded(work.label - issued.value, 0.0)
    bounded = _learn_scale(model, miss, weight)
    if not level.mean_square:
        level.averages = repeat(0.0)
    else:
        followed = _bounded(error - level.value, (FOLLOWED * MISS_BOUND) ** 2 * scale)
        # Samples are measured against the errors of their time, or large errors at the start would
        # outweigh all the small ones that follow. None counts for over a hundred ordinary ones.
        scale += miss * miss * 1e-2
        _add_sample(level, issued.averages, issued.level + bounded, weight, scale)
        damping.learn(level.damping, issued.averages[0], miss, weight, scale)
        level.mass += _evidence(model, issued, weight)
        gains = lanes.from_tuple(GAINS) * weight
        moves = (followed + (level.value - level.averages)) * gains
        level.averages = lanes.clipped(level.averages + moves, LARGEST_VALUE)
        level.swings += (swing - level.swings) * gains
        level.anchor += swing * GAINS[-1] * weight
    if _is_refit_due(model):
        _refit(level, model.steps, work)
    elif model.steps % damping.CHECK_EVERY == 0 and damping.is_contradicted(level.damping):
        _refit_damping(level, 1.0)
    level.value = total(level.averages * level.weights)
    level.expected_swing = total(level.swings * level.weights)


@step
def learn_linked(model: Model, issued: PredictionRecord, weight: float, work: Workspace) -> None:
    """`learn` under a link.

    Weights often go by the class. So the regression takes them whole, or it would undo them.
    """
    level, share = model.level, min(weight, 1.0)
    _learn_scale(model, work.label - issued.value, share)
    residual, curvature = loss.linearise(work.link, work.label, issued.value, 0.0)
    scale = max(sgd.dispersion(model), residual * residual * curvature / MISS_BOUND**2) / curvature
    _add_sample(level, issued.averages, issued.level + residual, weight, scale)
    level.mass += _evidence(model, issued, weight)
    missed = loss.miss(work.link, work.label, work.mean)
    level.averages += (missed - level.averages) * lanes.from_tuple(GAINS) * share
    if _is_refit_due(model):
        _refit(level, model.steps, work)
    level.value = max(-LARGEST_LINKED, min(total(level.averages * level.weights), LARGEST_LINKED))


@inlined_step
def _learn_scale(model: Model, miss: float, weight: float) -> float:
    """Take a prediction's error into the mean square, and give it as bounded."""
    level, gain = model.level, weight / min(1.0 + model.steps / 4, SCALE_MEMORY)
    bounded = _bounded(miss, MISS_BOUND**2 * level.mean_square)
    level.mean_square += (bounded * bounded - level.mean_square) * gain
    if level.mean_square < 1e-280:
        level.mean_square = 0.0
    return bounded


@inlined_step
def _evidence(model: Model, issued: PredictionRecord, weight: float) -> float:
    """Forecasts from far back overlap, so each is less evidence against the prior."""
    delay = model.events - issued.model_events
    return weight if delay <= 1.0 else weight / math.sqrt(delay)


@inlined_step
def _is_refit_due(model: Model) -> bool:
    is_early = model.steps < 2 * REFIT_EVERY and model.steps % 8 == 0
    return model.steps % REFIT_EVERY == 0 or is_early


@step
def _bounded(error: float, largest_square: float) -> float:
    """The bound is 0 until there has been an error to measure one by."""
    largest_square = min(largest_square, LARGEST_VALUE**2) if largest_square else LARGEST_VALUE**2
    if error * error <= largest_square:
        return error
    return math.copysign(math.sqrt(largest_square), error)


@step
def _add_sample(level: Level, averages: Lanes, target: float, weight: float, scale: float) -> None:
    sample, averages = lanes.replaced(averages, 0, target), lanes.replaced(averages, 0, 0.0)
    scaled = sample * (weight / (scale + total(averages * averages) * 1e-3))
    products = level.products
    for i in range(LANES):
        store(products, i * LANES, load(products, i * LANES) + scaled * sample[i])


@step
def _refit(level: Level, events: int, work: Workspace) -> None:
    """Solve for the weights, and let the sums decay, though not into slow subnormal numbers."""
    matrix, kept = work.matrix, 1.0 - REFIT_EVERY / min(MEMORY, 8 * REFIT_EVERY + events)
    ridge = RIDGE * level.products[0] / (level.mass + 1.0) + 1e-9
    if work.link:
        ridge = max(ridge, RIDGE)  # Bounded residuals understate a rare outcome's noise.
    for i in range(LANES):
        products = load(level.products, i * LANES)
        store(matrix, i * LANES, products)
        matrix[i * LANES + i] += ridge
        store(level.products, i * LANES, products * kept + 1e-100)
    level.mass = level.mass * kept + 1e-100
    total_squares = matrix[0]
    for i in range(1, LANES):
        sweep(matrix, i, LANES, LANES, work.spare)
    for i in range(1, LANES):
        level.weights = lanes.replaced(level.weights, i, matrix[i * LANES])
    if work.link:
        # A label tells so little that weights which are only noise would cost a noticeable share.
        level.weights *= max(1.0 - CHANCE_FIT / max(total_squares - matrix[0], 1e-9), 0.0)
    _refit_damping(level, kept)


@step
def _refit_damping(level: Level, kept: float) -> None:
    before = level.damping.value
    damping.refit(level.damping, kept)
    level.averages += level.swings * (level.damping.value - before)
