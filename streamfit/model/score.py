"""The costs: how good the predictions were.

They are weighted sums of squared errors, in buckets that are dropped whole, so a huge error leaves
the running cost as suddenly as it came.
"""

from streamfit.model.state import COST_BUCKETS, Model, PredictionRecord, Score
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, Lanes, clipped, from_tuple, load, repeat, replaced, store

MASS, PREDICTION, WITHOUT_LEVEL, MEAN_LABEL, LAST_LABEL = range(5)
"""The lanes of a bucket: the weight, and then the squared errors of four predictors."""
BUCKET_EVENTS = 100
LARGEST_ERROR = 1e100


@step
def record(model: Model, label: float, weight: float, issued: PredictionRecord) -> None:
    """Score the prediction that was issued for a label."""
    score = model.score
    guesses = issued.value, issued.without_level, issued.mean_label, issued.last_label
    errors = label - from_tuple(
        (label, guesses[0], guesses[1], guesses[2], guesses[3], label, label, label)
    )
    errors = clipped(replaced(errors, MASS, 1.0), LARGEST_ERROR)
    if model.events % BUCKET_EVENTS == 1:
        store(score.buckets, model.events // BUCKET_EVENTS % COST_BUCKETS * LANES, score.bucket)
        score.bucket = repeat(0.0)
    squares = errors * errors * weight
    score.bucket += squares
    score.lifetime += squares
    if weight > 0.0:
        score.last_label = label


@step
def running(score: Score) -> Lanes:
    """The sums over the last 901 to 1,000 events."""
    sums = score.bucket
    for bucket in range(COST_BUCKETS):
        sums += load(score.buckets, bucket * LANES)
    return sums
