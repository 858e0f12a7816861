"""A sample of the inputs, from which knots are chosen, and a watch on their ranges."""

from streamfit.model import draws
from streamfit.model.terms.state import OUTSIDERS, SAMPLED, Lookup, Terms
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, any_above, at_least, load, store

MEMORY = 8000
"""Once there have been more events, the sample leans to about this many of the latest."""
SPAN, MOVED = 64, 24
"""An input's range has moved if so many of a span of events lie beyond it."""
SOONEST_REVIEW, LATEST_WAIT = 32, 2000


@step
def observe(terms: Terms, lookup: Lookup) -> None:
    terms.sampled += 1
    drawn = int(draws.fraction(terms.sampled, draws.FOR_KNOTS) * min(terms.sampled, MEMORY))
    row = terms.sampled - 1 if terms.sampled <= SAMPLED else drawn
    if row < SAMPLED:
        _keep(terms, row, lookup)
    width, lows = terms.sample_width, terms.pool + terms.ranges
    highs, counts, is_outside = lows + width, lows + 2 * width, False
    for j in range(0, width, LANES):
        values = load(lookup.inputs, j)
        is_outside |= any_above(at_least(load(lows, j) - values, values - load(highs, j)), 0.0)
    if is_outside and terms.sampled > SAMPLED:
        _keep(terms, SAMPLED + terms.outsiders % OUTSIDERS, lookup)
        terms.outsiders += 1
        for j in range(width):
            counts[j] += lookup.inputs[j] < lows[j] or lookup.inputs[j] > highs[j]
            if counts[j] >= MOVED:
                terms.review_wait = max(SOONEST_REVIEW, min(terms.events // 16, LATEST_WAIT))
                terms.next_review = min(terms.next_review, terms.last_review + terms.review_wait)
    if terms.sampled % SPAN == 0:
        for j in range(width):
            counts[j] = 0.0


@step
def _keep(terms: Terms, row: int, lookup: Lookup) -> None:
    kept = terms.pool + (terms.sample + row * terms.sample_width)
    for j in range(0, terms.sample_width, LANES):
        store(kept, j, load(lookup.inputs, j))
