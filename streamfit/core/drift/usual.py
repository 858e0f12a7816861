"""The usual weight, the usual noise, and each feature's usual mean and spread.

These are the yardsticks of everything else. They average over all events since their last
restart, each clipped to a few of the standard deviations known so far. A restart has none to go
by, so the features' begin with short drafts, as the reference does.
"""

import math

from streamfit.core.drift.state import BLOCK, CLIP, SPREAD, Drift
from streamfit.core.lanes import LANES, at_least, at_most, load, repeat, replaced, store
from streamfit.core.state import Model
from streamfit.core.work import Work
from streamfit.jit import step

SETTLED = 512.0
"""Events that a yardstick must rest on before others are held against it."""
_REACH = 6.0  # Wider than CLIP, or the spread of a column that is mostly 0 would wither away.
_DRAFTS = 2
_HEAVIEST = 20.0


@step
def weigh(drift: Drift, weight: float) -> None:
    """Take an event's weight, but let no single one that breaks all records swamp the rest."""
    usual, event = drift.usual, drift.event
    event.weight = min(weight, max(_HEAVIEST * usual.weight, usual.heaviest))
    usual.heaviest = max(usual.heaviest, weight)
    if event.weight == usual.weight:
        event.share = 1.0
        return
    usual.weight += (event.weight - usual.weight) / min(max(drift.clock, 1), 2048)
    event.share = min(event.weight / usual.weight, _HEAVIEST)


@step
def tamed(drift: Drift, reach: float) -> float:
    """The residual, clipped, unless large ones have become the rule: that is a change."""
    event = drift.event
    if abs(event.residual) <= reach:
        return event.residual
    third_largest = 0.0
    for i in range(LANES):
        as_large = 0
        for k in range(LANES):
            as_large += event.recent[k] >= event.recent[i]
        if as_large >= 3:
            third_largest = max(third_largest, event.recent[i])
    if 2.0 * third_largest > reach:
        reach = CLIP * third_largest
    return min(max(event.residual, -reach), reach)


@step
def learn(model: Model, work: Work) -> None:
    usual, event = model.drift.usual, model.drift.event
    event.recent = replaced(event.recent, model.drift.clock % LANES, abs(event.residual))
    if model.drift.trial.running and model.drift.trial.age < 2 * SETTLED:
        return
    if event.trust > 0.0:
        square = tamed(model.drift, _REACH * usual.noise) ** 2 / (1.0 + event.leverage)
        usual.noise_events += event.share
        usual.noise_variance += (square - usual.noise_variance) * event.share / usual.noise_events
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
    if drift.trial.running and drift.trial.age < 2 * SETTLED:
        return
    usual.noise = max(math.sqrt(usual.noise_variance), drift.reference.rounding)
    # The first blocks after a restart were measured by the old yardstick, and are overwritten.
    for j in range(0, model.stride, LANES):
        pulls = repeat(1.0 / max(usual.input_events - 2 * BLOCK, BLOCK))
        if j == 0:
            pulls = replaced(pulls, 0, 1.0 / max(usual.noise_events - 2 * BLOCK, BLOCK))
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
    usual.next_refresh = min(1.1 * usual.input_events, usual.input_events + SETTLED)


@step
def restart_inputs(drift: Drift) -> None:
    drift.usual.input_events = drift.usual.next_refresh = 0.0
    drift.usual.input_drafts = 0
