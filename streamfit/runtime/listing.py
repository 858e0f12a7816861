"""The models, snapshots and past actions of some tasks, as `state list` and the API give them."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from streamfit.model.table import Key
from streamfit.runtime.store import Snapshots
from streamfit.sources.source import TaskId
from streamfit.state.checkpoint import DamagedError
from streamfit.state.repairs import ActionRecord, Snapshot
from streamfit.state.rollback import has_model, parts_for
from streamfit.state.state import State

Rows = list[dict[str, Any]]


class Listed(NamedTuple):
    state: State
    snapshots: Snapshots


def models(tasks: Mapping[TaskId, Listed], key: Key) -> Rows:
    """One key's, or all for None."""
    return [
        {"key": own, **figures, "paused": own in task.state.metadata.repairs.paused, "partition": n}
        for n, task in tasks.items()
        for own, figures in _figures(task.state).items()
        if key in (None, own)
    ]


def history(tasks: Mapping[TaskId, Listed], key: Key, with_models: bool = False) -> dict[str, Rows]:
    """Newest first. `with_models` reads each snapshot, for the key's model as it was then."""
    holders = {name: task for name, task in tasks.items() if has_model(task.state, key)}
    snapshots: Rows = []
    actions: Rows = []
    for name, task in (holders if key is not None and holders else tasks).items():
        repairs = task.state.metadata.repairs
        records = repairs.actions if key is None else repairs.actions_on(key)
        actions += [record.as_dict() | {"partition": name} for record in records]
        for snapshot in task.snapshots.listed(task.state):
            snapshots.append(snapshot.as_dict() | {"partition": name})
            if with_models and key is not None:
                snapshots[-1]["model"] = _model_in(task.snapshots, snapshot, key)
    return {
        title: sorted(rows, key=lambda row: row["time"])[::-1]
        for title, rows in (("snapshots", snapshots), ("actions", actions))
    }


def described(records: Mapping[TaskId, ActionRecord]) -> Rows:
    return [record.as_dict() | {"partition": name} for name, record in records.items()]


def _model_in(kept: Snapshots, snapshot: Snapshot, key: str) -> dict[str, Any] | None:
    with contextlib.suppress(DamagedError):
        return _figures(State.from_parts(parts_for(key, kept.read(snapshot)))).get(key)
    return None


def _figures(state: State) -> dict[Key, dict[str, Any]]:
    if state.models is None:
        return {}
    overview = state.models.overview()
    rows = zip(state.models.keys(), overview.events, overview.running_cost, strict=True)
    return {
        key: {"events": int(events), "running_cost": float(cost) if math.isfinite(cost) else None}
        for key, events, cost in rows
    }
