"""The costs: how good the predictions were.

They are weighted sums of squared errors, in buckets that are dropped whole, so a huge error leaves
the running cost as suddenly as it came.
"""

from streamfit.model.state import COST_BUCKETS, Model, PredictionRecord, Score
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, Lanes, clipped, from_tuple, load, repeat, replaced, store

MASS, PREDICTION, WITHOUT_LEVEL, MEAN_LABEL, LAST_LABEL = range(5)
"""The lanes of a bucket: the weight, and then the squared errors of four predictors."""
SQUARED, ABSOLUTE, WITH_INTERVAL, COVERED = range(1, 5)
"""The lanes of the totals, after the weight."""
BUCKET_EVENTS = 100
LARGEST_ERROR = 1e100
LABEL_MEMORY = 2500.0
"""The mean age of the default window's events. Intervals use these averages, so it is fixed."""


@step
def predict_baselines(model: Model, record: PredictionRecord) -> None:
    labels = model.score.labels
    record.mean_label = labels.mean if labels.mass else model.fit.mean_label
    record.last_label = model.score.last_label


@step
def record(model: Model, weight: float, issued: PredictionRecord, work: Workspace) -> None:
    """Score the prediction that was issued for a label."""
    score, label = model.score, work.label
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
    error = abs(errors[PREDICTION])
    has_interval, is_covered = 1.0 * (issued.half_width >= 0.0), 1.0 * (error <= issued.half_width)
    terms = from_tuple((1.0, error * error, error, has_interval, is_covered, 0.0, 0.0, 0.0))
    score.totals += terms * weight
    if weight > 0.0:
        if work.effects or score.labels.mass:
            _follow_labels(model, label, weight)
        score.last_label = label


@step
def _follow_labels(model: Model, label: float, weight: float) -> None:
    labels = model.score.labels
    labels.mass = labels.mass * (1.0 - 1.0 / LABEL_MEMORY) + weight
    gain, distance = weight / labels.mass, label - labels.mean
    product = distance * (model.score.last_label - labels.mean)
    labels.mean += distance * gain
    labels.variance = (labels.variance + distance * distance * gain) * (1.0 - gain) + 1e-280
    labels.covariance = (labels.covariance + product * gain) * (1.0 - gain) + 1e-280


@step
def running(score: Score) -> Lanes:
    """The sums over the last 901 to 1,000 events."""
    sums = score.bucket
    for bucket in range(COST_BUCKETS):
        sums += load(score.buckets, bucket * LANES)
    return sums
