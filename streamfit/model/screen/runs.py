"""Runs of bad events. A few in a row are a burst. If they keep coming, the stream has changed.

The model then gives way, and learns them. The exception is a target that stays at one impossible
value. That would only erase θ, so it is predicted as it is, and θ waits for its end.
"""

import math

from streamfit.model import level
from streamfit.model.screen import evidence, features, labels, repeats
from streamfit.model.screen.state import BAD_LABEL
from streamfit.model.sgd import LARGEST_ERROR
from streamfit.model.state import Model, Settings
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import LANES

BURST = 4
CHRONIC = 4.0
"""A field that has had this many bursts of late is given to them, and raises no more alarms."""
LASTING = 50.0
"""Each bad event counts 1 towards this, and each good one takes off a half."""
GRACE = 100
"""The events after a lasting change in which all is learned."""


@step
def note_good(model: Model) -> None:
    run = model.screen.run
    run.length, run.pressure = 0, max(run.pressure - 0.5, 0.0)


@step
def note_bad(model: Model, verdict: int, settings: Settings, work: Workspace) -> bool:
    """Count a bad event, and say whether it makes a burst that deserves an alarm."""
    run, label, column = model.screen.run, work.row[0], work.suspects.blamed
    is_stuck = repeats.is_stuck(model, column, work.row[column])
    is_code = work.row[column] == model.screen.evidence.last_bad[column]
    if verdict == BAD_LABEL:
        labels.note_outlier(model, label)
    if not run.length:
        _begin(model, column, is_stuck)
    run.length += 1
    run.pressure = min(run.pressure + 1.0, LASTING)
    error = label - work.record.value if verdict == BAD_LABEL else 0.0
    error = max(-LARGEST_ERROR, min(error, LARGEST_ERROR))
    run.mean_error += (error - run.mean_error) / run.pressure
    run.mean_square += (error * error - run.mean_square) / run.pressure

    is_label_stuck = verdict == BAD_LABEL and repeats.is_stuck(model, 0, label)
    is_dead = is_label_stuck and labels.is_impossible(model, label)
    if is_label_stuck and not is_dead and not column:
        level.follow(model, work)  # Such a label is the best guess at the next.
        run.is_followed = True
    is_lasting = run.pressure >= min(LASTING, model.steps)
    run.is_label_dead = is_dead and is_lasting
    is_burst = (
        run.length >= BURST and run.burst_column != column and (is_stuck or run.burst_column < 0)
    )
    run.burst_column = column if is_burst else run.burst_column
    bursts = model.screen.evidence.bursts
    bursts[column] += is_burst
    is_chronic = is_burst and bursts[column] >= CHRONIC
    is_natural = model.screen.evidence.log_odds[column] > 0.0 if column else not is_code
    if (is_lasting and not run.is_label_dead) or (is_chronic and is_natural):
        _give_way(model, verdict, is_lasting, settings, work)
    # A model that knows so little may well be wrong about what is bad.
    return is_burst and not is_chronic and model.steps >= LASTING


@step
def end_stuck_label(model: Model) -> None:
    """The label has moved again, so stop predicting that it stays."""
    run = model.screen.run
    if run.is_followed:
        level.forget(model)
    if run.is_label_dead:
        run.pressure = 0.0
    run.is_followed = run.is_label_dead = False


@step
def _begin(model: Model, column: int, is_stuck: bool) -> None:
    """Start a run, whose first events may have been learned before they were seen to be bad."""
    run = model.screen.run
    learned = int(model.screen.outliers.huge_at == model.events)
    if is_stuck:
        learned = int(model.screen.repeats.streaks[column]) + 1
    if learned and (column or not is_stuck):
        level.forget(model)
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
        model.level.surprise_scale = max(model.level.surprise_scale, left)
        model.sgd.error_scale = max(model.sgd.error_scale, left)
