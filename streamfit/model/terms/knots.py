"""Where the knots of an axis go, and how a grid's cells move when they do.

An input with few values has a knot at each. Any other has knots at quantiles, more as events come.
Moving knots blurs what the cells know, so they stay until they serve badly.
"""

import bisect
import math
import operator

import numpy as np

from streamfit.events import Floats
from streamfit.model.terms.state import CENTRED, MASS, PRECISION, RECENT, REFERENCE
from streamfit.model.terms.tables import Knots

CURVE_KNOTS, CROSS_KNOTS = 16, 12
CURVE_VALUES, CROSS_VALUES = 32, 24
"""The most knots at quantiles, and the most values that each get their own."""
CROWDED = 2.5
"""The knots move if an interval has this many times its share of the sample."""
BEYOND = 0.08
"""Or if this share of it lies outside them."""


def chosen(old: Floats, values: list[float], sampled: int, events: int, is_crossed: bool) -> Floats:
    """The knots for an input with these distinct values in its sample. Under two are no axis."""
    known = old.tolist()
    if 2 * len(values) <= sampled:
        for kept in sorted({*known, *values}), values:
            if 1 < len(kept) <= (CROSS_VALUES if is_crossed else CURVE_VALUES):
                return old if kept == known else np.array(kept)
    if len(values) < 2:
        return old
    wanted = 2.5 * events**0.15 if is_crossed else 1.5 * events**0.27
    count = min(int(wanted), CROSS_KNOTS if is_crossed else CURVE_KNOTS, len(values))
    if len(known) > 1 and 0.75 * count <= len(known) <= 2 * count:
        edges = [0, *(bisect.bisect(values, knot) for knot in known), len(values)]
        fullest = max(map(operator.sub, edges[1:], edges))
        beyond = bisect.bisect_left(values, known[0]) + edges[-1] - edges[-2]
        if fullest * (len(known) - 1) < CROWDED * len(values) and beyond < BEYOND * len(values):
            return old
    last = max(count - 1, 1)
    new = [values[round(i * (len(values) - 1) / last)] for i in range(last + 1)]
    return old if new == known else np.array(new)


def moved(cells: Floats, old: tuple[Knots, ...], new: tuple[Knots, ...], prior: float) -> Floats:
    """A grid's cells at other knots, with nearly the same effects everywhere."""
    grid = cells.reshape(*(len(axis.values) for axis in old), -1).copy()
    sums = np.ones(grid.shape[-1], bool)
    sums[[PRECISION, RECENT, REFERENCE, CENTRED, MASS]] = False
    grid[..., sums] /= grid[..., [PRECISION]] + 1.0 / prior
    for place, (before, after) in enumerate(zip(old, new, strict=True)):
        if before.values is not after.values:
            grid = _interpolated(grid.swapaxes(0, place), before, after).swapaxes(0, place)
    grid[..., sums] *= grid[..., [PRECISION]] + 1.0 / prior
    return grid.reshape(-1, cells.shape[1])


def _interpolated(grid: Floats, old: Knots, new: Knots) -> Floats:
    count, ends = len(old.values), np.append(old.values, old.period) if old.period else old.values
    places = np.interp(new.values, ends, np.arange(len(ends)))
    low, fraction = places.astype(int), (places % 1).reshape(-1, *[1] * (grid.ndim - 1))
    result: Floats = grid[low] * (1.0 - fraction) + grid[(low + 1) % count] * fraction
    # Little is known at a knot that is new, and less outside the old ones.
    kept = np.where(places == low, 1.0, 0.5)
    kept[(new.values < ends[0]) | (new.values > ends[-1])] = 0.1
    thinning = math.sqrt(min(count / len(new.values), 1.0))
    result[..., PRECISION] *= thinning * kept.reshape(fraction.shape[:-1])
    result[..., MASS] *= count / len(new.values)
    return result
