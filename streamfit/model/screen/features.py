"""Finding unusual features, and imputing them.

A feature is unusual if it is far outside its range, far from what the other features imply, stuck,
or so far out that its slope is too unsure to use. Each of these says how believable the value is,
as log-odds. To impute a feature is to take its conditional mean given the others, as for a hole.
"""

import math

from streamfit.model.inputs import Job, Shared
from streamfit.model.moments import clear, start_of
from streamfit.model.preconditioner import OUTLIER_DISTANCE, precondition
from streamfit.model.screen import ranges, repeats
from streamfit.model.state import Model
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, load, store, total

CONFLICT = 3.0**2
"""A feature conflicts with the others if, given them, its squared distance is this much larger."""
DOUBTED_DISTANCE = 2.5**2
"""A smaller squared distance than `OUTLIER_DISTANCE` will do when the label is far off too."""
EVENTS_PER_COLUMN = 10
"""The correlations of fewer events are too unsure to find a conflict by."""
SHARED_BLAME = 0.8

BELIEVED_EXCESS = 2.0
"""With no evidence, a value is believed up to this many widths outside its range."""
ODDS_PER_DOUBLING = 4.0
DOUBTFUL = -3.0


@step
def may_be_unusual(model: Model, features: int, work: Workspace) -> bool:
    """A quick test that most events fail. No feature's own distance exceeds that of them all."""
    is_outside = work.suspects.is_outside = ranges.is_outside(model, features, work)
    is_far = work.distance > 0.8 * OUTLIER_DISTANCE
    return is_outside | is_far | (model.screen.repeats.may_be_stuck | model.screen.run.length > 0)


@step
def find(model: Model, job: Job, shared: Shared, is_label_off: bool, work: Workspace) -> bool:
    """Fill in `work.suspects`, and say whether any feature is unusual."""
    features, found, conflicts = shared.settings.features, work.suspects, work.spare
    knows_correlations = model.steps > EVENTS_PER_COLUMN * model.size
    beyond_labels = ranges.excess(model, 0, found.linear) - 1.0 - ranges.margin(model)
    worst, farthest = DOUBTED_DISTANCE if is_label_off else OUTLIER_DISTANCE, 0
    clear(found.flags, features + 1)
    found.log_odds, found.has_conflict, found.excess = math.inf, False, 0.0
    for j in range(1, features + 1):
        excess = ranges.excess(model, j, work.row[j])
        alone = (work.deviation[j] * model.preconditioner.precision[j]) ** 2
        jointly = work.direction[j] ** 2 / (
            model.preconditioner.inverse[j * model.stride + j] + 1e-300
        )
        has_conflict = knows_correlations and jointly > max(CONFLICT * alone, OUTLIER_DISTANCE)
        is_candidate = knows_correlations and (has_conflict or is_label_off or excess > 0.0)
        conflicts[j] = jointly if is_candidate else 0.0
        is_outlier = alone > OUTLIER_DISTANCE
        is_far = excess > (0.0 if is_outlier else 1.0 + ranges.margin(model))
        is_unsure = is_outlier and beyond_labels > 0.0
        is_stuck = repeats.is_stuck(model, j, work.row[j]) and not _is_filled(j, job, shared)
        goes_on = model.screen.run.length > 0 and work.row[j] == model.screen.evidence.last_bad[j]
        is_dead = is_label_off and repeats.is_rare_zero(model, j, work.row[j])
        if is_far or is_unsure or is_stuck or goes_on or is_dead:
            # Far values that are not outliers are those that a young model was fitted to.
            log_odds = _log_odds(model, excess if is_outlier else min(excess, 1.0))
            log_odds = min(log_odds, 0.0) if is_dead else log_odds
            if is_stuck or goes_on:
                log_odds = min(
                    log_odds, DOUBTFUL - alone / (alone + 1.0)
                )  # The farthest is blamed.
            _add(j, log_odds, is_stuck, work)
            found.has_conflict |= has_conflict
            found.excess = max(found.excess, excess)
        elif jointly > worst:
            farthest, worst = j * is_candidate, jointly
    if farthest and not found.blamed:
        for j in range(1, features + 1):
            found.flags[j] = 0.5 * (conflicts[j] > SHARED_BLAME * worst)
        excess = ranges.excess(model, farthest, work.row[farthest])
        _add(farthest, _log_odds(model, excess), False, work)
        alone = (work.deviation[farthest] * model.preconditioner.precision[farthest]) ** 2
        found.has_conflict = worst > CONFLICT * alone
    return found.blamed > 0


@step
def _is_filled(column: int, job: Job, shared: Shared) -> bool:
    return math.isnan(job.x[job.next * job.row_step + shared.columns[column - 1] * job.column_step])


@step
def _log_odds(model: Model, excess: float) -> float:
    excess /= 1.0 + ranges.margin(model)
    return ODDS_PER_DOUBLING * math.log2((1.0 + BELIEVED_EXCESS) / (1.0 + excess))


@step
def _add(column: int, log_odds: float, is_stuck: bool, work: Workspace) -> None:
    found = work.suspects
    found.flags[column] = 1.0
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
