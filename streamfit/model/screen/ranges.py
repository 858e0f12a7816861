"""The range of the values that each field has had in events that were learned.

A young model learns whatever comes, and so may take in a wild value. While it is young, an end of a
range is therefore dropped if a wide gap lies between it and every other value.
"""

from streamfit.model.state import Model
from streamfit.model.workspace import Workspace
from streamfit.native import lanes
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, load, repeat, store

YOUTH = 256
FIRST_DROP = 8
MOST_REPEATS = 0.25
EARLY_MARGIN = 200.0
"""A range of n values may well be too narrow by this many times its width, over n."""


@step
def is_outside(model: Model, features: int, work: Workspace) -> bool:
    """Whether any feature of `work.row` is outside its range."""
    ranges, beyond = model.screen.ranges, repeat(0.0)
    for j in range(0, features + 1, LANES):
        values = load(work.row, j)
        ends = lanes.at_least(load(ranges.low, j) - values, values - load(ranges.high, j))
        beyond = lanes.at_least(beyond, ends if j else lanes.replaced(ends, 0, 0.0))
    return lanes.any_above(beyond, 0.0)


@step
def width(model: Model, column: int) -> float:
    return max(model.screen.ranges.high[column] - model.screen.ranges.low[column], 0.0)


@step
def excess(model: Model, column: int, value: float) -> float:
    """How far a value is outside its range, in widths. A constant gives nothing to judge by."""
    ranges, span = model.screen.ranges, width(model, column)
    beyond = max(ranges.low[column] - value, value - ranges.high[column])
    return min(beyond / span, 1e100) if span > 0.0 and beyond > 0.0 else 0.0


@step
def margin(model: Model) -> float:
    """The excess that a range's youth excuses."""
    return EARLY_MARGIN / (model.screen.ranges.events + 1)


@step
def least_noise(model: Model) -> float:
    """A squared error below this is rounding."""
    return (1e-9 * width(model, 0)) ** 2 + 1e-280


@step
def learn(model: Model, features: int, work: Workspace) -> None:
    ranges = model.screen.ranges
    ranges.events += 1
    for j in range(1, features + 1 if work.suspects.is_outside else 0):
        if ranges.low[j] == ranges.high[j] != work.row[j]:
            # A constant has moved, and SGD cannot learn its slope until it has a variance.
            model.preconditioner.next_refresh = model.steps
    if ranges.events <= YOUTH:
        for j in range(features + 1):
            _learn_young(model, j, work.row[j])
    elif work.suspects.is_outside or not ranges.low[0] <= work.row[0] <= ranges.high[0]:
        for j in range(0, features + 1, LANES):
            store(ranges.low, j, lanes.at_most(load(ranges.low, j), load(work.row, j)))
            store(ranges.high, j, lanes.at_least(load(ranges.high, j), load(work.row, j)))


@step
def clipped(model: Model, column: int, value: float, most_excess: float) -> float:
    ranges, most = model.screen.ranges, most_excess * width(model, column)
    return max(ranges.low[column] - most, min(value, ranges.high[column] + most)) if most else value


@step
def stretch(model: Model, column: int, value: float, most_excess: float) -> None:
    """Widen a range towards a value, though not all the way to one that is far out."""
    ranges, value = model.screen.ranges, clipped(model, column, value, most_excess)
    ranges.low[column] = min(ranges.low[column], value)
    ranges.high[column] = max(ranges.high[column], value)


@step
def _learn_young(model: Model, j: int, value: float) -> None:
    ranges = model.screen.ranges
    low, high, next_low, next_high = ranges.low, ranges.high, ranges.next_low, ranges.next_high
    if value != low[j]:
        low[j], next_low[j] = min(low[j], value), min(next_low[j], max(low[j], value))
    if value != high[j]:
        high[j], next_high[j] = max(high[j], value), max(next_high[j], min(high[j], value))
    is_mostly_one_value = model.screen.repeats.counts[j] > MOST_REPEATS * ranges.events
    is_proven = model.screen.evidence.log_odds[j] > 0.0
    # A second far value straight after one that was dropped is a move, unless the two are equal.
    has_moved = model.screen.evidence.last_bad[j] == model.screen.repeats.previous[j] != value
    has_moved &= value == low[j] or value == high[j]
    if ranges.events >= FIRST_DROP and not (is_mostly_one_value or is_proven or has_moved):
        gap = 1.0 + 20.0 / ranges.events
        if high[j] - next_high[j] > gap * (next_high[j] - low[j]) > 0.0:
            model.screen.evidence.last_bad[j], high[j] = high[j], next_high[j]
        if next_low[j] - low[j] > gap * (high[j] - next_low[j]) > 0.0:
            model.screen.evidence.last_bad[j], low[j] = low[j], next_low[j]
