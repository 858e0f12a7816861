"""A trial: fresh events, gathered after a channel grew loud, decide whether and what changed.

The events that raised the suspicion are not heard again. So the test is not biased by having
picked the loudest channel, a short burst is over before it is judged, and nearly all the evidence
comes from after the change.
"""

from streamfit.core.drift.state import BLOCK, CLIP
from streamfit.core.drift.usual import tamed
from streamfit.core.machine.lanes import LANES, load, store
from streamfit.core.machine.work import Work
from streamfit.core.moments import add, clear
from streamfit.core.state import WEIGHT, Model
from streamfit.jit import step

PATIENCE = 256
_LONGEST = 4096


@step
def begin(model: Model, accused: int) -> None:
    trial = model.drift.trial
    trial.running, trial.accused, trial.next_look = 1, accused, 2 * BLOCK
    trial.age = trial.urgent = trial.decided = 0
    trial.shares = trial.leverage = 0.0
    clear(trial.tally, (model.size + 3) * model.stride)
    clear(trial.sums, 3 * model.stride)
    clear(trial.squares, model.stride)


@step
def hear(model: Model, work: Work) -> None:
    drift, label = model.drift, work.row[0]
    trial, event = drift.trial, drift.event
    work.row[0] = tamed(drift, CLIP * drift.usual.noise)
    add(trial.tally, work.row, event.weight * event.trust, model.size, model.stride, work.spare)
    work.row[0] = label
    trial.shares += event.share
    trial.leverage += event.trust * event.leverage


@step
def end_block(model: Model) -> None:
    trial, channels = model.drift.trial, model.drift.channels
    trial.age += BLOCK
    for c in range(0, 3 * model.stride, LANES):
        store(trial.sums, c, load(trial.sums, c) + load(channels.averages, c))
    for c in range(0, model.stride, LANES):
        store(trial.squares, c, load(trial.squares, c) + load(channels.squares, c))


@step
def events_heard(model: Model) -> float:
    trial = model.drift.trial
    return min(trial.tally[WEIGHT] / model.drift.usual.weight, float(trial.age))


@step
def is_time_to_look(model: Model) -> bool:
    """Looks grow rarer as a trial ages, since each is a chance of a false verdict."""
    trial = model.drift.trial
    if trial.age < trial.next_look:
        return False
    trial.next_look = int(1.15 * trial.age)
    return True


@step
def patience(model: Model) -> int:
    """The events that new coefficients get to show themselves, before other kinds are tested."""
    return max(PATIENCE, 2 * model.size)


@step
def doubt(model: Model) -> float:
    """What the reference's own error multiplies variances by."""
    drift = model.drift
    share = events_heard(model) / drift.reference.fitted_count
    extrapolation = max(drift.trial.leverage - 1.25 * share * drift.reference.rank, 0.0)
    # Where the noise has fallen, the reference's error is still as the old noise made it.
    noisier = max(drift.reference.variance / drift.usual.noise**2 - 0.5, 1.0)
    return 1.0 + share * noisier + extrapolation


@step
def is_spent(model: Model) -> bool:
    """Whether more events would prove little more."""
    age = model.drift.trial.age
    return age >= _LONGEST or (age >= 2 * patience(model) and doubt(model) > 4.0)
