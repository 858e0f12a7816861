"""Reading a model's report as an `Alarm`, when the kernel stops with a signal."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamfit.model import buffers
from streamfit.model.alarms import INTERCEPT, KINDS, NOISE, Alarm, Measure, Move
from streamfit.model.drift.state import SLOPE, SPREAD
from streamfit.model.entry import ModelEntry

KEPT = 100
"""The latest alarms that a model lists."""
_MEASURES: tuple[Measure, ...] = ("coefficient", "mean", "spread")


def add(entry: ModelEntry, alarm: Alarm) -> Alarm:
    """List and count a new alarm."""
    model = entry.model
    model.alarm_count += 1
    model.last_alarms[KINDS.index(alarm.kind)] = alarm.event  # type: ignore[index]
    entry.alarms.append(alarm)
    del entry.alarms[:-KEPT]
    return alarm


def read(entry: ModelEntry, signal: int, features: Sequence[str], time: int | None) -> Alarm | None:
    """Add the new alarm that a positive signal stands for, and return it.

    A negative signal gives an alarm new values. It is returned if it now blames something else.
    """
    model, alarms, place = entry.model, entry.alarms, abs(signal) - 1
    moved = _moves(entry, place, features)
    if signal > 0:
        return add(entry, Alarm(model.events, time, KINDS[place], moved))
    for i, alarm in reversed(list(enumerate(alarms))):
        if alarm.kind == KINDS[place]:
            alarms[i] = replace(alarm, moved=moved)
            return alarms[i] if _blamed(alarms[i]) != _blamed(alarm) else None
    return None


def _blamed(alarm: Alarm) -> list[str]:
    return [move.feature for move in alarm.moved[:1]]


def _moves(entry: ModelEntry, place: int, features: Sequence[str]) -> tuple[Move, ...]:
    kind, names = KINDS[place], [*features, *(level.label for level in entry.levels)]
    before, after, evidence = (
        buffers.array(entry.buffer, f"drift.report.{n}") for n in ("before", "after", "evidence")
    )
    ranked = []
    for group, column in np.argwhere(evidence[:, : 1 + len(names)] > 0).tolist():
        at = group, column
        if kind == ("coefficients" if group == SLOPE else "inputs" if column else "noise"):
            name = names[column - 1] if column else NOISE if group == SPREAD else INTERCEPT
            move = Move(name, float(before[at]), float(after[at]), _MEASURES[group])
            # The intercept comes last, since it moves with any slope whose feature is off centre.
            ranked.append(((column == 0, -evidence[at]), move))
    return tuple(move for _, move in sorted(ranked, key=lambda pair: pair[0]))
