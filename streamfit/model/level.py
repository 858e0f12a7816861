"""The level: a forecast of θ's next error from its recent ones, so that θ need not chase them.

Seven averages of the error are kept, from the last error alone to the last few hundred. The level
is a weighted sum of them, with weights fitted by ridge regression on how earlier forecasts would
have done. The weights may be negative, which lets it follow a trend. Where errors do not persist,
or labels come too late to help, the weights go to 0, and so does the level.
"""

import math

from streamfit.events import LARGEST_VALUE
from streamfit.model.state import Level, Model, PredictionRecord
from streamfit.model.sweep import sweep
from streamfit.model.workspace import Workspace
from streamfit.native import lanes
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, Lanes, load, repeat, store, total

GAINS = (0.0, 1.4, 1.0, 0.65, 0.35, 0.15, 0.05, 0.007)
"""Lane 0 is no average: the regression keeps its target there. A gain above 1 overshoots,
and so brings out the last difference."""
SURPRISE_BOUND = 20.0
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


@step
def learn(model: Model, issued: PredictionRecord, weight: float, work: Workspace) -> None:
    """Learn from θ's present error on `work.row`, and from the forecast that was issued for it."""
    level, error = model.level, work.row[0] - work.record.without_level
    bound = min(SURPRISE_BOUND * math.sqrt(level.surprise_scale), LARGEST_VALUE)
    bound = bound if bound else LARGEST_VALUE  # There is no error yet to measure one by.
    surprise = max(-bound, min(bound, work.row[0] - issued.value))
    scale_before = max(level.surprise_scale, (surprise / SURPRISE_BOUND) ** 2)
    gain = weight / min(1.0 + model.steps / 4, SCALE_MEMORY)
    level.surprise_scale += (surprise * surprise - level.surprise_scale) * gain
    if level.surprise_scale < 1e-280:
        level.surprise_scale = 0.0
        level.averages = repeat(0.0)
    else:
        target = issued.level + surprise
        _add_sample(level, issued.averages, target, weight, scale_before)
        # Forecasts from far back overlap, so each is less evidence against the prior.
        delay = model.events - issued.model_events
        level.mass += weight if delay <= 1.0 else weight / math.sqrt(delay)
        followed = level.value + max(-FOLLOWED * bound, min(FOLLOWED * bound, error - level.value))
        moves = (followed - level.averages) * lanes.from_tuple(GAINS) * weight
        level.averages = lanes.clipped(level.averages + moves, LARGEST_VALUE)
    if model.steps % REFIT_EVERY == 0 or (model.steps < 2 * REFIT_EVERY and model.steps % 8 == 0):
        _refit(level, model.steps, work)
    level.value = total(level.averages * level.weights)


@step
def _add_sample(level: Level, averages: Lanes, target: float, weight: float, scale: float) -> None:
    # Samples are measured against the errors of their time, or large errors at the start would
    # outweigh all the small ones that follow.
    sample = lanes.replaced(averages, 0, target)
    scaled = sample * (weight / (scale + total(averages * averages) * 1e-3))
    products = level.products
    for i in range(LANES):
        store(products, i * LANES, load(products, i * LANES) + scaled * sample[i])


@step
def _refit(level: Level, events: int, work: Workspace) -> None:
    """Solve for the weights, and let the sums decay, though not into slow subnormal numbers."""
    matrix, kept = work.matrix, 1.0 - REFIT_EVERY / min(MEMORY, 8 * REFIT_EVERY + events)
    ridge = RIDGE * level.products[0] / (level.mass + 1.0) + 1e-9
    for i in range(LANES):
        products = load(level.products, i * LANES)
        store(matrix, i * LANES, products)
        matrix[i * LANES + i] += ridge
        store(level.products, i * LANES, products * kept + 1e-100)
    level.mass = level.mass * kept + 1e-100
    for i in range(1, LANES):
        sweep(matrix, i, LANES, LANES, work.spare)
    for i in range(1, LANES):
        level.weights = lanes.replaced(level.weights, i, matrix[i * LANES])
