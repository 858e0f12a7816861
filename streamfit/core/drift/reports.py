"""Reading a model's report as an `Alarm`, when the kernel stops with a signal."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamfit.core.alarms import INTERCEPT, KINDS, NOISE, Alarm, Measure, Move
from streamfit.core.drift.state import SLOPE, SPREAD
from streamfit.core.machine import slabs
from streamfit.core.state import Model
from streamfit.core.store import Entry

KEPT = 100
"""The latest alarms that a model lists."""
_MEASURES: tuple[Measure, ...] = ("coefficient", "mean", "spread")


def record(entry: Entry, signal: int, features: Sequence[str], time: int | None) -> Alarm:
    """Add the new alarm that a positive signal stands for."""
    model, place = entry.model, signal - 1
    model.alarm_count += 1
    model.last_alarms[place] = model.events  # type: ignore[index]
    entry.alarms.append(Alarm(model.events, time, KINDS[place], _moves(entry, place, features)))
    del entry.alarms[:-KEPT]
    return entry.alarms[-1]


def refine(entry: Entry, signal: int, features: Sequence[str]) -> Alarm | None:
    """Give an alarm the values of a negative signal. Return it if it now blames something else."""
    place = -signal - 1
    for i, alarm in reversed(list(enumerate(entry.alarms))):
        if alarm.kind == KINDS[place]:
            refined = entry.alarms[i] = replace(alarm, moved=_moves(entry, place, features))
            return refined if _blamed(refined) != _blamed(alarm) else None
    return None


def _blamed(alarm: Alarm) -> list[str]:
    return [move.feature for move in alarm.moved[:1]]


def _moves(entry: Entry, place: int, features: Sequence[str]) -> tuple[Move, ...]:
    kind, names = KINDS[place], [*features, *(level.label for level in entry.levels)]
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
