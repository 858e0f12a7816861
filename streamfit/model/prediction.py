"""One event's prediction: θ·x, the level and the interval, with unusual features imputed."""

import math

from streamfit.model import interval, level, loss, score, sgd
from streamfit.model.inputs import Job, Shared
from streamfit.model.preconditioner import precondition
from streamfit.model.screen import evidence, features, ranges
from streamfit.model.state import AUTO, Model, PredictionRecord
from streamfit.model.workspace import Workspace
from streamfit.native.jit import inlined_step, step
from streamfit.native.lanes import total

FARTHEST_GUESS = 0.25
"""An imputed prediction stays within this many widths of the labels' range, unless a burst's
own labels have left it."""
LEAST_DOUBT = 1.75
"""In half-widths. It doubles the interval of an event with an unusual feature."""
LARGEST_GROWTH = 20.0
"""A predicted count is at most this many times the largest that has been learned."""
LARGEST_LIFT = 2.0
"""The level lifts a count to at most this many times the last label and the mean label together.
It is a factor, so what it learned where θ expected almost none would be absurd in a busy hour."""


@step
def predict(
    model: Model, record: PredictionRecord, job: Job, shared: Shared, work: Workspace
) -> None:
    """Predict `work.row`, and leave its unusual features in `work.suspects`."""
    count = shared.settings.features
    score.predict_baselines(model, record, work)
    record.model_events, work.suspects.blamed = model.events, 0
    sgd.deviate(model, work)
    _from_deviation(model, record, work)
    work.suspects.linear, work.suspects.linear_theta = _with_and_without_level(record, work)
    is_suspect = shared.settings.optimizer == AUTO and features.may_be_unusual(model, count, work)
    if is_suspect and features.find(model, job, shared, False, work):
        features.report(job, shared, work)
        _choose(model, record, count, work)
    if work.link and shared.settings.optimizer == AUTO:
        _rule_nothing_out(model, record, work)
    if work.has_unseen:
        doubt = math.sqrt(work.unseen_variance) * loss.variance(work.link, record.value)
        interval.widen(record, interval.STANDARD_DEVIATIONS * doubt)


@inlined_step
def write(job: Job, issued: PredictionRecord, work: Workspace) -> None:
    """Give the job the prediction that was issued for its next event."""
    i = job.next
    job.values[i], job.model_events[i] = issued.value, int(issued.model_events)
    job.lowers[i], job.uppers[i] = interval.bounds(issued, work)
    job.surprises[i] = interval.surprise(job.y[i], issued, work)
    if job.has_baselines:
        job.baselines[2 * i], job.baselines[2 * i + 1] = issued.mean_label, issued.last_label


@step
def evaluate(
    model: Model, record: PredictionRecord, imputes: bool, count: int, work: Workspace
) -> None:
    """Predict from the features as they are, or with the unusual ones imputed."""
    sgd.deviate(model, work)
    if imputes:
        features.impute(model, count, work)
    _from_deviation(model, record, work)


@inlined_step
def _from_deviation(model: Model, record: PredictionRecord, work: Workspace) -> None:
    work.distance = precondition(model, work)
    record.lanes = sgd.predict(model, work) + work.effects
    record.without_level = total(record.lanes * model.sgd.shares) + work.transient_effects
    level.predict(model, record)
    work.unstopped = record.value
    if work.link:
        _through_link(model, record, work)
    elif work.stops_at_zero and record.value < 0.0 <= model.screen.ranges.low[0]:
        record.value = 0.0
    interval.predict(model, record, work)


@step
def _through_link(model: Model, record: PredictionRecord, work: Workspace) -> None:
    """An exponential is slow, so `work.mean` is kept, and serves wherever the level is 0."""
    work.mean = loss.mean(work.link, believable(model, record.without_level, work))
    if model.screen.run.is_label_dead:
        return
    if record.value == record.without_level:
        record.value = work.mean
    else:
        record.value = loss.mean(work.link, believable(model, record.value, work))
        usual = model.score.last_label + record.mean_label + 1.0
        record.value = min(record.value, max(work.mean, LARGEST_LIFT * usual))


@step
def believable(model: Model, eta: float, work: Workspace) -> float:
    """η within its bounds. An exponential would turn a young model's mistakes into absurdities."""
    known = model.screen.ranges
    highest = loss.SUREST if work.link == loss.LOGIT else loss.LARGEST_LOG
    if work.link == loss.LOG and known.events:
        # Terms bring many more unknowns, which take longer to settle.
        growth = 1.0 + known.events / (2000 if work.effects_variance else 100)
        highest = math.log((known.high[0] + 1.0) * min(growth, LARGEST_GROWTH))
    return max(-loss.SUREST, min(eta, highest))


@step
def _rule_nothing_out(model: Model, record: PredictionRecord, work: Workspace) -> None:
    """n events cannot show that an outcome is more than about n times rarer here than usual."""
    share = 1.0 / (model.events + 1.0)
    record.value = max(record.value, record.mean_label * share)
    if work.link == loss.LOGIT:
        record.value = min(record.value, 1.0 - (1.0 - record.mean_label) * share)


@inlined_step
def _with_and_without_level(record: PredictionRecord, work: Workspace) -> tuple[float, float]:
    """Both are in the target's units, in which the screen works."""
    if work.link == loss.LOG:
        return record.value, loss.mean(work.link, record.without_level)  # Even beyond belief.
    return (record.value, work.mean) if work.link else (work.unstopped, record.without_level)


@step
def compare(model: Model, record: PredictionRecord, count: int, work: Workspace) -> None:
    """Go from the linear prediction to the imputed one, and note both."""
    found = work.suspects
    found.linear, found.linear_theta = _with_and_without_level(record, work)
    found.linear_variance = model.sgd.uncertainty * model.sgd.error_scale * work.distance
    evaluate(model, record, True, count, work)
    found.imputed, found.imputed_theta = _with_and_without_level(record, work)
    if work.link:
        found.imputed_variance *= loss.variance(work.link, found.imputed) ** 2


@step
def _choose(model: Model, record: PredictionRecord, count: int, work: Workspace) -> None:
    """Give the more believable prediction, with an interval that allows for the other."""
    found = work.suspects
    compare(model, record, count, work)
    doubt, is_believed = LEAST_DOUBT * record.half_width, evidence.is_believed(model, work)
    if is_believed:
        evaluate(model, record, False, count, work)
    elif not model.screen.run.is_label_dead:
        carried = model.screen.run.imputed_error
        guess = ranges.clipped(model, 0, record.value, FARTHEST_GUESS)
        record.value = record.value + carried if carried else guess
    if found.has_conflict or not is_believed:
        doubt = max(doubt, min(abs(found.linear - found.imputed), ranges.width(model, 0)))
    interval.widen(record, doubt)
