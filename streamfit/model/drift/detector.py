"""Watching one model's events for a change in the coefficients, the noise or the inputs.

1. Each event is predicted by the `reference`, a fit of the events since the last change.
2. Its residual and features, measured against what is `baseline`, go into `moving`.
3. A channel that strays further than it does by chance (`calibration`) starts a `test`.
4. The trial's fresh events may prove a change (`verdicts`). That is an alarm, unless it only
   carries on the last one (`episodes`). It names what moved (`attribution`), and Python reads
   it (`reports`).

An ordinary event costs time in proportion to the number of features. The square of that number is
spent only on the events that the reference learns or a trial hears.
"""

import math

from streamfit.model.drift import (
    averages,
    baseline,
    calibration,
    confirmation,
    episodes,
    reference,
    significance,
)
from streamfit.model.drift.state import BLOCK, SCALES
from streamfit.model.state import Model, Settings
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import LANES

ARMED_AT = 1000
"""Events after the start, or after the coefficients moved, from which trials are held."""
_THRESHOLD = 15.0  # variances
_URGENT = 36.0
_MOST_DUPLICATES = 2


@step
def watch(model: Model, weight: float, settings: Settings, work: Workspace) -> int:
    """Look at the event in `work.row`, and return a signal as `episodes` describes."""
    drift = model.drift
    if _is_stuck(model, work) or not baseline.weigh(drift, weight):
        return 0
    drift.clock += 1
    due = reference.examine(model, work)
    baseline.learn_noise(drift)
    averages.read(model, settings, work)
    if drift.test.running:
        confirmation.add_event(model, work)
    if due:
        reference.learn(model, work)
        baseline.learn_inputs(model, work)
    return 0 if drift.clock % BLOCK else _end_block(model, settings, work)


@step
def _is_stuck(model: Model, work: Workspace) -> bool:
    """Whether the same event keeps coming. Its one residual would add up to a false proof."""
    event = model.drift.event
    same = work.row[0] == event.row[0]
    for j in range(model.size if same else 1):
        same &= work.row[j] == event.row[j]
        event.row[j] = work.row[j]
    event.duplicates = event.duplicates + 1 if same else 0
    return event.duplicates > _MOST_DUPLICATES


@step
def _end_block(model: Model, settings: Settings, work: Workspace) -> int:
    drift, signal = model.drift, 0
    averages.drop_young(model)
    if drift.reference.drafts == reference.DRAFTS:
        averages.smooth(model)
        if not drift.test.running and drift.moving.blocks >= drift.moving.calibrate_at:
            calibration.calibrate(model, settings)
        if drift.test.running:
            signal = _judge(model, settings, work)
        if drift.reference.age >= ARMED_AT:
            _steer_test(model)
    baseline.end_block(model)
    averages.begin_block(model)
    reference.end_block(model, settings, work)
    kind = -1 if signal else episodes.due_kind(model)
    return signal if kind < 0 else episodes.refine(model, kind, settings, work)


@step
def _judge(model: Model, settings: Settings, work: Workspace) -> int:
    confirmation.end_block(model)
    if not confirmation.is_time_to_look(model):
        return 0
    lead = significance.significant_change(model, settings, work)
    return 0 if lead == significance.NOTHING else episodes.conclude(model, lead, settings, work)


@step
def _steer_test(model: Model) -> None:
    """Begin a trial when a channel is loud, and drop it when that channel has gone quiet."""
    current = model.drift.test
    limit = _THRESHOLD + (4.0 * math.log(model.size / 11.0) if model.size > 11 else 0.0)
    strongest = averages.strongest(model, SCALES, limit)
    if strongest < 0:
        if current.running:
            c = current.strongest % (3 * model.stride)
            lanes = averages.exceedance(model, c - c % LANES, SCALES, limit - 5.0)
            current.running = int(lanes[c % LANES] > 0.75)
        return
    # A sudden change must not be diluted by what an idle trial heard before it.
    urgent = int(averages.strongest(model, SCALES // 2, _URGENT) >= 0)
    overtaken = urgent > current.urgent and current.age > 8 * BLOCK
    if not current.running:
        confirmation.begin(model, strongest)
    elif overtaken or averages.has_turned(model) or confirmation.is_spent(model):
        current.running = 0  # For one block, in which the reference and the variances catch up.
    current.strongest, current.urgent = strongest, max(current.urgent, urgent)
