"""Reading a model's report as an `Alarm`, when the kernel stops with a signal."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamfit.core import slabs
from streamfit.core.alarms import INTERCEPT, KINDS, NOISE, Alarm, Kind, Measure, Move
from streamfit.core.drift.state import SLOPE, SPREAD
from streamfit.core.state import Model
from streamfit.core.store import Entry

KEPT = 100
"""The latest alarms that a model lists."""
_MEASURES: tuple[Measure, ...] = ("coefficient", "mean", "spread")


def record(entry: Entry, signal: int, features: Sequence[str], time: int | None) -> Alarm | None:
    """Add a new alarm to a model and return it, or give an earlier one its better values."""
    place = abs(signal) - 1
    kind, alarms = KINDS[place], entry.alarms
    moved = _moves(entry, kind, [*features, *(level.label for level in entry.levels)])
    if signal < 0:
        for i in reversed(range(len(alarms))):
            if alarms[i].kind == kind:
                alarms[i] = replace(alarms[i], moved=moved)
                break
        return None
    model = entry.model
    model.alarm_count += 1
    model.last_alarms[place] = model.events  # type: ignore[index]
    alarms.append(Alarm(model.events, time, kind, moved))
    del alarms[:-KEPT]
    return alarms[-1]


def _moves(entry: Entry, kind: Kind, names: list[str]) -> tuple[Move, ...]:
    plan = slabs.layout(Model, slabs.shape_of(entry.slab))
    before, after, evidence = (
        plan.array(entry.slab, f"drift.report.{name}") for name in ("before", "after", "evidence")
    )
    ranked = []
    for group, column in np.argwhere(evidence > 0).tolist():
        at = group, column
        if kind == ("coefficients" if group == SLOPE else "inputs" if column else "noise"):
            name = names[column - 1] if column else NOISE if group == SPREAD else INTERCEPT
            move = Move(name, float(before[at]), float(after[at]), _MEASURES[group])
            # The intercept comes last, since it moves with any slope whose feature is off centre.
            ranked.append(((column == 0, -evidence[at]), move))
    return tuple(move for _, move in sorted(ranked, key=lambda pair: pair[0]))
