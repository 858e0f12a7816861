"""Carrying a model's terms over to other options, or to other names for their inputs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from streamfit.config.lags import renamed
from streamfit.events import Floats
from streamfit.model.terms.effects import Effects
from streamfit.model.terms.packing import pack, unpack
from streamfit.model.terms.plan import TermPlan
from streamfit.model.terms.review import inputs_of
from streamfit.model.terms.state import GRID_CELL, SAMPLED
from streamfit.model.terms.tables import EffectTable, EffectTables


def carried(
    buffer: Floats, before: TermPlan, after: Effects, new_names: Mapping[str, str]
) -> Floats | None:
    """The terms that are still wanted keep what they know, and the next review adds the new ones.

    A term's mean is in the intercept, so to drop one moves no prediction on average.
    """
    old, new, plan = unpack(buffer), after.empty(), after.plan
    numbers = {name: j for j, name in enumerate(plan.names) if j}
    moved = {}
    for j, name in enumerate(before.names[1:], 1):
        k = numbers.get(renamed(name, new_names), 0)
        if k and (j in before.categories) == (k in plan.categories):
            moved[j] = k

    new.header, new.tables = old.header, []
    for j, flag in zip(before.categories, old.has_table, strict=True):
        if j in moved:
            new.has_table[moved[j] - plan.categories.start] = flag
    _carry_sample(old, new, moved, plan)

    for table in old.tables:
        inputs = tuple(moved.get(j, 0) for j in inputs_of(table, before))
        is_wanted = plan.is_automatic or plan.is_always_there(tuple(sorted(inputs, reverse=True)))
        if all(inputs) and is_wanted and len(new.tables) < plan.most_terms:
            lags = [moved.get(j) for j in before.lags]
            new.tables += filter(None, [_on_inputs(table, inputs, lags, plan)])
    return pack(new) if plan.has_terms or new.has_table.any() else None


def _carry_sample(
    old: EffectTables, new: EffectTables, moved: Mapping[int, int], plan: TermPlan
) -> None:
    """Without their rare values, the old inputs would lose their outer knots at the next review.

    A new input is NaN in the old rows. The review waits until new rows have replaced half of them.
    """
    header, sources = new.header, {k: j for j, k in moved.items() if j < old.sample.shape[1]}
    header.next_review = header.events
    if not (old.sample.size and new.sample.size):
        header.sampled = header.outsiders = 0
    for k in (*plan.features, *plan.dated) if new.sample.size else ():
        new.sample[:, k] = old.sample[:, sources[k]] if k in sources else np.nan
        if k not in sources:
            header.sampled = min(header.sampled, SAMPLED)
            header.next_review = header.events + SAMPLED


def _on_inputs(
    table: EffectTable, inputs: tuple[int, ...], lags: list[int | None], plan: TermPlan
) -> EffectTable | None:
    count, cells = len(table.categories), table.cells
    categories = tuple(j - plan.categories.start for j in inputs[:count])
    axes = tuple(
        axis._replace(source=j, has_slope=j in plan.features and j not in plan.lags)
        for axis, j in zip(table.axes, inputs[count:], strict=True)
    )
    if all(j in plan.dated for j in inputs):
        cells = np.pad(cells[:, :GRID_CELL], [(0, 0), (0, len(plan.lags))])
        for k, j in enumerate(plan.lags):
            cells[:, GRID_CELL + k] = (
                table.cells[:, GRID_CELL + lags.index(j)] if j in lags else 0.0
            )
    if len(axes) == 2 and axes[0].source < axes[1].source:  # A new name has changed their order.
        grid = cells.reshape(len(axes[0].values), len(axes[1].values), -1)
        axes, cells = axes[::-1], grid.swapaxes(0, 1).reshape(cells.shape)
    return replace(table, categories=categories, axes=axes, cells=cells)
