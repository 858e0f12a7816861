"""What users are shown of a model's terms."""

import itertools
import math
from typing import Any

import numpy as np

from streamfit.config.lags import lagged_field
from streamfit.events import Floats, Ints
from streamfit.model.alarms import Alarm, Move
from streamfit.model.entry import ModelEntry
from streamfit.model.terms import levels, slopes
from streamfit.model.terms.packing import unpack
from streamfit.model.terms.plan import TermPlan
from streamfit.model.terms.review import YOUNG, inputs_of
from streamfit.model.terms.state import PRECISION, RECENT, REFERENCE
from streamfit.model.terms.tables import EffectTable

NAMED_IN_AN_ALARM = 3
SLOW_CHANGE = 0.25
"""Terms are learned at the pace of a model's age. A change over this share of it may be theirs."""


def name_of(table: EffectTable, plan: TermPlan) -> str:
    name = plan.name(inputs_of(table, plan))
    return f"recent({name})" if table.term.is_transient else name


def names(entry: ModelEntry, plan: TermPlan) -> list[str]:
    """Those of a model's tables, in the kernel's order."""
    return [] if entry.terms is None else [name_of(t, plan) for t in unpack(entry.terms).tables]


def terms(entry: ModelEntry, usual: slopes.Usual, plan: TermPlan) -> list[dict[str, Any]]:
    """The features, categories and tables, the most important first."""
    linear, small = (
        slopes.importance(entry, usual, plan),
        {level.category for level in entry.levels},
    )
    found = []
    for j, name in enumerate(plan.names):
        if j in plan.features or (j in plan.categories and name in small):
            kind = (
                "category" if j in plan.categories else "lag" if lagged_field(name) else "feature"
            )
            found.append(_term(name, kind, [name], linear[j], 0))
    for table in [] if entry.terms is None else unpack(entry.terms).tables:
        inputs, term = inputs_of(table, plan), table.term
        fields = [plan.names[j] for j in plan.shown(inputs)]
        spread = math.sqrt(max(term.mean_square - term.mean * term.mean, 0.0))
        count = term.used if table.categories else term.rows
        found.append(_term(name_of(table, plan), plan.kind(inputs), fields, spread, count))
    return sorted(found, key=lambda term: -term["importance"])


def _term(name: str, kind: str, fields: list[str], size: float, cells: int) -> dict[str, Any]:
    size = size if math.isfinite(size) else 0.0
    return {"name": name, "kind": kind, "fields": fields, "importance": float(size), "cells": cells}


def cells(entry: ModelEntry, plan: TermPlan, name: str, most: int | None) -> list[dict[str, Any]]:
    """A grid's cells in order, or a hash table's with the largest effect first."""
    model = None if entry.terms is None else unpack(entry.terms)
    for table in model.tables if model else ():
        if model and name_of(table, plan) == name:
            used = table.used_cells
            effects, rows = table.effects(used), np.arange(len(used))
            if table.categories or len(used) > (most or len(used)):
                rows = _largest(abs(effects), most)
            rows = rows if table.categories else np.sort(rows)
            noise = model.header.noise
            errors = np.sqrt(table.variances(used[rows]) * noise)
            columns = _places(table, plan, used, rows), effects[rows], errors, used[rows, PRECISION]
            return [
                {"at": at, "effect": float(effect), "std_error": float(error), "events": float(n)}
                for at, effect, error, n in zip(*columns, strict=True)
            ]
    return []


def _largest(sizes: Floats, most: int | None) -> Ints:
    rows = np.arange(len(sizes))
    if most is not None and most < len(sizes):
        rows = np.sort(np.argpartition(-sizes, most)[:most])
    return rows[np.argsort(-sizes[rows], kind="stable")]


def _places(table: EffectTable, plan: TermPlan, used: Floats, rows: Ints) -> list[list[Any]]:
    """For some of the used cells, a level, knot or time for each of the term's fields."""
    inputs = inputs_of(table, plan)
    if table.categories:
        places: list[Any] = levels.names_of(table, used[rows])
    else:
        grid = list(itertools.product(*(axis.values.tolist() for axis in table.axes)))
        places = [grid[row] for row in rows.tolist()]
    order = [(inputs.index(j), plan.dated.get(j)) for j in plan.shown(inputs)]
    return [[dated.spelled(at[i]) if dated else at[i] for i, dated in order] for at in places]


def alarm(entry: ModelEntry, plan: TermPlan, index: int, time: int | None) -> Alarm:
    """For a term that has changed. It names the cells that have moved most."""
    assert entry.terms is not None
    table = unpack(entry.terms).tables[index]
    used, term = table.used_cells, table.term
    before, after = used[:, REFERENCE], table.effects(used) + used[:, RECENT]
    sure = np.minimum(used[:, PRECISION] / 10, 1.0)  # One error says little of a rare cell.
    rows = _largest(abs(after - before) * sure, NAMED_IN_AN_ALARM)
    moved = tuple(
        Move(f"{name_of(table, plan)}={spelled(at)}", float(before[row]), float(after[row]))
        for row, at in zip(rows.tolist(), _places(table, plan, used, rows), strict=True)
    )
    began = round(term.change_time) if time is not None and term.change_time <= time else None
    return Alarm(entry.model.events, time, "effects", moved, term.change_began, began)


def is_from_learning(alarm: Alarm, plan: TermPlan) -> bool:
    """Whether a change in θ is slow, or is a young model's lag giving way to its seasons."""
    if (alarm.since or alarm.event) < (1.0 - SLOW_CHANGE) * alarm.event:
        return True
    lags = {plan.names[j] for j in plan.lags}
    fades = (m.feature in lags and abs(m.after) < abs(m.before) for m in alarm.moved[:1])
    return alarm.kind == "coefficients" and alarm.event < YOUNG and any(fades)


def spelled(at: list[Any]) -> str:
    return ",".join(part if isinstance(part, str) else f"{part:.6g}" for part in at)
