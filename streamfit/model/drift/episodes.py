"""From a verdict to an alarm: one alarm for one change, with values that sharpen afterwards.

A verdict restarts whatever it proved out of date, and the fresh estimate then refines the alarm's
`after`. A verdict that only carries on the last alarm's movement is a sequel. It is folded into
that alarm, unless a window has passed; and each sequel that does fire doubles the wait.

These functions return a signal for `reports`: 0 for nothing, 1 + kind for a new alarm, and minus
that for new values of the kind's latest alarm.
"""

import math

from streamfit.model.drift import (
    attribution,
    averages,
    baseline,
    calibration,
    confirmation,
    reference,
    significance,
)
from streamfit.model.drift.state import (
    BLOCK,
    COEFFICIENTS,
    INPUTS,
    MEAN,
    NOISE,
    SCALES,
    SLOPE,
    SPREAD,
    Episode,
)
from streamfit.model.state import COUNTED, Model, Settings
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step

_FIRST_REFINED = 192
_LAST_REFINED = (4096, 1024, 1024)  # by kind
_SHORTEST_WAIT = 5000.0
_CALM = 1500  # events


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
    """Act on a verdict, whose regression is still in `work`."""
    drift, kind = model.drift, _kind(lead, model.stride)
    episode, fresh = _episode(model, kind), _is_fresh(model, lead, settings)
    episode.restarted_at, episode.refine_at = drift.clock, _FIRST_REFINED
    drift.reference.eager_until = drift.clock + reference.EAGER
    if kind != COEFFICIENTS:
        _conclude_shift(model, kind, fresh, settings)
        return 0
    if fresh:
        attribution.note_before(model)
        attribution.name(model, confirmation.effective_events(model), settings, work)
    drift.test.running = 0
    averages.forget(model, SLOPE)
    reference.restart(model)
    return 1 + kind if fresh else 0


@step
def _conclude_shift(model: Model, kind: int, fresh: bool, settings: Settings) -> None:
    """The channels clip, so they cannot say how far it went. The first refinement announces it."""
    drift = model.drift
    _episode(model, kind).unannounced |= fresh
    for c in range(3 * model.stride):
        if fresh and _kind(c, model.stride) == kind:
            evidence = significance.shift_evidence(model, c, settings)
            drift.report.evidence[c] = evidence if evidence > attribution.CLEAR else 0.0
            drift.report.before[c] = _baseline_value(model, c)
    drift.test.decided = 1
    averages.forget(model, MEAN)
    drift.baseline.noise_events = drift.baseline.block_events = 0.0
    if kind == INPUTS:
        baseline.restart_inputs(model)


@step
def _is_fresh(model: Model, lead: int, settings: Settings) -> bool:
    """Whether a verdict gets an alarm of its own. If so, its episode begins."""
    drift, episode = model.drift, _episode(model, _kind(lead, model.stride))
    move = drift.test.sums[lead] * BLOCK / drift.test.age
    # A ramp comes straight back, or has had time to reach the slowest average. A step has not.
    slowest = drift.moving.averages[(SCALES - 1) * 3 * model.stride + lead]
    sudden = slowest / move < 0.3 and drift.clock - episode.restarted_at > _CALM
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
    """How the latest alarm of its kind moved a channel."""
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
    if drift.reference.drafts < reference.DRAFTS or drift.baseline.noise_events < baseline.YOUNG:
        return -1
    for kind in range(3):
        episode = _episode(model, kind)
        seen, last = drift.clock - episode.restarted_at, _LAST_REFINED[kind]
        # While a trial runs, the latest events may belong to the next change.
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
    return -1 - kind if attribution.name(model, comoments[COUNTED], settings, work) else 0


@step
def _refine_shift(model: Model, kind: int) -> int:
    drift, episode, news = model.drift, _episode(model, kind), False
    for c in range(3 * model.stride):
        if _kind(c, model.stride) == kind:
            drift.report.after[c] = _baseline_value(model, c)
            if drift.report.evidence[c] and not _has_moved(model, c):
                drift.report.evidence[c] = 0.0
            news |= drift.report.evidence[c] > 0.0 and not _is_old_news(model, c % model.stride)
    fresh, episode.unannounced = episode.unannounced, 0
    if not news:
        episode.refine_at = 0
        for c in range(3 * model.stride):
            drift.report.evidence[c] *= _kind(c, model.stride) != kind
        return 0
    if kind == NOISE and 10.0 * drift.baseline.noise_variance < drift.reference.variance:
        reference.restart(model)  # Its own error would now be much of the residual.
    return 1 + kind if fresh else -1 - kind


@step
def _has_moved(model: Model, c: int) -> bool:
    """Whether the fresh yardstick bears the trial out. It does not if the change has passed."""
    report = model.drift.report
    before, after = report.before[c], report.after[c]
    if c < SPREAD * model.stride:
        return abs(after - before) > 0.3 * report.before[c + model.stride]
    return max(before, after) > 1.17 * min(before, after)


@step
def _is_old_news(model: Model, j: int) -> bool:
    """Features that wander by nature, as the weather does, are news once, then on new ground."""
    if j == 0 or not model.last_alarms[INPUTS]:
        return False
    return calibration.wanders(model, MEAN * model.stride + j) and baseline.is_familiar(model, j)
