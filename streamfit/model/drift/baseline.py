"""The usual weight, the usual noise, and each feature's usual mean and spread.

These are the yardsticks of everything else. They average over all events since their last
restart, each clipped to a few of the standard deviations known so far. A restart has none to go
by, so the features' begin with short drafts, as the reference does.
"""

import math

from streamfit.model.drift.state import BLOCK, CLIP, RECENT, SPREAD, Drift
from streamfit.model.state import Model
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, at_least, at_most, load, repeat, replaced, store

YOUNG = 4.0 * BLOCK
"""For this many events after a restart, a yardstick is no good yet."""
_SETTLED = 512.0
_REACH = 6.0  # Wider than CLIP, or the spread of a column that is mostly 0 would wither away.
_ERROR_REACH = 30.0
_NO_SCALE = 1e-90  # All targets so far were 0.
_DRAFTS = 2
_HEAVIEST = 20.0
_RANGE = 3.0  # standard deviations


@step
def weigh(drift: Drift, weight: float) -> bool:
    """Take an event's weight, and say whether it counts for anything."""
    baseline, event = drift.baseline, drift.event
    if weight == baseline.weight and weight > 0.0 and not baseline.unevenness:
        event.weight, event.share = weight, 1.0
        return True
    # A lone huge weight must not swamp the rest. If more follow it, they count in full.
    event.weight = min(weight, max(_HEAVIEST * baseline.weight, baseline.heaviest))
    baseline.heaviest = max(0.9 * baseline.heaviest, weight)
    if event.weight <= 0.0:
        return False
    pull = 1.0 / min(drift.clock + 1, 2048)
    baseline.weight += (event.weight - baseline.weight) * pull
    event.share = min(event.weight / baseline.weight, _HEAVIEST)
    baseline.unevenness += ((event.share - 1.0) ** 2 - baseline.unevenness) * pull
    return event.share > 1e-6


@step
def tamed(drift: Drift, reach: float) -> float:
    """The residual, clipped, unless large ones have become the rule: that is a change."""
    event = drift.event
    if abs(event.residual) <= reach or reach < _NO_SCALE:
        return event.residual
    third_largest = 0.0
    for i in range(RECENT):
        as_large = 0
        for k in range(RECENT):
            as_large += event.recent[k] >= event.recent[i]
        if as_large >= 3:
            third_largest = max(third_largest, event.recent[i])
    if 2.0 * third_largest > reach:
        reach = CLIP * third_largest
    return min(max(event.residual, -reach), reach)


@step
def _is_held(drift: Drift) -> bool:
    """The yardsticks stand still while a young trial measures by them."""
    settled = min(drift.baseline.input_events, drift.baseline.noise_events) >= _SETTLED
    return settled and drift.test.running > drift.test.decided and drift.test.age < 2 * _SETTLED


@step
def learn_noise(drift: Drift) -> None:
    baseline, event = drift.baseline, drift.event
    event.recent[drift.clock & RECENT - 1] = abs(event.residual)
    if event.robust_weight > 0.0:
        square, reach = event.residual**2 / (1.0 + event.leverage), _REACH * baseline.noise
        baseline.block_errors += event.share * min(square, (_ERROR_REACH * baseline.noise) ** 2)
        if square > reach * reach:
            open_minded = baseline.noise_events < YOUNG or reach < _NO_SCALE
            square = (tamed(drift, reach) if open_minded else reach) ** 2
        baseline.block_squares += event.share * square
        baseline.block_events += event.share


@step
def learn_inputs(model: Model, work: Workspace) -> None:
    baseline, event = model.drift.baseline, model.drift.event
    if _is_held(model.drift):
        return
    baseline.input_events += event.share
    pull = event.share / baseline.input_events
    for j in range(0, model.stride, LANES):
        distance = load(work.row, j) - load(baseline.means, j)
        if baseline.input_drafts:
            reach = load(baseline.reaches, j)
            distance = at_least(at_most(distance, reach), 0.0 - reach)
        store(baseline.means, j, load(baseline.means, j) + distance * pull)
        variance = load(baseline.variances, j) + distance * distance * pull
        store(baseline.variances, j, variance * (1.0 - pull))


@step
def end_block(model: Model) -> None:
    """Bring the yardsticks up to date with what has been learned."""
    drift = model.drift
    baseline, squares = drift.baseline, drift.moving.averages + SPREAD * model.stride
    held = _is_held(drift)
    if baseline.block_events and not held:
        before, events = baseline.noise_events, baseline.noise_events + baseline.block_events
        baseline.noise_variance = (
            before * baseline.noise_variance + baseline.block_squares
        ) / events
        baseline.squared_error = (before * baseline.squared_error + baseline.block_errors) / events
        baseline.noise_events = events
    baseline.block_squares = baseline.block_errors = baseline.block_events = 0.0
    if held:
        return
    baseline.noise = max(math.sqrt(baseline.noise_variance), drift.reference.rounding)
    for j in range(0, model.stride, LANES):
        pulls = repeat(1.0 / max(baseline.input_events - YOUNG, BLOCK))
        if j == 0:
            pulls = replaced(pulls, 0, 1.0 / max(baseline.noise_events - YOUNG, BLOCK))
        store(baseline.squares, j, load(baseline.squares, j) + load(squares, j) * pulls)
    if baseline.input_events < max(baseline.next_refresh, 3 * BLOCK):
        return
    for j in range(1, model.size):
        spread = math.sqrt(baseline.variances[j])
        size = math.sqrt(baseline.variances[j] + baseline.means[j] ** 2)
        baseline.scales[j] = 1.0 / spread if spread > 1e-14 * size else 0.0
        baseline.raw_scales[j] = 1.0 / size if size else 0.0
        baseline.reaches[j] = _REACH * spread if baseline.scales[j] else 1e101
    if baseline.input_drafts < _DRAFTS:
        baseline.input_drafts += 1
        baseline.input_events = 0.0
    baseline.next_refresh = min(1.1 * baseline.input_events, baseline.input_events + _SETTLED)


@step
def restart_inputs(model: Model) -> None:
    baseline = model.drift.baseline
    baseline.input_events = baseline.next_refresh = 0.0
    baseline.input_drafts = 0
    for j in range(1, model.size):
        low = baseline.means[j] - _RANGE * math.sqrt(baseline.variances[j])
        high = 2.0 * baseline.means[j] - low
        first = baseline.lowest[j] == baseline.highest[j]
        baseline.lowest[j] = low if first else min(low, baseline.lowest[j])
        baseline.highest[j] = high if first else max(high, baseline.highest[j])


@step
def is_familiar(model: Model, j: int) -> bool:
    """Whether a feature now keeps to the range that it has been in before."""
    baseline = model.drift.baseline
    spread = math.sqrt(baseline.variances[j])
    return baseline.lowest[j] <= baseline.means[j] <= baseline.highest[j] and (
        2.0 * spread <= baseline.highest[j] - baseline.lowest[j]
    )
