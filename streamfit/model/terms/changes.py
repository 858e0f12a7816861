"""Noticing that a term's effects have changed, though its cells follow the change.

While they are catching up, a cell's errors keep their sign from one visit to the next. A CUSUM for
each term adds up how much more that happens than is usual for it.
"""

import math

from streamfit.model.alarms import ACTIVE_EVENTS
from streamfit.model.state import Model, Settings
from streamfit.model.terms import noise
from streamfit.model.terms.cells import term_at
from streamfit.model.terms.state import NONE, Lookup, Terms
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step

FROM = 2000
"""A younger term is still learning."""
ALLOWANCE = 0.7
SUSPECTED, CERTAIN = 3.0, 24.0
"""In standard deviations of one step's trend."""
USUAL_MEMORY = 500
"""In steps."""


@step
def watch(terms: Terms, model: Model, settings: Settings, lookup: Lookup, work: Workspace) -> None:
    """After each step of the variances. A term that has changed is left in `lookup`."""
    independent, largest = math.sqrt(noise.independence(noise.correlation(terms))), CERTAIN
    for index in range(terms.term_count):
        term = term_at(terms, index)
        excess = (term.trend - max(term.usual_trend, 0.0)) * independent - ALLOWANCE
        term.usual_trend += (term.trend - term.usual_trend) / USUAL_MEMORY
        if not term.change:
            term.change_began, term.change_time = model.events, work.time
        is_watched = term.events > FROM and terms.events > terms.quiet_until
        term.change = (
            max(term.change + excess, 0.0) if is_watched and not term.is_transient else 0.0
        )
        if term.change > largest:
            lookup.changed_term, largest = index, term.change
    if lookup.changed_term != NONE:
        terms.quiet_until = terms.events + ACTIVE_EVENTS
