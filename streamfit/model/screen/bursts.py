"""Reading a run of bad events as an `Alarm`, when the kernel stops for it."""

import math

import numpy as np

from streamfit.model.alarms import KINDS, Alarm, Measure, Move
from streamfit.model.context import KernelContext
from streamfit.model.entry import ModelEntry

TOLD_WITHIN = 500


def read(entry: ModelEntry, context: KernelContext, target: str, time: int | None) -> Alarm:
    """The event that made the run a burst is still in the workspace."""
    model, names, blamed = entry.model, [target, *context.features], context.work.suspects.blamed
    arrays = map(context.scratch, ("suspects.flags", "suspects.expected", "row"))
    flags, expected, row = map(np.nan_to_num, arrays)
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
    model, run = entry.model, entry.model.screen.run
    if run.began_at <= run.released_at < entry.alarms[-1].event <= run.released_at + TOLD_WITHIN:
        burst = "burst", run.began_at, target
        kept = [
            a for a in entry.alarms if (a.kind, a.since, *(m.feature for m in a.moved)) != burst
        ]
        events = [alarm.event for alarm in kept if alarm.kind == "burst"]
        model.last_alarms[KINDS.index("burst")] = max(events, default=0)  # type: ignore[index]
        entry.alarms[:] = kept
