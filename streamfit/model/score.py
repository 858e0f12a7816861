"""The costs: how good the predictions were.

They are weighted sums of twice the loss, in buckets that are dropped whole, so a huge error leaves
the running cost as suddenly as it came.
"""

from streamfit.model import classification, interval, loss
from streamfit.model.inputs import Job
from streamfit.model.state import COST_BUCKETS, Model, PredictionRecord, Score
from streamfit.model.workspace import Workspace
from streamfit.native.jit import inlined_step, step
from streamfit.native.lanes import LANES, Lanes, clipped, from_tuple, load, repeat, replaced, store

MASS, PREDICTION, WITHOUT_LEVEL, MEAN_LABEL, LAST_LABEL, LAST_PERIOD, PERIOD_MASS = range(7)
"""The lanes of a bucket: the weight, the losses of five predictors, and the last one's weight."""
SQUARED, ABSOLUTE, WITH_INTERVAL, COVERED = range(1, 5)
"""The lanes of the totals, after the weight."""
BUCKET_EVENTS = 100
LARGEST_ERROR = 1e100
LABEL_MEMORY = 2500.0
"""The mean age of the default window's events. Intervals use these averages, so it is fixed."""


@inlined_step
def predict_baselines(model: Model, record: PredictionRecord, work: Workspace) -> None:
    labels = model.score.labels
    record.mean_label = labels.mean if labels.mass else model.fit.mean_label
    record.last_label = model.score.last_label
    if work.link:
        # An outcome that a baseline ruled out would cost infinity, so the mean has half an event.
        record.mean_label += (0.5 - record.mean_label) * _prior_share(model)
        record.last_label = _shrunk(model, record.last_label, labels.covariance, record)


@step
def _prior_share(model: Model) -> float:
    return 1.0 / (min(model.events, LABEL_MEMORY) + 1.0)


@step
def _shrunk(model: Model, earlier: float, covariance: float, record: PredictionRecord) -> float:
    """An earlier label as a prediction, trusted as far as labels have gone with such ones."""
    prior = _prior_share(model)
    trust = max(0.0, min(covariance / (model.score.labels.variance + prior), 1.0 - prior))
    return record.mean_label + trust * (earlier - record.mean_label)


@inlined_step
def record(model: Model, issued: PredictionRecord, job: Job, work: Workspace) -> None:
    """Score the prediction that was issued for `work.label`."""
    score, label, count = model.score, work.label, model.events + model.score.unlearned
    weight = job.weights[job.next] if job.weighted else 1.0
    if count % BUCKET_EVENTS == 1:
        store(score.buckets, count // BUCKET_EVENTS % COST_BUCKETS * LANES, score.bucket)
        score.bucket = repeat(0.0)
    losses = _linked_losses(issued, work) if work.link else _squares(label, issued)
    if job.has_period:
        period_loss = _period_loss(model, job.last_period[job.next], issued, work)
        losses = replaced(replaced(losses, LAST_PERIOD, period_loss), PERIOD_MASS, 1.0)
    losses *= weight
    score.bucket += losses
    score.lifetime += losses

    error = min(abs(label - issued.value), LARGEST_ERROR)
    has_interval = 1.0 * (issued.half_width >= 0.0)
    is_covered = 1.0 * (interval.reach(label, issued, work) <= issued.half_width)
    terms = from_tuple((1.0, error * error, error, has_interval, is_covered, 0.0, 0.0, 0.0))
    score.totals += terms * weight
    if weight > 0.0:
        if work.link or work.effects or score.labels.mass:
            _follow_labels(score, label, weight)
        if score.bins:
            classification.record(score, label, issued.value, weight)
        score.last_label = label


@step
def record_unlearned(model: Model, issued: PredictionRecord, job: Job, work: Workspace) -> None:
    """Score the label in `work.row`, which the model will not learn."""
    model.score.unlearned += 1
    work.label = work.row[0]
    record(model, issued, job, work)


@inlined_step
def _squares(label: float, issued: PredictionRecord) -> Lanes:
    guesses = issued.value, issued.without_level, issued.mean_label, issued.last_label
    errors = label - from_tuple(
        (label, guesses[0], guesses[1], guesses[2], guesses[3], label, label, label)
    )
    errors = clipped(replaced(errors, MASS, 1.0), LARGEST_ERROR)
    return errors * errors


@step
def _linked_losses(issued: PredictionRecord, work: Workspace) -> Lanes:
    link, label, without_level = work.link, work.label, work.mean
    if link != loss.LOGIT or issued.without_level != work.record.without_level:
        without_level = loss.mean(link, issued.without_level)
    own, mean = loss.cost(link, label, issued.value), loss.cost(link, label, issued.mean_label)
    # A logarithm is slow, and where errors do not persist these guesses come in equal pairs.
    bare = own if without_level == issued.value else loss.cost(link, label, without_level)
    is_mean = issued.last_label == issued.mean_label
    last = mean if is_mean else loss.cost(link, label, issued.last_label)
    return from_tuple((0.5, own, bare, mean, last, 0.0, 0.0, 0.0)) * 2.0


@step
def _period_loss(model: Model, earlier: float, issued: PredictionRecord, work: Workspace) -> float:
    if not work.link:
        return min(abs(work.label - earlier), LARGEST_ERROR) ** 2
    labels = model.score.labels
    guess = _shrunk(model, earlier, labels.period_covariance, issued)
    product = (work.label - labels.mean) * (earlier - labels.mean)
    labels.period_covariance += (product - labels.period_covariance) * _prior_share(model) + 1e-280
    return 2.0 * loss.cost(work.link, work.label, guess)


@step
def _follow_labels(score: Score, label: float, weight: float) -> None:
    labels = score.labels
    labels.mass = labels.mass * (1.0 - 1.0 / LABEL_MEMORY) + weight
    gain, distance = weight / labels.mass, label - labels.mean
    product = distance * (score.last_label - labels.mean)
    # The small terms keep these away from the subnormal numbers, which are slow.
    labels.mean += distance * gain + 1e-140
    labels.variance = (labels.variance + distance * distance * gain) * (1.0 - gain) + 1e-280
    labels.covariance = (labels.covariance + product * gain) * (1.0 - gain) + 1e-280


@step
def running(score: Score) -> Lanes:
    """The sums over the last 901 to 1,000 events."""
    sums = score.bucket
    for bucket in range(COST_BUCKETS):
        sums += load(score.buckets, bucket * LANES)
    return sums
