"""A trial: fresh events, gathered after a channel grew loud, decide whether and what changed.

The events that raised the suspicion are not heard again. So the test is not biased by having
picked the loudest channel, a short burst is over before it is judged, and nearly all the evidence
comes from after the change.
"""

from streamfit.model.drift.baseline import tamed
from streamfit.model.drift.state import BLOCK, CLIP
from streamfit.model.moments import add, clear
from streamfit.model.state import WEIGHT, Model
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, load, store

PATIENCE = 256
_LONGEST = 4096


@step
def begin(model: Model, trigger: int) -> None:
    test = model.drift.test
    test.running, test.trigger, test.next_look = 1, trigger, 2 * BLOCK
    test.age = test.urgent = test.decided = 0
    test.shares = test.leverage = 0.0
    clear(test.comoments, (model.size + 3) * model.stride)
    clear(test.sums, 3 * model.stride)
    clear(test.squares, model.stride)


@step
def add_event(model: Model, work: Workspace) -> None:
    drift, label = model.drift, work.row[0]
    test, event = drift.test, drift.event
    work.row[0] = tamed(drift, CLIP * drift.baseline.noise)
    add(
        test.comoments,
        work.row,
        event.weight * event.robust_weight,
        model.size,
        model.stride,
        work.spare,
    )
    work.row[0] = label
    test.shares += event.share
    test.leverage += event.robust_weight * event.leverage


@step
def end_block(model: Model) -> None:
    test, moving = model.drift.test, model.drift.moving
    test.age += BLOCK
    for c in range(0, 3 * model.stride, LANES):
        store(test.sums, c, load(test.sums, c) + load(moving.averages, c))
    for c in range(0, model.stride, LANES):
        store(test.squares, c, load(test.squares, c) + load(moving.squares, c))


@step
def effective_events(model: Model) -> float:
    test = model.drift.test
    return min(test.comoments[WEIGHT] / model.drift.baseline.weight, float(test.age))


@step
def is_time_to_look(model: Model) -> bool:
    """Looks grow rarer as a trial ages, since each is a chance of a false verdict."""
    test = model.drift.test
    if test.age < test.next_look:
        return False
    test.next_look = int(1.15 * test.age)
    return True


@step
def patience(model: Model) -> int:
    """The events that new coefficients get to show themselves, before other kinds are tested."""
    return max(PATIENCE, 2 * model.size)


@step
def doubt(model: Model) -> float:
    """What the reference's own error multiplies variances by."""
    drift = model.drift
    share = effective_events(model) / drift.reference.fitted_count
    extrapolation = max(drift.test.leverage - 1.25 * share * drift.reference.rank, 0.0)
    # Where the noise has fallen, the reference's error is still as the old noise made it.
    noisier = max(drift.reference.variance / drift.baseline.noise**2 - 0.5, 1.0)
    return 1.0 + share * noisier + extrapolation


@step
def is_spent(model: Model) -> bool:
    """Whether more events would prove little more."""
    age = model.drift.test.age
    return age >= _LONGEST or (age >= 2 * patience(model) and doubt(model) > 4.0)
