"""Watching one model's events for a change in the coefficients, the noise or the inputs.

1. Each event is predicted by the `reference`, a fit of the events since the last change.
2. Its residual and features, measured against what is `usual`, go into `channels`.
3. A channel that strays further than it does by chance (`calibration`) starts a `trial`.
4. The trial's fresh events may prove a change (`verdicts`). That is an alarm, unless it only
   carries on the last one (`episodes`). It names what moved (`attribution`), and Python reads
   it (`reports`).

An ordinary event costs time in proportion to the number of features. The square of that number is
spent only on the events that the reference learns or a trial hears.
"""

import math

from streamfit.core.drift import calibration, channels, episodes, reference, trial, usual, verdicts
from streamfit.core.drift.state import BLOCK, SCALES
from streamfit.core.machine.lanes import LANES
from streamfit.core.machine.work import Work
from streamfit.core.state import Model, Settings
from streamfit.jit import step

ARMED_AT = 1000
"""Events after the start, or after the coefficients moved, from which trials are held."""
_SUSPICIOUS = 15.0  # variances
_URGENT = 36.0
_MOST_REPEATS = 2


@step
def watch(model: Model, weight: float, settings: Settings, work: Work) -> int:
    """Look at the event in `work.row`, and return a signal as `episodes` describes."""
    drift = model.drift
    if _is_stuck(model, work) or not usual.weigh(drift, weight):
        return 0
    drift.clock += 1
    due = reference.examine(model, work)
    usual.learn_noise(drift)
    channels.read(model, settings, work)
    if drift.trial.running:
        trial.hear(model, work)
    if due:
        reference.learn(model, work)
        usual.learn_inputs(model, work)
    return 0 if drift.clock % BLOCK else _end_block(model, settings, work)


@step
def _is_stuck(model: Model, work: Work) -> bool:
    """Whether the same event keeps coming. Its one residual would add up to a false proof."""
    event = model.drift.event
    same = work.row[0] == event.row[0]
    for j in range(model.size if same else 1):
        same &= work.row[j] == event.row[j]
        event.row[j] = work.row[j]
    event.repeats = event.repeats + 1 if same else 0
    return event.repeats > _MOST_REPEATS


@step
def _end_block(model: Model, settings: Settings, work: Work) -> int:
    drift, signal = model.drift, 0
    channels.hush_young(model)
    if drift.reference.drafts == reference.DRAFTS:
        channels.smooth(model)
        if not drift.trial.running and drift.channels.blocks >= drift.channels.calibrate_at:
            calibration.calibrate(model, settings)
        if drift.trial.running:
            signal = _judge(model, settings, work)
        if drift.reference.age >= ARMED_AT:
            _steer_trial(model)
    usual.end_block(model)
    channels.begin_block(model)
    reference.end_block(model, settings, work)
    kind = -1 if signal else episodes.due_kind(model)
    return signal if kind < 0 else episodes.refine(model, kind, settings, work)


@step
def _judge(model: Model, settings: Settings, work: Work) -> int:
    trial.end_block(model)
    if not trial.is_time_to_look(model):
        return 0
    lead = verdicts.reach(model, settings, work)
    return 0 if lead == verdicts.NOTHING else episodes.conclude(model, lead, settings, work)


@step
def _steer_trial(model: Model) -> None:
    """Begin a trial when a channel is loud, and drop it when that channel has gone quiet."""
    current = model.drift.trial
    limit = _SUSPICIOUS + (4.0 * math.log(model.size / 11.0) if model.size > 11 else 0.0)
    suspect = channels.suspect(model, SCALES, limit)
    if suspect < 0:
        if current.running:
            c = current.suspect % (3 * model.stride)
            lanes = channels.loudness(model, c - c % LANES, SCALES, limit - 5.0)
            current.running = int(lanes[c % LANES] > 0.75)
        return
    # A sudden change must not be diluted by what an idle trial heard before it.
    urgent = int(channels.suspect(model, SCALES // 2, _URGENT) >= 0)
    overtaken = urgent > current.urgent and current.age > 8 * BLOCK
    if not current.running:
        trial.begin(model, suspect)
    elif overtaken or channels.has_turned(model) or trial.is_spent(model):
        current.running = 0  # For one block, in which the reference and the variances catch up.
    current.suspect, current.urgent = suspect, max(current.urgent, urgent)
