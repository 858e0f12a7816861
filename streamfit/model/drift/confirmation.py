"""The confirmation test: once an average is over its threshold, fresh events decide what changed.

The events that started the test are not used again. So it is not biased by having picked the
largest statistic, a short burst is over before it is judged, and nearly all the evidence comes
from after the change.
"""

from streamfit.model.drift.baseline import clipped_residual
from streamfit.model.drift.state import BLOCK, CLIP
from streamfit.model.moments import add_row, clear
from streamfit.model.state import WEIGHT, Model
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, load, store

FIRST_STAGE = 256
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
    work.row[0] = clipped_residual(drift, CLIP * drift.baseline.noise)
    add_row(test.comoments, event.weight * event.robust_weight, model, work)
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
    """Interim looks grow rarer as a test goes on, since each is a chance of a false alarm."""
    test = model.drift.test
    if test.age < test.next_look:
        return False
    test.next_look = int(1.15 * test.age)
    return True


@step
def first_stage(model: Model) -> int:
    """The events that new coefficients are tested on, before the noise and the inputs are too."""
    return max(FIRST_STAGE, 2 * model.size)


@step
def reference_error(model: Model) -> float:
    """What the reference's own error multiplies variances by."""
    drift = model.drift
    share = effective_events(model) / drift.reference.fitted_count
    extrapolation = max(drift.test.leverage - 1.25 * share * drift.reference.rank, 0.0)
    # Where the noise has fallen, the reference's error is still as the old noise made it.
    noisier = max(drift.reference.variance / drift.baseline.noise**2 - 0.5, 1.0)
    return 1.0 + share * noisier + extrapolation


@step
def is_futile(model: Model) -> bool:
    """Whether more events would add little evidence."""
    age = model.drift.test.age
    return age >= _LONGEST or (age >= 2 * first_stage(model) and reference_error(model) > 4.0)
