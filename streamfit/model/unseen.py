"""A category's level that a model has not learned yet is taken to be its average level.

The 0/1 columns of a category always add up to 1, so their slopes may all be off by any one amount.
A slope of 0 therefore means nothing, and the average has to be worked out.
"""

from streamfit.model.moments import start_of
from streamfit.model.state import Model, as_model
from streamfit.model.workspace import Workspace
from streamfit.native.jit import brief_stepped_kernel, step
from streamfit.native.lanes import LANES, load, repeat, store, total


@step
def _share(model: Model, column: int, category: int) -> float:
    """Of recent events, those with this column's level. A level of another category has none."""
    share = model.preconditioner.last_epoch[start_of(column)]
    return share if model.level_categories[column] == category else 0.0


@step
def _total_share(model: Model, first: int, category: int) -> float:
    shares = 1e-300
    for j in range(first, model.size):
        shares += _share(model, j, category)
    return shares


@step
def stand_in(model: Model, first: int, category: int, work: Workspace) -> None:
    """Put the shares of all levels in the place of one, and note the variance among them."""
    if not work.has_unseen:
        work.has_unseen, work.unseen_variance = True, 0.0
        for j in range(model.stride):
            work.stand_ins[j] = 0.0
    shares, mean, seen = _total_share(model, first, category), 0.0, 0.0
    for j in range(first, model.size):
        share = _share(model, j, category) / shares
        if share > 0.0:
            slope = total(load(model.sgd.slopes, j * LANES) * model.sgd.shares)
            seen, distance = seen + share, slope - mean
            mean += distance * share / seen
            work.unseen_variance += share * distance * (slope - mean)
            work.stand_ins[j] = share


@brief_stepped_kernel
def start_at_average(address: int, first: int, category: int) -> None:
    """Give a model's last column, which is new, the average slopes of its category."""
    model = as_model(address)
    shares, slopes, size_slope = _total_share(model, first, category), repeat(0.0), 0.0
    for j in range(first, model.size - 1):
        share = _share(model, j, category) / shares
        slopes += load(model.sgd.slopes, j * LANES) * share
        size_slope += model.interval.slopes[j] * share
    store(model.sgd.slopes, (model.size - 1) * LANES, slopes)
    model.interval.slopes[model.size - 1] = size_slope
