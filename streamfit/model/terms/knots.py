"""Where the knots of an axis go, and how a grid's cells move when they do.

An input with few values has a knot at each. Any other has knots at quantiles, more as events come.
Moving knots blurs what the cells know, so they stay until they serve badly.
"""

import math

import numpy as np

from streamfit.events import Floats
from streamfit.model.terms.state import PRECISION, RECENT, REFERENCE
from streamfit.model.terms.tables import Knots

CURVE_KNOTS, CROSS_KNOTS = 16, 8
CURVE_VALUES, CROSS_VALUES = 32, 24
"""The most knots at quantiles, and the most values that each get their own."""
CROWDED = 2.5
"""The knots move if an interval has this many times its share of the sample."""
BEYOND = 0.08
"""Or if this share of it lies outside them."""


def chosen(old: Floats, sample: Floats, events: int, is_crossed: bool) -> Floats:
    """The knots for an input with this sample. Fewer than two are no axis."""
    values: Floats = np.unique(sample)
    if 2 * len(values) <= len(sample):
        for kept in np.union1d(old, values), values:
            if len(kept) <= (CROSS_VALUES if is_crossed else CURVE_VALUES) and len(kept) > 1:
                return kept
    if len(values) < 2:
        return old
    wanted = 1.5 * events**0.17 if is_crossed else 1.5 * events**0.27
    count = min(int(wanted), CROSS_KNOTS if is_crossed else CURVE_KNOTS, len(values))
    if len(old) > 1 and 0.75 * count <= len(old) <= 2 * count:
        shares = np.bincount(np.searchsorted(old, values), minlength=len(old) + 1) / len(values)
        beyond = np.mean((values < old[0]) | (values > old[-1]))
        if shares.max() * (len(old) - 1) < CROWDED and beyond < BEYOND:
            return old
    return values.take(np.linspace(0, len(values) - 1, max(count, 2)).round().astype(np.int64))


def evenly_spaced(count: int, period: float) -> Floats:
    return np.arange(count) * period / count


def moved(cells: Floats, old: tuple[Knots, ...], new: tuple[Knots, ...], prior: float) -> Floats:
    """A grid's cells at other knots, with nearly the same effects everywhere."""
    grid = cells.reshape(*(len(axis.values) for axis in old), -1).copy()
    sums = np.ones(grid.shape[-1], bool)
    sums[[PRECISION, RECENT, REFERENCE]] = False
    grid[..., sums] /= grid[..., [PRECISION]] + 1.0 / prior
    for place, (before, after) in enumerate(zip(old, new, strict=True)):
        if before.values is not after.values:
            grid = _interpolated(grid.swapaxes(0, place), before, after).swapaxes(0, place)
    grid[..., sums] *= grid[..., [PRECISION]] + 1.0 / prior
    return grid.reshape(-1, cells.shape[1])


def _interpolated(grid: Floats, old: Knots, new: Knots) -> Floats:
    count, ends = len(old.values), [*old.values, old.period] if old.period else old.values
    places = np.interp(new.values, ends, np.arange(len(ends)))
    low, fraction = places.astype(int), (places % 1).reshape(-1, *[1] * (grid.ndim - 1))
    result: Floats = grid[low] * (1.0 - fraction) + grid[(low + 1) % count] * fraction
    # Little is known at a knot that is new, and less outside the old ones.
    is_outside = (new.values < ends[0]) | (new.values > ends[-1])
    kept = np.where(np.isin(new.values, old.values), 1.0, np.where(is_outside, 0.1, 0.5))
    result[..., PRECISION] *= kept.reshape(fraction.shape[:-1]) * math.sqrt(
        min(count / len(new.values), 1.0)
    )
    return result
