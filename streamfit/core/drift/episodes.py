"""From a verdict to an alarm: one alarm for one change, with values that sharpen afterwards.

A verdict restarts whatever it proved out of date, and the fresh estimate then refines the alarm's
`after`. A verdict that only carries on the last alarm's movement is a sequel. It is folded into
that alarm, unless a window has passed; and each sequel that does fire doubles the wait.

These functions return a signal for `reports`: 0 for nothing, 1 + kind for a new alarm, and minus
that for new values of the kind's latest alarm.
"""

import math

from streamfit.core.drift import attribution, channels, reference, trial, usual
from streamfit.core.drift.state import (
    BLOCK,
    COEFFICIENTS,
    INPUTS,
    MEAN,
    NOISE,
    SCALES,
    SPREAD,
    Episode,
)
from streamfit.core.state import COUNTED, Model, Settings
from streamfit.core.work import Work
from streamfit.jit import step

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
    return (
        report.coefficients
        if kind == COEFFICIENTS
        else report.noise
        if kind == NOISE
        else report.inputs
    )


@step
def conclude(model: Model, lead: int, window: float, settings: Settings, work: Work) -> int:
    """Act on a verdict, whose regression is still in `work`."""
    drift, kind = model.drift, _kind(lead, model.stride)
    fresh = _is_fresh(model, lead, window)
    episode = _episode(model, kind)
    episode.restarted_at, episode.refine_at = drift.clock, _FIRST_REFINED
    drift.trial.running, drift.trial.decided = int(kind != COEFFICIENTS), 1
    drift.reference.eager_until = drift.clock + reference.EAGER
    for c in range(3 * model.stride):
        if fresh and kind != COEFFICIENTS and _kind(c, model.stride) == kind:
            evidence = trial.shift_evidence(model, c, settings)
            drift.report.evidence[c] = evidence if evidence > attribution.CLEAR else 0.0
            drift.report.before[c] = _usual(model, c)
        for k in range(SCALES if kind == COEFFICIENTS or c >= model.stride else 0):
            drift.channels.averages[3 * model.stride * k + c] = 0.0
    drift.usual.noise_events = drift.usual.block_events = 0.0
    if kind == INPUTS:
        usual.restart_inputs(model)
    if kind != COEFFICIENTS:
        # The channels clip, so they cannot say how far it went. The first refinement will.
        episode.unannounced |= fresh
        return 0
    if fresh:
        attribution.note_before(model)
        attribution.name(model, trial.events_heard(model), settings, work)
    reference.restart(model)
    return 1 + kind if fresh else 0


@step
def _is_fresh(model: Model, lead: int, window: float) -> bool:
    """Whether a verdict gets an alarm of its own. If so, its episode begins."""
    drift, report = model.drift, model.drift.report
    episode = _episode(model, _kind(lead, model.stride))
    last_move = (
        report.after[lead] - report.before[lead] if report.evidence[lead] or not lead else 0.0
    )
    for j in range(1, 0 if lead else model.size):
        last_move += (report.after[j] - report.before[j]) * drift.usual.means[j]
    # A ramp comes straight back, or has had time to reach the slowest average. A step has not.
    slowest = drift.channels.averages[(SCALES - 1) * 3 * model.stride + lead]
    sudden = slowest * drift.trial.age / (BLOCK * drift.trial.sums[lead]) < 0.3
    sudden &= drift.clock - episode.restarted_at > _CALM
    sequel = last_move * drift.trial.sums[lead] > 0.0 and not sudden
    if (
        sequel
        and drift.clock - episode.fired_at < max(window, _SHORTEST_WAIT) * 2.0**episode.sequels
    ):
        return False
    episode.sequels = episode.sequels + 1 if sequel else 0
    episode.fired_at = drift.clock
    return True


@step
def _usual(model: Model, c: int) -> float:
    yardsticks, j = model.drift.usual, c % model.stride
    if c < SPREAD * model.stride:
        return yardsticks.means[j]
    return math.sqrt(yardsticks.variances[j] if j else yardsticks.noise_variance)


@step
def _is_news(model: Model, kind: int) -> bool:
    """Strike out what has not really moved, by the fresh yardsticks. Say if news is left.

    A feature that wanders by nature, as the weather does, is news once, and then on new ground.
    """
    report, stride, news = model.drift.report, model.stride, False
    for c in range(stride, 3 * stride):
        if _kind(c, stride) != kind or not report.evidence[c]:
            continue
        j, before, after = c % stride, report.before[c], report.after[c]
        if c < SPREAD * stride:
            moved = abs(after - before) > 0.3 * report.before[c + stride]
        else:
            moved = max(before, after) > 1.17 * min(before, after)
        report.evidence[c] *= moved
        known = j and model.last_alarms[INPUTS] and channels.wanders(model, MEAN * stride + j)
        news |= moved and not (known and usual.is_familiar(model, j))
    return news


@step
def refine(model: Model, settings: Settings, work: Work) -> int:
    """Give an alarm better values each time the events since it have doubled."""
    drift = model.drift
    for kind in range(3):
        episode = _episode(model, kind)
        seen = drift.clock - episode.restarted_at
        # While a trial runs, the latest events may belong to the next change.
        if not 0 < episode.refine_at <= seen or (drift.trial.running and not episode.unannounced):
            continue
        if drift.reference.drafts < reference.DRAFTS or drift.usual.noise_events < usual.YOUNG:
            continue
        episode.refine_at = min(2 * seen, _LAST_REFINED[kind]) if seen < _LAST_REFINED[kind] else 0
        if kind == COEFFICIENTS:
            events = drift.reference.tally[COUNTED]
            attribution.load_moments(model, drift.reference.tally, True, work)
            attribution.sweep_in(model, events, work)
            return -1 - kind if attribution.name(model, events, settings, work) else 0
        for c in range(3 * model.stride):
            if _kind(c, model.stride) == kind:
                drift.report.after[c] = _usual(model, c)
        if episode.unannounced and not _is_news(model, kind):
            episode.refine_at = episode.unannounced = 0
            return 0
        if kind == NOISE and 10.0 * drift.usual.noise_variance < drift.reference.variance:
            reference.restart(model)  # Its own error would now be much of the residual.
        fresh, episode.unannounced = episode.unannounced, 0
        return 1 + kind if fresh else -1 - kind
    return 0
