"""The baseline statistics: the mean weight, the noise, and each feature's mean and variance.

The detector measures everything against these. They average over all events since their last
restart, each clipped to a few of the standard deviations known so far. After a restart none is
known, so the features' begin with short drafts, each of which sets the clipping for the next.
"""

import math

from streamfit.model.drift import thinning
from streamfit.model.drift.state import BLOCK, CLIP, RECENT, SPREAD, Drift
from streamfit.model.state import Model
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, at_least, at_most, load, repeat, replaced, store

WARM_UP = 4.0 * BLOCK
"""For this many events after a restart, a baseline is not used."""
_SETTLED = 512.0
_BOUND = 6.0  # Wider than CLIP, or the spread of a column that is mostly 0 would shrink to 0.
_ERROR_BOUND = 30.0
_NO_SCALE = 1e-90  # All targets so far were 0.
_DRAFTS = 2
_HEAVIEST = 20.0
_RANGE = 3.0  # standard deviations


@step
def learn_weight(drift: Drift, weight: float) -> bool:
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
    rate = 1.0 / min(drift.clock + 1, 2048)
    baseline.weight += (event.weight - baseline.weight) * rate
    event.share = min(event.weight / baseline.weight, _HEAVIEST)
    baseline.unevenness += ((event.share - 1.0) ** 2 - baseline.unevenness) * rate
    return event.share > 1e-6


@step
def clipped_residual(drift: Drift, bound: float) -> float:
    """The residual, clipped, unless several recent ones were as large: that is a change."""
    event = drift.event
    if abs(event.residual) <= bound or bound < _NO_SCALE:
        return event.residual
    third_largest = 0.0
    for i in range(RECENT):
        as_large = 0
        for k in range(RECENT):
            as_large += event.recent[k] >= event.recent[i]
        if as_large >= 3:
            third_largest = max(third_largest, event.recent[i])
    if 2.0 * third_largest > bound:
        bound = CLIP * third_largest
    return min(max(event.residual, -bound), bound)


@step
def _is_frozen(drift: Drift) -> bool:
    """The baseline stands still during the first part of a confirmation test."""
    settled = min(drift.baseline.input_events, drift.baseline.noise_events) >= _SETTLED
    return settled and drift.test.running > 0 and drift.test.age < 2 * _SETTLED


@step
def learn_noise(drift: Drift) -> None:
    baseline, event = drift.baseline, drift.event
    event.recent[drift.clock & RECENT - 1] = abs(event.residual)
    if event.robust_weight > 0.0:
        square, bound = event.residual**2 / (1.0 + event.leverage), _BOUND * baseline.noise
        baseline.block_errors += event.share * min(square, (_ERROR_BOUND * baseline.noise) ** 2)
        if square > bound * bound:
            is_unsure = baseline.noise_events < WARM_UP or bound < _NO_SCALE
            square = (clipped_residual(drift, bound) if is_unsure else bound) ** 2
        baseline.block_squares += event.share * square
        baseline.block_events += event.share


@step
def learn_inputs(model: Model, work: Workspace) -> None:
    baseline, event = model.drift.baseline, model.drift.event
    if _is_frozen(model.drift):
        return
    baseline.input_events += event.share
    rate, inputs = event.share / baseline.input_events, thinning.inputs(model, work)
    for j in range(0, model.stride, LANES):
        distance = load(inputs, j) - load(baseline.means, j)
        if baseline.input_drafts:
            bound = load(baseline.reaches, j)
            distance = at_least(at_most(distance, bound), 0.0 - bound)
        store(baseline.means, j, load(baseline.means, j) + distance * rate)
        variance = load(baseline.variances, j) + distance * distance * rate
        store(baseline.variances, j, variance * (1.0 - rate))


@step
def end_block(model: Model) -> None:
    """Bring the baseline up to date with the block's events."""
    drift = model.drift
    baseline, squares = drift.baseline, drift.moving.averages + SPREAD * model.stride
    frozen = _is_frozen(drift)
    if baseline.block_events and not frozen:
        before, events = baseline.noise_events, baseline.noise_events + baseline.block_events
        noise_squares = before * baseline.noise_variance + baseline.block_squares
        baseline.noise_variance = noise_squares / events
        baseline.squared_error = (before * baseline.squared_error + baseline.block_errors) / events
        baseline.noise_events = events
    baseline.block_squares = baseline.block_errors = baseline.block_events = 0.0
    if frozen:
        return
    baseline.noise = max(math.sqrt(baseline.noise_variance), drift.reference.rounding)
    for j in range(0, model.stride, LANES):
        rates = repeat(1.0 / max(baseline.input_events - WARM_UP, BLOCK))
        if j == 0:
            rates = replaced(rates, 0, 1.0 / max(baseline.noise_events - WARM_UP, BLOCK))
        store(baseline.squares, j, load(baseline.squares, j) + load(squares, j) * rates)
    if baseline.input_events < max(baseline.next_refresh, 3 * BLOCK):
        return
    for j in range(1, model.size):
        spread = math.sqrt(baseline.variances[j])
        size = math.sqrt(baseline.variances[j] + baseline.means[j] ** 2)
        baseline.scales[j] = 1.0 / spread if spread > 1e-14 * size else 0.0
        baseline.raw_scales[j] = 1.0 / size if size else 0.0
        baseline.reaches[j] = _BOUND * spread if baseline.scales[j] else 1e101
    if baseline.input_drafts < _DRAFTS:
        baseline.input_drafts += 1
        baseline.input_events = 0.0
    baseline.next_refresh = min(1.1 * baseline.input_events, baseline.input_events + _SETTLED)


@step
def value(model: Model, c: int) -> float:
    """The mean or standard deviation that a statistic is measured from, in the user's units."""
    baseline, j = model.drift.baseline, c % model.stride
    if c < SPREAD * model.stride:
        return baseline.means[j]
    return math.sqrt(baseline.variances[j] if j else baseline.noise_variance)


@step
def restart_noise(model: Model) -> None:
    baseline = model.drift.baseline
    baseline.noise_events = baseline.block_events = 0.0
    baseline.block_squares = baseline.block_errors = 0.0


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
def is_in_past_range(model: Model, j: int) -> bool:
    """Whether a feature now keeps to the range that it has been in before."""
    baseline = model.drift.baseline
    low, high, spread = baseline.lowest[j], baseline.highest[j], math.sqrt(baseline.variances[j])
    return low <= baseline.means[j] <= high and 2.0 * spread <= high - low
