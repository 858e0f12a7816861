"""Events wait in a short panel, and then join the window and the preconditioner together.

Summing the products of many events in one pass keeps the sums in registers. One pass serves both,
unless an outlier makes their weights differ.
"""

from streamfit.model.moments import add_products, clear, merge
from streamfit.model.shapes import PANEL
from streamfit.model.state import COUNTED, EVENTS, WEIGHT, Model
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, Doubles, load, repeat, store


@step
def append(model: Model, weight: float, robust_weight: float, work: Workspace) -> None:
    """Add `work.row` to the pending events."""
    pending = model.pending
    row = pending.rows + pending.count * model.stride
    for j in range(0, model.stride, LANES):
        store(row, j, load(work.row, j))
    pending.weights[pending.count] = weight
    pending.robust_weights[pending.count] = weight * robust_weight
    pending.has_outliers |= robust_weight < 1.0
    pending.count += 1
    if pending.count == PANEL:
        flush(model, work)


@step
def flush(model: Model, work: Workspace) -> None:
    pending = model.pending
    if pending.count:
        summarise(model, pending.weights, work)
        merge(model.window.block, work.comoments, model, work)
        if pending.has_outliers:
            summarise(model, pending.robust_weights, work)
        merge(model.preconditioner.epoch, work.comoments, model, work)
        pending.count = pending.has_outliers = 0


@step
def summarise(model: Model, weights: Doubles, work: Workspace) -> None:
    """Write the moments of the pending events to `work.comoments`."""
    comoments, stride = work.comoments, model.stride
    rows, count = model.pending.rows, model.pending.count
    mass, counted, heaviest, most = 0.0, 0, 0, 0.0
    for r in range(count):
        mass += weights[r]
        counted += weights[r] > 0.0
        heaviest, most = r if weights[r] > most else heaviest, max(most, weights[r])
    clear(comoments, (model.size + 3) * stride)
    comoments[WEIGHT], comoments[EVENTS], comoments[COUNTED] = mass, count, counted
    if not counted:
        return
    for j in range(0, stride, LANES):
        # Measured from one of the events, a constant is exactly 0 and an offset costs no digits.
        origin, sums = load(rows, heaviest * stride + j), repeat(0.0)
        for r in range(count):
            sums += (load(rows, r * stride + j) - origin) * weights[r]
        mean = sums / mass
        store(comoments, stride + j, origin)
        store(comoments, 2 * stride + j, mean)
        for r in range(count):
            centred = (load(rows, r * stride + j) - origin) - mean
            store(work.left, r * stride + j, centred * weights[r])
            store(work.right, r * stride + j, centred)
    add_products(comoments + 3 * stride, count, model.size, stride, work)
