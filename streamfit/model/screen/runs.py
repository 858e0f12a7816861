"""Runs of bad events. A few in a row are a burst. If they keep coming, the stream has changed.

The model then gives way, and learns them. The exception is a target that stays at one impossible
value. That would only erase θ, so it is predicted as it is, and θ waits for its end.

Labels that are held back may yet be true: those stuck at a possible value, and those of a target
that has had a burst before. The level follows them while the run lasts, and keeps nothing of them.
Likewise, a burst of bad features carries each imputed prediction's error on to the next.
"""

import math

from streamfit.model import level, loss
from streamfit.model.screen import evidence, features, labels, repeats
from streamfit.model.screen.state import BAD_LABEL, IMPUTED, Run
from streamfit.model.sgd import LARGEST_ERROR
from streamfit.model.state import Model, Settings
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import LANES

BURST = 4
CHRONIC = 4.0
"""A field that has had this many bursts of late is given to them, and raises no more alarms."""
RECENT_BURST = 0.35
"""What is left of one burst's count after about 5,000 events."""
LASTING = 50.0
"""Each bad event counts 1 towards this, and each good one takes off a half."""
GRACE = 100
"""The events after a lasting change in which all is learned."""


@step
def note_good(model: Model) -> None:
    run = model.screen.run
    if run.pressure or run.length:
        run.length, run.pressure = 0, max(run.pressure - 0.5, 0.0)
        run.is_followed, run.imputed_error = False, 0.0


@step
def note_bad(model: Model, verdict: int, settings: Settings, work: Workspace) -> bool:
    """Count a bad event, and say whether it makes a burst that deserves an alarm."""
    run, state, column = model.screen.run, model.screen.evidence, work.suspects.blamed
    is_stuck = work.suspects.is_stuck = repeats.is_stuck(model, column, work.row[column])
    may_be_real = state.log_odds[column] > 0.0 if column else work.row[0] != state.last_bad[0]
    if verdict == BAD_LABEL:
        labels.note_outlier(model, work.row[0])
    if not run.length:
        _begin(model, column, is_stuck)
    error = loss.miss(work.link, work.label, work.record.value)
    error = max(-LARGEST_ERROR, min(error, LARGEST_ERROR))
    _count(run, error if verdict == BAD_LABEL else 0.0)
    is_lasting = run.pressure >= min(LASTING, model.steps)
    _expect_more(model, verdict, error, is_lasting, may_be_real, work)

    is_news = run.burst_column < 0 or (is_stuck and not _is_blamed_field_stuck(model, work))
    is_burst = run.length >= BURST and is_news
    if is_burst:
        run.burst_column = column
        state.bursts[column] += 1.0
    is_chronic = is_burst and state.bursts[column] >= CHRONIC
    # A link bounds the errors, so a stuck value that decides the outcome never looks like a change.
    is_shown = is_stuck and column > 0 and state.log_odds[column] > evidence.CONVINCING
    is_borne_out = is_shown and work.link != loss.IDENTITY
    if (is_lasting and not run.is_label_dead) or (is_chronic and may_be_real) or is_borne_out:
        _give_way(model, verdict, is_lasting, settings, work)
    # A model that has learned so little may well be wrong about what is bad.
    return is_burst and not is_chronic and model.steps >= LASTING


@step
def _count(run: Run, error: float) -> None:
    run.length += 1
    run.pressure = min(run.pressure + 1.0, LASTING)
    run.mean_error += (error - run.mean_error) / run.pressure
    run.mean_square += (error * error - run.mean_square) / run.pressure


@step
def _expect_more(
    model: Model, verdict: int, error: float, is_lasting: bool, may_be_real: bool, work: Workspace
) -> None:
    """Say what to predict if the run goes on. The level cannot, since it learns none of it."""
    run, label, has_bad_features = model.screen.run, work.row[0], work.suspects.blamed > 0
    is_stuck = verdict == BAD_LABEL and repeats.is_stuck(model, 0, label)
    is_impossible = labels.is_impossible(model, label)
    run.is_label_dead = is_stuck and is_impossible and is_lasting
    is_habit = run.is_recurrence and run.length > 1 and (may_be_real or run.is_followed)
    run.is_followed = not has_bad_features and (is_habit or (is_stuck and not is_impossible))
    if run.is_followed:
        level.follow(model, error)
    is_unlearned_burst = has_bad_features and verdict != IMPUTED and run.length >= BURST
    is_carried = is_unlearned_burst and not work.link
    run.imputed_error = error * level.persistence(model) if is_carried else 0.0


@step
def _is_blamed_field_stuck(model: Model, work: Workspace) -> bool:
    """If it is not and another field is, then the burst named the wrong one."""
    column = model.screen.run.burst_column
    return work.row[column] == model.screen.repeats.previous[column]


@step
def set_aside(model: Model, label: float) -> None:
    """Stop expecting the run to go on, so that a label is judged as if there had been none."""
    run = model.screen.run
    level.stop_following(model)
    if run.is_label_dead and label != model.screen.repeats.previous[0]:
        run.pressure = 0.0
    run.is_label_dead = False


@step
def _begin(model: Model, column: int, is_stuck: bool) -> None:
    """Start a run, whose first events may have been learned before they were seen to be bad."""
    run = model.screen.run
    learned = int(model.screen.outliers.huge_at == model.events)
    if is_stuck:
        learned = int(model.screen.repeats.streaks[column]) + 1
    if learned:
        level.forget(model)
    run.is_recurrence = model.screen.evidence.bursts[0] > RECENT_BURST
    run.length = min(learned, BURST - 1)
    if not run.pressure or model.events > run.began_at + GRACE:
        run.began_at, run.burst_column = model.events - learned, -1
        run.began_time = run.times[(model.events - min(learned, LANES - 1)) % LANES]


@step
def _give_way(
    model: Model, verdict: int, is_lasting: bool, settings: Settings, work: Workspace
) -> None:
    """Learn all events for a while, and catch up with a lasting change where that is simple."""
    run, found, log_odds = model.screen.run, work.suspects, model.screen.evidence.log_odds
    run.released_at, run.graced_until, run.pressure = model.events, model.events + GRACE, 0.0
    level.stop_following(model)
    run.is_followed, run.imputed_error = False, 0.0
    drops = found.blamed > 0 and log_odds[found.blamed] < -evidence.CONVINCING
    if drops:
        features.drop_slopes(model, settings.features, work)
    for j in range(settings.features + 1):
        if repeats.is_stuck(model, j, work.row[j]):
            repeats.accept(model, j)
        if found.blamed and found.flags[j]:
            log_odds[j] = max(log_odds[j], 0.0)
    if verdict == BAD_LABEL and (drops or not found.blamed):
        left, outliers = run.mean_square, model.screen.outliers
        outliers.familiar_error = max(outliers.familiar_error, math.sqrt(left))
        if is_lasting and settings.intercept and run.mean_error**2 > 0.9 * left:
            model.sgd.intercepts += run.mean_error
            left -= run.mean_error**2
        model.level.mean_square = max(model.level.mean_square, left)
        model.sgd.error_scale = max(model.sgd.error_scale, left)
