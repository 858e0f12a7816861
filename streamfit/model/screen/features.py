"""Finding unusual features, and imputing them.

A feature is unusual if it is far outside its range, far from what the other features imply, or
stuck. So is an outlier that takes the prediction far beyond the labels. Each gets log-odds that its
value is real. To impute a feature is to take its conditional mean given the others.
"""

import math

from streamfit.model.inputs import Job, Shared
from streamfit.model.moments import clear, start_of
from streamfit.model.preconditioner import OUTLIER_DISTANCE, precondition
from streamfit.model.screen import ranges, repeats
from streamfit.model.state import Model
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, any_above, at_least, load, repeat, store, total

CONFLICT = 3.0**2
"""A feature conflicts with the others if, given them, its squared distance is this much larger."""
DOUBTED_DISTANCE = 2.5**2
"""A smaller squared distance than `OUTLIER_DISTANCE` will do when the label is far off too."""
WIDE = 16
"""With more features than this, the distance of them all is large for ordinary events too."""
EVENTS_PER_COLUMN = 10
"""The correlations of fewer events are too unsure to find a conflict by."""
SHARED_BLAME = 0.8
"""Features that conflict only with each other are about equally far out, and all are named."""

BELIEVED_EXCESS = 2.0
"""With no evidence, a value is believed up to this many widths outside its range."""
ODDS_PER_DOUBLING = 4.0
DOUBTFUL = -3.0
"""The log-odds of a value that is suspect for more than its distance."""


@step
def may_be_unusual(model: Model, features: int, work: Workspace) -> bool:
    """A quick test that most events fail. No feature's own distance exceeds that of them all."""
    is_outside = work.suspects.is_outside = ranges.is_outside(model, features, work)
    is_watched = (model.screen.repeats.may_be_stuck > 0) | (model.screen.run.length > 0)
    theta, labels = work.suspects.linear_theta, model.screen.ranges
    is_far = work.distance > 0.8 * OUTLIER_DISTANCE
    if is_far and features > WIDE:
        is_far = _may_have_far_feature(model, features, work)
    return is_outside | is_watched | is_far | (theta < labels.low[0]) | (theta > labels.high[0])


@step
def _may_have_far_feature(model: Model, features: int, work: Workspace) -> bool:
    """A feature's variance is about as large as its conditional one, or larger."""
    beyond = repeat(0.0)
    for j in range(0, features + 1, LANES):
        precisions, directions = load(model.preconditioner.precision, j), load(work.direction, j)
        scaled, least = load(work.deviation, j) * precisions, 0.8 * OUTLIER_DISTANCE
        jointly = directions * directions * load(work.is_field, j) - least * precisions * precisions
        beyond = at_least(beyond, at_least(jointly, scaled * scaled - least))
    return any_above(beyond, 0.0)


@step
def find(model: Model, job: Job, shared: Shared, is_label_off: bool, work: Workspace) -> bool:
    """Fill in `work.suspects`, and say whether any feature is unusual."""
    features, found = shared.settings.features, work.suspects
    clear(found.flags, features + 1)
    found.log_odds, found.has_conflict, found.excess = math.inf, False, 0.0
    # Damping may hide an absurd θ·x from this prediction, but not from the next ones.
    beyond = max(ranges.excess(model, 0, found.linear), ranges.excess(model, 0, found.linear_theta))
    is_absurd = beyond > 1.0 + ranges.margin(model)
    for j in range(1, features + 1):
        value, excess = work.row[j], ranges.excess(model, j, work.row[j])
        is_outlier = _alone(model, j, work) > OUTLIER_DISTANCE or has_woken(model, j, work)
        is_far = (excess > 0.0 or is_absurd) if is_outlier else excess > 1.0 + ranges.margin(model)
        is_stuck = repeats.is_stuck(model, j, value) and not _is_filled(j, job, shared)
        is_refuted = excess > 0.0 and model.screen.evidence.log_odds[j] < DOUBTFUL
        is_watched = model.screen.run.length > 0 or is_refuted
        goes_on = is_watched and value == model.screen.evidence.last_bad[j]
        is_dead = is_label_off and repeats.is_rare_zero(model, j, value)
        if is_far or is_stuck or goes_on or is_dead:
            # Far values that are not outliers are those that a young model was fitted to.
            log_odds = _log_odds(model, excess if is_outlier else min(excess, 1.0))
            if is_stuck or goes_on:
                # Of several such, the farthest is blamed.
                log_odds = min(log_odds, DOUBTFUL - 1.0 + 1.0 / (1.0 + _alone(model, j, work)))
            _add(model, j, min(log_odds, 0.0) if is_dead else log_odds, is_stuck, work)
            found.excess = max(found.excess, excess)
    if not found.blamed and _knows_correlations(model, work):
        _find_conflict(model, features, is_label_off, work)
    return found.blamed > 0


