"""Weighted means and centred sums of products, which are merged and never subtracted.

A huge value therefore leaves no trace once its block is dropped. Each mean is kept as two doubles,
a rounded part and the remainder, so that values such as 1.7e12 + i lose nothing to their offset.

There are two layouts. Co-moments take new events, and have rows padded to whole `Lanes`: a header,
the two parts of the means, and then the lower triangle. Packed moments are a third of that size:
the header, and then for each column the two parts of its mean and its row of the triangle.
"""

from streamfit.model.shapes import HEADER
from streamfit.model.state import COUNTED, EVENTS, WEIGHT, Model
from streamfit.model.workspace import Workspace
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
def add_row(comoments: Doubles, weight: float, model: Model, work: Workspace) -> None:
    """Add `work.row` to co-moments, by Welford's rule."""
    comoments[EVENTS] += 1.0
    if weight <= 0.0:
        return
    before, stride, distances = comoments[WEIGHT], model.stride, work.spare
    comoments[WEIGHT] = before + weight
    comoments[COUNTED] += 1.0
    share = weight / (before + weight)
    means, remainders = comoments + stride, comoments + 2 * stride
    for j in range(0, stride, LANES):
        mean, remainder = load(means, j), load(remainders, j)
        distance = (load(work.row, j) - mean) - remainder
        move = remainder + distance * share
        moved = mean + move
        store(means, j, moved)
        store(remainders, j, move - (moved - mean))
        store(distances, j, distance)
    gain = before * share
    for i in range(model.size):
        products, scaled, j = comoments + (i + 3) * stride, distances[i] * gain, 0
        while j <= i:
            store(products, j, load(products, j) + load(distances, j) * scaled)
            j += LANES


@step
def _merge_headers(ours: Doubles, theirs: Doubles) -> tuple[Doubles, float, float]:
    """Add the counts, and give the terms of Chan's rule for means that differ by d.

    The new mean is that of the heavier side, which is nearer to it, plus d times the first factor.
    The sums of products gain d·dᵀ times the second.
    """
    before = ours[WEIGHT]
    for i in (WEIGHT, EVENTS, COUNTED):
        ours[i] += theirs[i]
    share = theirs[WEIGHT] / ours[WEIGHT]
    heavier, part = (ours, share) if share <= 0.5 else (theirs, -before / ours[WEIGHT])
    return heavier, part, before * share


@step
def merge(comoments: Doubles, other: Doubles, model: Model, work: Workspace) -> None:
    """Add the co-moments `other` to `comoments`."""
    heavier, part, gain = _merge_headers(comoments, other)
    if other[WEIGHT] <= 0.0:
        return
    stride, distances = model.stride, work.spare
    for j in range(stride, 2 * stride, LANES):
        remainders = load(other, j + stride) - load(comoments, j + stride)
        distance = (load(other, j) - load(comoments, j)) + remainders
        mean, move = load(heavier, j), load(heavier, j + stride) + distance * part
        store(comoments, j, mean + move)
        store(comoments, j + stride, move - ((mean + move) - mean))
        store(distances, j - stride, distance)
    for i in range(model.size):
        ours, theirs = comoments + (i + 3) * stride, other + (i + 3) * stride
        scaled, j = distances[i] * gain, 0
        while j <= i:
            store(ours, j, load(ours, j) + (load(theirs, j) + load(distances, j) * scaled))
            j += LANES


@step
def add_products(matrix: Doubles, count: int, size: int, stride: int, work: Workspace) -> None:
    """Add leftᵀ·right of `work` to a lower triangle, which must have a multiple of four rows."""
    for i in range(0, size, 4):
        for j in range(0, i + 1, LANES):
            # Four rows at once, so that no addition waits for the one before it.
            first = second = third = fourth = repeat(0.0)
            for r in range(count):
                factors, lanes = work.left + (r * stride + i), load(work.right, r * stride + j)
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
        for j in range(i + 1):
            column[2 + j] = products[j]


@step
def merge_packed(packed: Doubles, other: Doubles, size: int, work: Workspace) -> None:
    """`merge` for packed moments, whose rows have no padding to write into."""
    heavier, part, gain = _merge_headers(packed, other)
    if other[WEIGHT] <= 0.0:
        return
    distances = work.spare
    for i in range(size):
        ours, theirs, base = packed + start_of(i), other + start_of(i), heavier + start_of(i)
        distance = distances[i] = (theirs[0] - ours[0]) + (theirs[1] - ours[1])
        mean, move = base[0], base[1] + distance * part
        ours[0], ours[1] = mean + move, move - ((mean + move) - mean)
        ours, theirs, scaled, whole = ours + 2, theirs + 2, distance * gain, (i + 1) & -LANES
        for j in range(0, whole, LANES):
            store(ours, j, load(ours, j) + (load(theirs, j) + load(distances, j) * scaled))
        for j in range(whole, i + 1):
            ours[j] += theirs[j] + distances[j] * scaled
