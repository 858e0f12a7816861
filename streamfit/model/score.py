"""How good the predictions were: the costs, and the width of the 90% interval.

Costs are weighted sums of squared errors, in buckets that are dropped whole, so a huge error
leaves the running cost as suddenly as it came.

The interval's half-width is the recent mean absolute error times a factor, `quantile`. The factor
rises on each miss and falls on each hit, so it settles where one event in ten misses, whatever the
errors' distribution.
"""

from streamfit.model.state import COST_BUCKETS, Model, PredictionRecord, Score
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, Lanes, clipped, load, repeat, replaced, store

MASS, PREDICTION, WITHOUT_LEVEL, MEAN_LABEL, LAST_LABEL = range(5)
"""The lanes of a bucket: the weight, and then the squared errors of four predictors."""
BUCKET_EVENTS = 100
LARGEST_ERROR = 1e100

MISSES = 0.1
INTERVAL_FROM = 10
SCALE_MEMORY = 50
FAST_GAIN, SLOW_GAIN = 0.02, 0.005
EARLY_GAIN = 1.0


@step
def record(model: Model, label: float, weight: float, issued: PredictionRecord) -> None:
    """Score the prediction that was issued for a label."""
    score = model.score
    errors = replaced(repeat(0.0), MASS, 1.0)
    errors = replaced(errors, PREDICTION, label - issued.value)
    errors = replaced(errors, WITHOUT_LEVEL, label - issued.without_level)
    errors = replaced(errors, MEAN_LABEL, label - issued.mean_label)
    errors = replaced(errors, LAST_LABEL, label - issued.last_label)
    errors = clipped(errors, LARGEST_ERROR)
    if model.events % BUCKET_EVENTS == 1:
        store(score.buckets, model.events // BUCKET_EVENTS % COST_BUCKETS * LANES, score.bucket)
        score.bucket = repeat(0.0)
    squares = errors * errors * weight
    score.bucket += squares
    score.lifetime += squares
    if weight > 0.0:
        score.last_label = label
        if issued.model_events:
            _calibrate(score, abs(errors[PREDICTION]), issued, model.events)


@step
def surprise(label: float, issued: PredictionRecord) -> float:
    return (label - issued.value) * 1.645 / (issued.half_width + 1e-200)


@step
def running(score: Score) -> Lanes:
    """The sums over the last 901 to 1,000 events."""
    sums = score.bucket
    for bucket in range(COST_BUCKETS):
        sums += load(score.buckets, bucket * LANES)
    return sums


@step
def _calibrate(score: Score, error: float, issued: PredictionRecord, events: int) -> None:
    # A late label is judged by today's factor. Judged by the one of its prediction, the factor
    # would get the effect of each correction late, and oscillate.
    missed = error > score.quantile * issued.error_scale
    gain = max(FAST_GAIN / (events - issued.model_events), SLOW_GAIN, EARLY_GAIN / (events + 10))
    score.quantile = max(0.01, min(score.quantile * (1.0 + gain * (missed - MISSES)), 100.0))
    if score.error_scale > 1e-200:
        error = min(error, 10.0 * max(score.quantile, 1.0) * score.error_scale)
    else:
        score.error_scale = 0.0
    score.error_scale += (error - score.error_scale) / min(1.0 + events / 8, SCALE_MEMORY)
