"""Events wait in a short chunk, and then go into the window and the spread together.

Summing the products of many events in one pass keeps the sums in registers, and one pass serves
both, unless a wild event makes their weights differ.
"""

from streamfit.core.machine.lanes import LANES, Doubles, load, repeat, store
from streamfit.core.machine.shapes import CHUNK
from streamfit.core.machine.work import Work
from streamfit.core.moments import absorb, add_products, clear
from streamfit.core.state import COUNTED, EVENTS, WEIGHT, Model
from streamfit.jit import step


@step
def hold(model: Model, weight: float, trust: float, work: Work) -> None:
    """Add `work.row` to the chunk."""
    chunk = model.chunk
    row = chunk.rows + chunk.count * model.stride
    for j in range(0, model.stride, LANES):
        store(row, j, load(work.row, j))
    chunk.weights[chunk.count], chunk.trusted_weights[chunk.count] = weight, weight * trust
    chunk.has_wild |= trust < 1.0
    chunk.count += 1
    if chunk.count == CHUNK:
        flush(model, work)


@step
def flush(model: Model, work: Work) -> None:
    chunk = model.chunk
    if chunk.count:
        summarise(model, chunk.weights, work)
        absorb(model.window.block, work.tally, model.size, model.stride, work.spare)
        if chunk.has_wild:
            summarise(model, chunk.trusted_weights, work)
        absorb(model.spread.epoch, work.tally, model.size, model.stride, work.spare)
        chunk.count = chunk.has_wild = 0


@step
def summarise(model: Model, weights: Doubles, work: Work) -> None:
    """Write the chunk's moments to `work.tally`."""
    tally, rows, count, stride = work.tally, model.chunk.rows, model.chunk.count, model.stride
    mass, counted, heaviest = 0.0, 0, 0
    for r in range(count):
        mass += weights[r]
        counted += weights[r] > 0.0
        heaviest = r if weights[r] > weights[heaviest] else heaviest
    clear(tally, (model.size + 3) * stride)
    tally[WEIGHT], tally[EVENTS], tally[COUNTED] = mass, count, counted
    if not counted:
        return
    for j in range(0, stride, LANES):
        # Measured from one of the events, a constant is exactly 0 and an offset costs no digits.
        origin, sums = load(rows, heaviest * stride + j), repeat(0.0)
        for r in range(count):
            sums += (load(rows, r * stride + j) - origin) * weights[r]
        mean = sums / mass
        store(tally, stride + j, origin)
        store(tally, 2 * stride + j, mean)
        for r in range(count):
            centred = (load(rows, r * stride + j) - origin) - mean
            store(work.left, r * stride + j, centred * weights[r])
            store(work.right, r * stride + j, centred)
    add_products(tally + 3 * stride, work.left, work.right, count, model.size, stride)
