"""The usual weight, the usual noise, and each feature's usual mean and spread.

These are the yardsticks of everything else. They average over all events since their last
restart, each clipped to a few of the standard deviations known so far. A restart has none to go
by, so the features' begin with short drafts, as the reference does.
"""

import math

from streamfit.core.drift.state import BLOCK, CLIP, RECENT, SPREAD, Drift
from streamfit.core.machine.lanes import LANES, at_least, at_most, load, repeat, replaced, store
from streamfit.core.machine.work import Work
from streamfit.core.state import Model
from streamfit.jit import step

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
    usual, event = drift.usual, drift.event
    if weight == usual.weight and weight > 0.0 and not usual.unevenness:
        event.weight, event.share = weight, 1.0
        return True
    # A lone huge weight must not swamp the rest. If more follow it, they count in full.
    event.weight = min(weight, max(_HEAVIEST * usual.weight, usual.heaviest))
    usual.heaviest = max(0.9 * usual.heaviest, weight)
    if event.weight <= 0.0:
        return False
    pull = 1.0 / min(drift.clock + 1, 2048)
    usual.weight += (event.weight - usual.weight) * pull
    event.share = min(event.weight / usual.weight, _HEAVIEST)
    usual.unevenness += ((event.share - 1.0) ** 2 - usual.unevenness) * pull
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
    settled = min(drift.usual.input_events, drift.usual.noise_events) >= _SETTLED
    return settled and drift.trial.running > drift.trial.decided and drift.trial.age < 2 * _SETTLED


@step
def learn_noise(drift: Drift) -> None:
    usual, event = drift.usual, drift.event
    event.recent[drift.clock & RECENT - 1] = abs(event.residual)
    if event.trust > 0.0:
        square, reach = event.residual**2 / (1.0 + event.leverage), _REACH * usual.noise
        usual.block_errors += event.share * min(square, (_ERROR_REACH * usual.noise) ** 2)
        if square > reach * reach:
            open_minded = usual.noise_events < YOUNG or reach < _NO_SCALE
            square = (tamed(drift, reach) if open_minded else reach) ** 2
        usual.block_squares += event.share * square
        usual.block_events += event.share


@step
def learn_inputs(model: Model, work: Work) -> None:
    usual, event = model.drift.usual, model.drift.event
    if _is_held(model.drift):
        return
    usual.input_events += event.share
    pull = event.share / usual.input_events
    for j in range(0, model.stride, LANES):
        distance = load(work.row, j) - load(usual.means, j)
        if usual.input_drafts:
            reach = load(usual.reaches, j)
            distance = at_least(at_most(distance, reach), 0.0 - reach)
        store(usual.means, j, load(usual.means, j) + distance * pull)
        variance = load(usual.variances, j) + distance * distance * pull
        store(usual.variances, j, variance * (1.0 - pull))


@step
def end_block(model: Model) -> None:
    """Bring the yardsticks up to date with what has been learned."""
    drift = model.drift
    usual, squares = drift.usual, drift.channels.averages + SPREAD * model.stride
    held = _is_held(drift)
    if usual.block_events and not held:
        before, events = usual.noise_events, usual.noise_events + usual.block_events
        usual.noise_variance = (before * usual.noise_variance + usual.block_squares) / events
        usual.squared_error = (before * usual.squared_error + usual.block_errors) / events
        usual.noise_events = events
    usual.block_squares = usual.block_errors = usual.block_events = 0.0
    if held:
        return
    usual.noise = max(math.sqrt(usual.noise_variance), drift.reference.rounding)
    for j in range(0, model.stride, LANES):
        pulls = repeat(1.0 / max(usual.input_events - YOUNG, BLOCK))
        if j == 0:
            pulls = replaced(pulls, 0, 1.0 / max(usual.noise_events - YOUNG, BLOCK))
        store(usual.squares, j, load(usual.squares, j) + load(squares, j) * pulls)
    if usual.input_events < max(usual.next_refresh, 3 * BLOCK):
        return
    for j in range(1, model.size):
        spread = math.sqrt(usual.variances[j])
        size = math.sqrt(usual.variances[j] + usual.means[j] ** 2)
        usual.scales[j] = 1.0 / spread if spread > 1e-14 * size else 0.0
        usual.raw_scales[j] = 1.0 / size if size else 0.0
        usual.reaches[j] = _REACH * spread if usual.scales[j] else 1e101
    if usual.input_drafts < _DRAFTS:
        usual.input_drafts += 1
        usual.input_events = 0.0
    usual.next_refresh = min(1.1 * usual.input_events, usual.input_events + _SETTLED)


@step
def restart_inputs(model: Model) -> None:
    usual = model.drift.usual
    usual.input_events = usual.next_refresh = 0.0
    usual.input_drafts = 0
    for j in range(1, model.size):
        low = usual.means[j] - _RANGE * math.sqrt(usual.variances[j])
        high = 2.0 * usual.means[j] - low
        first = usual.lowest[j] == usual.highest[j]
        usual.lowest[j] = low if first else min(low, usual.lowest[j])
        usual.highest[j] = high if first else max(high, usual.highest[j])


@step
def is_familiar(model: Model, j: int) -> bool:
    """Whether a feature now keeps to the range that it has been in before."""
    usual = model.drift.usual
    spread = math.sqrt(usual.variances[j])
    return usual.lowest[j] <= usual.means[j] <= usual.highest[j] and (
        2.0 * spread <= usual.highest[j] - usual.lowest[j]
    )
