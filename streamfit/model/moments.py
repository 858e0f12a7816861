"""Weighted means and centred sums of products, which are merged and never subtracted.

A huge value therefore leaves no trace once its block is dropped. Each mean is kept as two doubles,
a rounded part and the remainder, so that values such as 1.7e12 + i lose nothing to their offset.

Moments have two layouts. A tally takes events one at a time, and has padded rows: its head, the
two parts of the means, and then the lower triangle. Packed moments are a third of that size: the
head, and then for each column the two parts of its mean and its row of the triangle.
"""

from streamfit.model.shapes import HEADER
from streamfit.model.state import COUNTED, EVENTS, WEIGHT
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, Doubles, load, repeat, store, total


@step
def start_of(column: int) -> int:
    """Where a column starts in packed moments. For the size, this is their length."""
    return HEADER + (column * (column + 5) >> 1)


@step
def clear(values: Doubles, count: int) -> None:
    for i in range(count):
        values[i] = 0.0


@step
def dot(first: Doubles, second: Doubles, count: int) -> float:
    whole, sums, rest = count & -LANES, repeat(0.0), 0.0
    for j in range(0, whole, LANES):
        sums += load(first, j) * load(second, j)
    for j in range(whole, count):
        rest += first[j] * second[j]
    return total(sums) + rest


@step
def add(
    comoments: Doubles, row: Doubles, weight: float, size: int, stride: int, work: Doubles
) -> None:
    """Add one event to a tally, by Welford's rule."""
    comoments[EVENTS] += 1.0
    if weight <= 0.0:
        return
    before = comoments[WEIGHT]
    comoments[WEIGHT] = before + weight
    comoments[COUNTED] += 1.0
    share = weight / (before + weight)
    means, remainders = comoments + stride, comoments + 2 * stride
    for j in range(0, stride, LANES):
        mean, remainder = load(means, j), load(remainders, j)
        distance = (load(row, j) - mean) - remainder
        move = remainder + distance * share
        moved = mean + move
        store(means, j, moved)
        store(remainders, j, move - (moved - mean))
        store(work, j, distance)
    gain = before * share
    for i in range(size):
        products, scaled = comoments + (i + 3) * stride, work[i] * gain
        j = 0
        while j <= i:
            store(products, j, load(products, j) + load(work, j) * scaled)
            j += LANES


@step
def absorb(comoments: Doubles, other: Doubles, size: int, stride: int, work: Doubles) -> None:
    """Add one tally to another, by Chan's rule."""
    comoments[EVENTS] += other[EVENTS]
    if other[WEIGHT] <= 0.0:
        return
    before = comoments[WEIGHT]
    comoments[WEIGHT] = before + other[WEIGHT]
    comoments[COUNTED] += other[COUNTED]
    share = other[WEIGHT] / comoments[WEIGHT]
    # The step is taken from the heavier side, whose mean is the nearer to the result.
    nearer, part = (comoments, share) if share <= 0.5 else (other, -before / comoments[WEIGHT])
    for j in range(stride, 2 * stride, LANES):
        remainders = load(other, j + stride) - load(comoments, j + stride)
        distance = (load(other, j) - load(comoments, j)) + remainders
        mean, move = load(nearer, j), load(nearer, j + stride) + distance * part
        store(comoments, j, mean + move)
        store(comoments, j + stride, move - ((mean + move) - mean))
        store(work, j - stride, distance)
    for i in range(size):
        ours, theirs = comoments + (i + 3) * stride, other + (i + 3) * stride
        scaled, j = work[i] * (before * share), 0
        while j <= i:
            store(ours, j, load(ours, j) + (load(theirs, j) + load(work, j) * scaled))
            j += LANES


@step
def add_products(
    matrix: Doubles, left: Doubles, right: Doubles, count: int, size: int, stride: int
) -> None:
    """Add leftᵀ·right to a lower triangle, whose rows must go on to a multiple of four."""
    for i in range(0, size, 4):
        for j in range(0, i + 1, LANES):
            # Four rows at once, so that no addition waits for the one before it.
            first = second = third = fourth = repeat(0.0)
            for r in range(count):
                factors, lanes = left + (r * stride + i), load(right, r * stride + j)
                first += lanes * factors[0]
                second += lanes * factors[1]
                third += lanes * factors[2]
                fourth += lanes * factors[3]
            corner = matrix + (i * stride + j)
            store(corner, 0, load(corner, 0) + first)
            store(corner, stride, load(corner, stride) + second)
            store(corner, 2 * stride, load(corner, 2 * stride) + third)
            store(corner, 3 * stride, load(corner, 3 * stride) + fourth)


@step
def pack(packed: Doubles, comoments: Doubles, size: int, stride: int) -> None:
    for i in range(HEADER):
        packed[i] = comoments[i]
    for i in range(size):
        column, products = packed + start_of(i), comoments + (i + 3) * stride
        column[0], column[1] = comoments[stride + i], comoments[2 * stride + i]
        whole = (i + 1) & -LANES
        for j in range(0, whole, LANES):
            store(column, 2 + j, load(products, j))
        for j in range(whole, i + 1):
            column[2 + j] = products[j]


@step
def merge(packed: Doubles, other: Doubles, size: int, work: Doubles) -> None:
    """Add `other` to `packed`, by Chan's rule."""
    packed[EVENTS] += other[EVENTS]
    if other[WEIGHT] <= 0.0:
        return
    before = packed[WEIGHT]
    packed[WEIGHT] = before + other[WEIGHT]
    packed[COUNTED] += other[COUNTED]
    share = other[WEIGHT] / packed[WEIGHT]
    for i in range(size):
        ours, theirs = packed + start_of(i), other + start_of(i)
        distance = work[i] = (theirs[0] - ours[0]) + (theirs[1] - ours[1])
        # The step is taken from the heavier side, whose mean is the nearer to the result.
        if share <= 0.5:
            mean, move = ours[0], ours[1] + distance * share
        else:
            mean, move = theirs[0], theirs[1] - distance * (before / packed[WEIGHT])
        ours[0] = mean + move
        ours[1] = move - (ours[0] - mean)
        scaled = distance * (before * share)
        whole = (i + 1) & -LANES
        for j in range(0, whole, LANES):
            store(ours, 2 + j, load(ours, 2 + j) + (load(theirs, 2 + j) + load(work, j) * scaled))
        for j in range(whole, i + 1):
            ours[2 + j] += theirs[2 + j] + work[j] * scaled
