"""Reading a run of bad events as an `Alarm`, when the kernel stops for it."""

import math

import numpy as np

from streamfit.model.alarms import KINDS, Alarm, Measure, Move
from streamfit.model.context import KernelContext
from streamfit.model.entry import ModelEntry

TOLD_WITHIN = 500
DATING_ERROR = 100


def read(entry: ModelEntry, context: KernelContext, target: str, time: int | None) -> Alarm:
    """The event that made the run a burst is still in the workspace."""
    model, names, blamed = entry.model, [target, *context.features], context.work.suspects.blamed
    arrays = map(context.scratch, ("suspects.flags", "suspects.expected", "row"))
    flags, expected, row = map(np.nan_to_num, arrays)
    row[0] = context.work.label
    others = [j for j in range(len(names)) if blamed and j != blamed and flags[j] == 1.0]
    measure: Measure = "stuck" if context.work.suspects.is_stuck else "value"
    moved = (
        Move(names[j], float(expected[j]), float(row[j]), measure if j == blamed else "value")
        for j in [blamed, *others]
    )
    run = model.screen.run
    began = None if math.isnan(run.began_time) else int(run.began_time)
    return Alarm(model.events, time, "burst", tuple(moved), run.began_at, began)


def withdraw_lasting(entry: ModelEntry, target: str) -> None:
    """Take back the target's burst if it has lasted, now that another alarm tells of it."""
    model, run, drift = entry.model, entry.model.screen.run, entry.alarms[-1]
    if drift.kind not in ("coefficients", "noise") or drift.since is None:
        return
    has_lasted = run.began_at <= run.released_at < drift.event <= run.released_at + TOLD_WITHIN

    def is_told(alarm: Alarm, since: int) -> bool:
        if (alarm.kind, *(move.feature for move in alarm.moved)) != ("burst", target):
            return False
        if has_lasted and alarm.since == run.began_at:
            return True
        # A change of one level or slope may show as a burst some way into it, by chance.
        is_part = since - DATING_ERROR <= (alarm.since or 0) <= since + TOLD_WITHIN
        return is_part and alarm.moved[0].measure == "value"

    entry.alarms[:] = [alarm for alarm in entry.alarms if not is_told(alarm, drift.since)]
    events = [alarm.event for alarm in entry.alarms if alarm.kind == "burst"]
    model.last_alarms[KINDS.index("burst")] = max(events, default=0)  # type: ignore[index]
