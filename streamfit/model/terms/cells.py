"""Reading a term and its cells, in kernels.

A cell keeps what its events have shown, and not its effect. That is worked out at each visit from
the term's prior variance, so a new prior acts on all cells at once, and a useless term can fade.
"""

from streamfit.model.terms.state import (
    AXIS,
    CONTRIBUTION,
    EVIDENCE,
    MOST_VISITS,
    PRECISION,
    TERM,
    VISIT,
    Axis,
    Contribution,
    Lookup,
    Term,
    Terms,
    Visit,
    as_axis,
    as_contribution,
    as_term,
    as_visit,
)
from streamfit.native.jit import inlined_step
from streamfit.native.lanes import Doubles


@inlined_step
def term_at(terms: Terms, index: int) -> Term:
    return as_term(terms.pool + (terms.terms + index * TERM))


@inlined_step
def axis_at(terms: Terms, index: int) -> Axis:
    return as_axis(terms.pool + (terms.axes + index * AXIS))


@inlined_step
def contribution_at(lookup: Lookup, index: int) -> Contribution:
    return as_contribution(lookup.contributions + index * CONTRIBUTION)


@inlined_step
def visit_at(lookup: Lookup, index: int, number: int) -> Visit:
    return as_visit(lookup.visits + (index * MOST_VISITS + number) * VISIT)


@inlined_step
def variance_of(cell: Doubles, term: Term) -> float:
    return term.prior / (1.0 + term.prior * cell[PRECISION])


@inlined_step
def effect_of(cell: Doubles, offset: float, variance: float) -> float:
    return (cell[EVIDENCE] - offset * cell[PRECISION]) * variance