@step
def _find_conflict(model: Model, features: int, is_label_off: bool, work: Workspace) -> None:
    """Look at the feature that is farthest from what the others imply."""
    farthest, worst = 0, DOUBTED_DISTANCE if is_label_off else OUTLIER_DISTANCE
    for j in range(1, features + 1):
        if _given_others(model, j, work) > worst:
            farthest, worst = j, _given_others(model, j, work)
    excess = ranges.excess(model, farthest, work.row[farthest])
    if farthest and (is_label_off or excess > 0.0 or _has_conflict(model, farthest, work)):
        for j in range(1, features + 1):
            work.suspects.flags[j] = 0.5 * (_given_others(model, j, work) > SHARED_BLAME * worst)
        _add(model, farthest, _log_odds(model, excess), False, work)


@step
def has_woken(model: Model, column: int, work: Workspace) -> bool:
    """Whether a feature has left the one value that it has had of late. Its distance is unknown."""
    is_constant = model.steps > LANES and not model.preconditioner.precision[column]
    return is_constant and work.deviation[column] != 0.0


@step
def _alone(model: Model, column: int, work: Workspace) -> float:
    """A feature's squared distance from its mean, in standard deviations."""
    return (work.deviation[column] * model.preconditioner.precision[column]) ** 2


@step
def _given_others(model: Model, column: int, work: Workspace) -> float:
    """The same from its conditional mean, in conditional standard deviations."""
    precision = model.preconditioner.inverse[column * model.stride + column]
    return work.direction[column] ** 2 / (precision + 1e-300)


@step
def _has_conflict(model: Model, column: int, work: Workspace) -> bool:
    least = max(CONFLICT * _alone(model, column, work), OUTLIER_DISTANCE)
    return _knows_correlations(model, work) and _given_others(model, column, work) > least


@step
def _knows_correlations(model: Model, work: Workspace) -> bool:
    """Under a link they are weighted by the curvature, and so are not those of most events."""
    return model.steps > EVENTS_PER_COLUMN * model.size and not work.link


@step
def _is_filled(column: int, job: Job, shared: Shared) -> bool:
    return math.isnan(job.x[job.next * job.row_step + shared.columns[column - 1] * job.column_step])


@step
def _log_odds(model: Model, excess: float) -> float:
    excess /= 1.0 + ranges.margin(model)
    return ODDS_PER_DOUBLING * math.log2((1.0 + BELIEVED_EXCESS) / (1.0 + excess))


@step
def _add(model: Model, column: int, log_odds: float, is_stuck: bool, work: Workspace) -> None:
    found = work.suspects
    found.flags[column] = 1.0
    found.has_conflict |= _has_conflict(model, column, work)
    if log_odds < found.log_odds:
        found.log_odds, found.blamed, found.is_stuck = log_odds, column, is_stuck


@step
def report(job: Job, shared: Shared, work: Workspace) -> None:
    """Tell the job which features are unusual, in the user's order."""
    features = shared.settings.features
    for j in range(1, features + 1):
        if work.suspects.flags[j]:
            job.unusual[job.next * (features + 1) + 1 + shared.columns[j - 1]] = 1


@step
def impute(model: Model, features: int, work: Workspace) -> None:
    """Replace the unusual features in `work.deviation`, and note the values that they get."""
    state, found, stride = model.preconditioner, work.suspects, model.stride
    for j in range(1, features + 1):
        if found.flags[j] == 1.0:
            work.deviation[j] = state.last_epoch[start_of(j)] - state.centre[j]
    precondition(model, work)
    found.imputed_variance = 0.0
    for j in range(1, features + 1):
        if found.flags[j] == 1.0 and state.inverse[j * stride + j] > 0.0:
            slope = total(load(model.sgd.slopes, j * LANES) * model.sgd.shares)
            found.imputed_variance += slope * slope / state.inverse[j * stride + j]
    # Gauss-Seidel, which is exact for one feature.
    for _ in range(3):
        for j in range(1, features + 1):
            row = state.inverse + j * stride
            if found.flags[j] == 1.0 and row[j] > 0.0:
                move = work.direction[j] / row[j]
                work.deviation[j] -= move
                for i in range(0, stride, LANES):
                    store(work.direction, i, load(work.direction, i) - load(row, i) * move)
            found.expected[j] = work.deviation[j] + state.centre[j]


@step
def drop_slopes(model: Model, features: int, work: Workspace) -> None:
    """Hand the unusual features' slopes to the others, so that θ·x is the imputed prediction."""
    slopes, flags = model.sgd.slopes, work.suspects.flags
    for j in range(1, features + 1):
        row = model.preconditioner.inverse + j * model.stride
        if flags[j] == 1.0 and row[j] > 0.0:
            dropped = load(slopes, j * LANES)
            for i in range(1, model.size):
                if i == j or i > features or flags[i] < 1.0:
                    store(slopes, i * LANES, load(slopes, i * LANES) - dropped * (row[i] / row[j]))
