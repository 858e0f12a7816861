"""Reading a model's report as an `Alarm`, when the kernel stops with a signal.

A signal is 0 for nothing, 1 + kind for a new alarm, and minus that for new values of the kind's
latest alarm.
"""

import math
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


def previewed(entry: ModelEntry, signal: int, features: Sequence[str]) -> Alarm:
    """The new alarm that a positive signal stands for, without its times. It is not added."""
    kind, moved = KINDS[signal - 1], _moves(entry, signal - 1, features)
    return Alarm(entry.events, None, kind, moved, getattr(entry.model.drift.report, kind).since)


def read(entry: ModelEntry, signal: int, features: Sequence[str], time: int | None) -> Alarm | None:
    """Add the new alarm that a positive signal stands for, and return it.

    A negative signal changes an alarm, which is returned if it is over or blames something else.
    """
    model, alarms, place = entry.model, entry.alarms, abs(signal) - 1
    episode = getattr(model.drift.report, KINDS[place])
    moved = _moves(entry, place, features)
    if signal > 0:
        # Times may be missing or out of order.
        is_dated = time is not None and -math.inf < episode.since_time <= time
        since_time = round(episode.since_time) if is_dated else None
        since = episode.since or None
        return add(entry, Alarm(model.events, time, KINDS[place], moved, since, since_time))
    for i, alarm in reversed(list(enumerate(alarms))):
        if alarm.kind == KINDS[place]:
            if episode.is_over:
                alarms[i] = replace(alarm, over=True)
                return alarms[i]
            alarms[i] = replace(alarm, moved=moved)
            return alarms[i] if _is_corrected(alarm, alarms[i]) else None
    return None


def _is_corrected(earlier: Alarm, later: Alarm) -> bool:
    """Whether either blames first what the other does not name. A new order alone is no news."""
    old, new = ([move.feature for move in alarm.moved] for alarm in (earlier, later))
    return not ({*old[:1]} <= {*new} and {*new[:1]} <= {*old})


def _moves(entry: ModelEntry, place: int, features: Sequence[str]) -> tuple[Move, ...]:
    kind, names = KINDS[place], [*features, *(level.label for level in entry.levels)]
    before, after, evidence = (
        buffers.array(entry.buffer, f"drift.report.{n}") for n in ("before", "after", "evidence")
    )
    # The charts measure levels from their category's first, whose own value is the intercept.
    levels = reversed(list(enumerate(entry.levels, 1 + len(features))))
    firsts = {level.category: column for column, level in levels}.values()
    ranked = []
    for group, column in np.argwhere(evidence[:, : 1 + len(names)] > 0).tolist():
        at = group, column
        if kind == ("coefficients" if group == SLOPE else "inputs" if column else "noise"):
            name = names[column - 1] if column else NOISE if group == SPREAD else INTERCEPT
            base = before[SLOPE, 0] if column in firsts else 0.0
            values = float(base + before[at]), float(base + after[at])
            move = Move(name, *values, _MEASURES[group])
            # The intercept comes last, since it moves with any slope whose feature is off centre.
            ranked.append((column == 0, -evidence[at], column > len(features), move))
    ranked.sort(key=lambda item: item[:2])
    # Levels are all in the target's units, so they fill their places in order of size.
    of_levels = (move for *_, is_level, move in ranked if is_level)
    by_size = iter(sorted(of_levels, key=lambda move: -abs(move.after - move.before)))
    return tuple(next(by_size) if is_level else move for *_, is_level, move in ranked)
