"""From a significant change to an alarm: one for each change, with values that are refined later.

A change restarts the estimates that it made out of date, and the fresh ones then refine the alarm's
`after`. A change that only continues the last alarm's movement is a repeat. It is folded into that
alarm, unless a window has passed; and each repeat that does fire doubles the wait.

These functions return a signal for `reports`: 0 for nothing, 1 + kind for a new alarm, and minus
that for new values of the kind's latest alarm.
"""

import math

from streamfit.model.drift import attribution, averages, baseline, confirmation, reference
from streamfit.model.drift.calibration import has_long_memory
from streamfit.model.drift.significance import shift_evidence
from streamfit.model.drift.state import COEFFICIENTS, INPUTS, MEAN, NOISE, SLOPE, SPREAD, Episode
from streamfit.model.state import COUNTED, Model, Settings
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step

_FIRST_REFINED = 192
_LAST_REFINED = (4096, 1024, 1024)  # by kind
_SHORTEST_WAIT = 5000.0
_SETTLED = 1500  # events


@step
def _kind(c: int, stride: int) -> int:
    return COEFFICIENTS if c < stride else NOISE if c == SPREAD * stride else INPUTS


@step
def _episode(model: Model, kind: int) -> Episode:
    report = model.drift.report
    if kind == COEFFICIENTS:
        return report.coefficients
    return report.noise if kind == NOISE else report.inputs


@step
def conclude(model: Model, lead: int, settings: Settings, work: Workspace) -> int:
    """Act on a significant change, whose regression is still in `work`."""
    drift, kind = model.drift, _kind(lead, model.stride)
    episode, is_new = _episode(model, kind), _begins_episode(model, lead, settings)
    episode.restarted_at, episode.refine_at = drift.clock, _FIRST_REFINED
    drift.reference.eager_until = drift.clock + reference.EAGER
    if kind != COEFFICIENTS:
        _conclude_shift(model, kind, is_new, settings)
        return 0
    if is_new:
        attribution.keep_earlier_fit(model)
        attribution.name_changes(model, confirmation.effective_events(model), settings, work)
    drift.test.running = 0
    averages.forget(model, SLOPE)
    reference.restart(model)
    return 1 + kind if is_new else 0


@step
def _conclude_shift(model: Model, kind: int, is_new: bool, settings: Settings) -> None:
    """Clipped statistics cannot say how far it went, so the first refinement raises the alarm."""
    drift = model.drift
    _episode(model, kind).unannounced |= is_new
    for c in range(3 * model.stride):
        if is_new and _kind(c, model.stride) == kind:
            evidence = shift_evidence(model, c, settings)
            drift.report.evidence[c] = evidence if evidence > attribution.CLEAR else 0.0
            drift.report.before[c] = _baseline_value(model, c)
    drift.test.decided = 1
    averages.forget(model, MEAN)
    drift.baseline.noise_events = drift.baseline.block_events = 0.0
    if kind == INPUTS:
        baseline.restart_inputs(model)


@step
def _begins_episode(model: Model, lead: int, settings: Settings) -> bool:
    """Whether a change gets an alarm of its own. If so, its episode begins."""
    drift, episode = model.drift, _episode(model, _kind(lead, model.stride))
    move, since_restart = averages.over_test(model, lead), drift.clock - episode.restarted_at
    # A ramp comes straight back, or has had time to reach the slowest average. A step has not.
    sudden = averages.slowest(model, lead) / move < 0.3 and since_restart > _SETTLED
    is_repeat = _last_move(model, lead) * move > 0.0 and not sudden
    window = settings.window_blocks * float(settings.refit_every)
    wait = max(model.fit.events if settings.block_ms else window, _SHORTEST_WAIT)
    if is_repeat and drift.clock - episode.fired_at < wait * 2.0**episode.repeats:
        return False
    episode.repeats = episode.repeats + 1 if is_repeat else 0
    episode.fired_at = drift.clock
    return True


@step
def _last_move(model: Model, c: int) -> float:
    """How the latest alarm of its kind moved a statistic."""
    report = model.drift.report
    move = report.after[c] - report.before[c]
    if c:
        return move if report.evidence[c] else 0.0
    for j in range(1, model.size):
        move += (report.after[j] - report.before[j]) * model.drift.baseline.means[j]
    return move


@step
def _baseline_value(model: Model, c: int) -> float:
    statistics, j = model.drift.baseline, c % model.stride
    if c < SPREAD * model.stride:
        return statistics.means[j]
    return math.sqrt(statistics.variances[j] if j else statistics.noise_variance)


@step
def due_kind(model: Model) -> int:
    """The kind whose events since its alarm have doubled, or -1."""
    drift = model.drift
    if drift.reference.drafts < reference.DRAFTS or drift.baseline.noise_events < baseline.WARM_UP:
        return -1
    for kind in range(3):
        episode = _episode(model, kind)
        seen, last = drift.clock - episode.restarted_at, _LAST_REFINED[kind]
        # While a test runs, the latest events may belong to the next change.
        if 0 < episode.refine_at <= seen and (episode.unannounced or not drift.test.running):
            episode.refine_at = min(2 * seen, last) if seen < last else 0
            return kind
    return -1


@step
def refine(model: Model, kind: int, settings: Settings, work: Workspace) -> int:
    """Give the latest alarm of a kind better values."""
    if kind != COEFFICIENTS:
        return _refine_shift(model, kind)
    comoments = model.drift.reference.comoments
    attribution.load_moments(model, comoments, True, work)
    attribution.sweep_in(model, comoments[COUNTED], work)
    return -1 - kind if attribution.name_changes(model, comoments[COUNTED], settings, work) else 0


@step
def _refine_shift(model: Model, kind: int) -> int:
    drift, episode, changed = model.drift, _episode(model, kind), False
    for c in range(3 * model.stride):
        if _kind(c, model.stride) == kind:
            drift.report.after[c] = _baseline_value(model, c)
            if drift.report.evidence[c] and not _has_moved(model, c):
                drift.report.evidence[c] = 0.0
            changed |= drift.report.evidence[c] > 0.0 and not _is_expected(model, c % model.stride)
    is_new, episode.unannounced = episode.unannounced, 0
    if not changed:
        episode.refine_at = 0
        for c in range(3 * model.stride):
            drift.report.evidence[c] *= _kind(c, model.stride) != kind
        return 0
    if kind == NOISE and 10.0 * drift.baseline.noise_variance < drift.reference.variance:
        reference.restart(model)  # Its own error would now be much of the residual.
    return 1 + kind if is_new else -1 - kind


@step
def _has_moved(model: Model, c: int) -> bool:
    """Whether the fresh baseline agrees with the test. It does not if the change has passed."""
    report = model.drift.report
    before, after = report.before[c], report.after[c]
    if c < SPREAD * model.stride:
        return abs(after - before) > 0.3 * report.before[c + model.stride]
    return max(before, after) > 1.17 * min(before, after)


@step
def _is_expected(model: Model, j: int) -> bool:
    """After one alarm, a feature with a long memory raises another only outside its past range."""
    if j == 0 or not model.last_alarms[INPUTS]:
        return False
    return has_long_memory(model, MEAN * model.stride + j) and baseline.is_in_past_range(model, j)
