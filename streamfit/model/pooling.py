"""One exact least-squares fit to the windows of many models.

Moments merge exactly, so this is the fit to all of their events together. A level that a model
has never seen is a column that was 0 in all of its events.
"""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from streamfit.errors import StreamfitError
from streamfit.events import Ints
from streamfit.model import queries, summary
from streamfit.model.alarms import INTERCEPT
from streamfit.model.context import KernelContext
from streamfit.model.models import Models
from streamfit.model.shapes import HEADER
from streamfit.model.state import COUNTED

MOST_LEVELS = 2000


def pooled(model_sets: Iterable[Models]) -> dict[str, Any]:
    """Fit the union of all windows. The result has the shape of a summary's `window`."""
    model_sets = list(model_sets)
    if not model_sets:
        raise StreamfitError("there is no model to pool: learn some events first")
    options, schema = model_sets[0].options, model_sets[0].schema
    if any(sorted(models.schema.features) != sorted(schema.features) for models in model_sets):
        raise StreamfitError("these models have different features: pool those of one definition")
    members = [(models, key) for models in model_sets for key in models.keys()]  # noqa: SIM118
    levels = sorted({level for models, key in members for level in models.levels(key)})
    if len(levels) > MOST_LEVELS:
        raise StreamfitError(
            f"the models have {len(levels):,} levels between them, and a pooled fit takes "
            f"{MOST_LEVELS:,}: inspect them one by one"
        )
    names = [INTERCEPT, *schema.features, *(level.label for level in levels)]
    shared = range(1 + len(schema.features))
    columns = {level: column for column, level in enumerate(levels, len(shared))}

    pool, member = KernelContext(options, schema), KernelContext(options, schema)
    pool.make_room(len(names))
    member.make_room(len(names))
    weight = events = 0.0
    for models, key in members:
        models.gather(key)
        counted = models.context.scratch("moments")[COUNTED]
        weight, events = weight + counted * models.context.work.mean_weight, events + counted
        places = _places((*shared, *(columns[level] for level in models.levels(key))))
        member.scratch("moments")[:] = 0.0
        member.scratch("moments")[places] = models.context.scratch("moments")[: len(places)]
        queries.merge_gathered(pool.address, member.address, len(names))
    pool.work.mean_weight = weight / events if weight else 1.0
    return summary.describe_window(pool, names) | {"sgd_cost": None}


@functools.lru_cache(maxsize=16)
def _places(columns: tuple[int, ...]) -> Ints:
    """Where each number of packed moments goes when their columns become these."""
    wider = np.array(columns)
    starts, products = summary.column_starts(wider), summary.product_places(wider)
    rows = ([start, start + 1, *products[i, : i + 1]] for i, start in enumerate(starts))
    return np.concatenate([np.arange(HEADER), *rows])
