"""A prediction, term by term."""

import numpy as np

from streamfit.events import Floats
from streamfit.model import loss
from streamfit.model.entry import ModelEntry
from streamfit.model.inputs import Job
from streamfit.model.state import Model, PredictionRecord
from streamfit.model.terms import reading
from streamfit.model.terms.cells import contribution_at, term_at
from streamfit.model.terms.plan import TermPlan
from streamfit.model.terms.state import Lookup, as_terms
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, load, total

AVERAGE, LEVEL = "(average)", "(level)"


@step
def write(
    job: Job, model: Model, record: PredictionRecord, terms: int, lookup: Lookup, work: Workspace
) -> None:
    """Give the job a row for its next event: the model's columns, its terms, and the level.

    The first column has the prediction at the centre. The level is all that the others leave.
    `terms` is an address, or 0.
    """
    row, sgd = job.contributions + job.next * job.contribution_width, model.sgd
    width = model.size + (as_terms(terms).term_count if terms else 0)
    left = loss.linked(work.link, record.value)
    for j in range(width):
        if j >= model.size:
            index = j - model.size
            row[j] = term_at(as_terms(terms), index).base + contribution_at(lookup, index).effect
        elif j:
            row[j] = total(load(sgd.slopes, j * LANES) * sgd.shares) * work.deviation[j]
        else:
            row[j] = total(sgd.intercepts * sgd.shares)
        left -= row[j]
    row[width] = left


def by_name(entry: ModelEntry, plan: TermPlan, rows: Floats) -> list[dict[str, float]]:
    """Rows that the kernel wrote for one model. The columns of a category's levels are summed."""
    features = plan.names[1 : plan.features.stop]
    names = [AVERAGE, *features, *(level.category for level in entry.levels)]
    found: dict[str, Floats] = {}
    for name, column in zip([*names, *reading.names(entry, plan), LEVEL], rows.T, strict=False):
        found[name] = found.get(name, np.zeros(len(rows))) + column
    return [dict(zip(found, row, strict=True)) for row in np.transpose([*found.values()]).tolist()]
