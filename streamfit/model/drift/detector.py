"""Drift detection: has a model's stream changed in its coefficients, its noise or its inputs?

1. Each event is predicted by the `reference`, a fit of the events since the last change.
2. Its residual and features are standardised by the `baseline`, and give the statistics that
   `state` lists. Moving `averages` of those stay near 0 while nothing changes.
3. An average that passes its threshold (`calibration`) starts a `confirmation` test.
4. That test's fresh events may show a significant change (`significance`). It is an alarm, unless
   it repeats the last (`episodes`). `attribution` names what moved, and `reports` reads it out.

An ordinary event costs time in proportion to the number of features. The square of that number is
spent only on the events that the reference learns or a test gathers.
"""

import math

from streamfit.model.drift import averages, baseline, calibration, confirmation, episodes, reference
from streamfit.model.drift.significance import NOTHING, significant_change
from streamfit.model.drift.state import BLOCK, SCALES
from streamfit.model.state import Model, Settings
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import LANES

ARMED_AT = 1000
"""Events after the start, or after the coefficients moved, from which tests may begin."""
_THRESHOLD = 15.0  # variances
_URGENT = 36.0
_MOST_DUPLICATES = 2


@step
def detect(model: Model, weight: float, settings: Settings, work: Workspace) -> int:
    """Look at the event in `work.row`, and return a signal as `episodes` describes."""
    drift = model.drift
    if _is_stuck(model, work) or not baseline.learn_weight(drift, weight):
        return 0
    drift.clock += 1
    is_sampled = reference.predict(model, work)
    baseline.learn_noise(drift)
    averages.add_event(model, settings, work)
    if drift.test.running:
        confirmation.add_event(model, work)
    if is_sampled:
        reference.learn(model, work)
        baseline.learn_inputs(model, work)
    return 0 if drift.clock % BLOCK else _end_block(model, settings, work)


@step
def _is_stuck(model: Model, work: Workspace) -> bool:
    """Whether the same event keeps coming. Its one residual would add up to a false alarm."""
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
    averages.drop_warm_up(model)
    if drift.reference.drafts == reference.DRAFTS:
        averages.end_block(model)
        if not drift.test.running and drift.moving.blocks >= drift.moving.calibrate_at:
            calibration.calibrate(model, settings)
        if drift.test.running:
            signal = _evaluate_test(model, settings, work)
        if drift.reference.age >= ARMED_AT:
            _start_or_stop_test(model)
    baseline.end_block(model)
    averages.begin_block(model)
    reference.end_block(model, settings, work)
    kind = -1 if signal else episodes.due_kind(model)
    return signal if kind < 0 else episodes.refine(model, kind, settings, work)


@step
def _evaluate_test(model: Model, settings: Settings, work: Workspace) -> int:
    confirmation.end_block(model)
    if not confirmation.is_time_to_look(model):
        return 0
    lead = significant_change(model, settings, work)
    return 0 if lead == NOTHING else episodes.conclude(model, lead, settings, work)


@step
def _start_or_stop_test(model: Model) -> None:
    """Begin a test when an average is over its threshold, and drop it when that has fallen."""
    test = model.drift.test
    limit = _THRESHOLD + (4.0 * math.log(model.size / 11.0) if model.size > 11 else 0.0)
    strongest = averages.strongest(model, SCALES, limit)
    if strongest < 0:
        if test.running:
            c = test.strongest % (3 * model.stride)
            lanes = averages.exceedance(model, c - c % LANES, SCALES, limit - 5.0)
            test.running = int(lanes[c % LANES] > 0.75)
        return
    # A sudden change must not be diluted by the events that a test gathered before it.
    urgent = int(averages.strongest(model, SCALES // 2, _URGENT) >= 0)
    superseded = urgent > test.urgent and test.age > 8 * BLOCK
    if not test.running:
        confirmation.begin(model, strongest)
    elif superseded or averages.has_new_change(model) or confirmation.is_futile(model):
        test.running = 0  # For one block, in which the reference and the variances catch up.
    test.strongest, test.urgent = strongest, max(test.urgent, urgent)
