"""Repairs that people ask for, whether of a running process or of a stopped state.

An action is first *planned*, on the thread that asks: the snapshots are read, and all that could
be refused is checked. That gives a command for each task that it concerns. So the loop waits for no
reading, and no partition is changed by an action that another must refuse.
"""

import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from streamfit.errors import StreamfitError
from streamfit.runtime.relearning import stretch_for
from streamfit.runtime.store import Snapshots, Store
from streamfit.sources.source import Position, TaskId
from streamfit.state import options, rollback
from streamfit.state.checkpoint import DamagedError
from streamfit.state.repairs import ActionRecord, Snapshot, now, spelled_time
from streamfit.state.rollback import has_model, keys_of
from streamfit.state.state import State

log = logging.getLogger(__name__)

Name = Literal["rollback", "reset", "drop", "pause", "resume", "snapshot", "replay"]
Command = Callable[[State], ActionRecord]
Check = Callable[[Position], None]

NO_SNAPSHOTS = "no snapshots are kept: see --snapshot-mb, and the log at the start"


class UnknownKeyError(StreamfitError):
    def __init__(self, key: str) -> None:
        super().__init__(f"there is no model for key {key!r}: `streamfit state list` has the keys")


@dataclass(frozen=True)
class Action:
    name: Name
    by: str
    key: str | None = None
    """None stands for all models."""
    to: int | None = None
    rewind: bool = False

    def __post_init__(self) -> None:
        if self.name != "rollback" and (self.rewind or self.to is not None):
            raise StreamfitError(
                f"only a rollback goes back in time: leave that out of {self.name}"
            )
        if self.key is not None and self.name in ("snapshot", "replay"):
            raise StreamfitError(f"{self.name} is for all models: leave the key out")

    @property
    def rewinds_all(self) -> bool:
        """Only then is nothing of the present state needed, so that it may be damaged."""
        return self.rewind and self.key is None


class Saved(NamedTuple):
    """What an action needs of a task, which need not be running."""

    state: State
    store: Store


@dataclass(frozen=True)
class Planner:
    tasks: Mapping[TaskId, Saved]
    lock: AbstractContextManager[object]
    is_running: bool
    """If so, the tasks keep their options, since their decoders and transforms are made."""
    check_position: Check
    """Raises if the input cannot be read again from there."""

    def plan(self, action: Action) -> dict[TaskId, Command]:
        with self.lock:
            chosen = self._holders(action.key)
        if action.name == "rollback":
            # A key that was dropped may be in any task's snapshots.
            changes = self._rollbacks(action, chosen or list(self.tasks))
        elif action.key is not None and not chosen:
            raise UnknownKeyError(action.key)
        elif action.name == "snapshot" and not all(self._snapshots(n).budget for n in chosen):
            raise StreamfitError(NO_SNAPSHOTS)
        else:
            changes = dict.fromkeys(chosen, _CHANGES[action.name])
        time = now()
        return {
            name: partial(self._apply, action, time, name, change)
            for name, change in changes.items()
        }

    def _holders(self, key: str | None) -> list[TaskId]:
        """The tasks that have a key's model, or all of them for None."""
        return [n for n, task in self.tasks.items() if key is None or has_model(task.state, key)]

    def _apply(
        self, action: Action, time: int, name: TaskId, change: "_Change", state: State
    ) -> ActionRecord:
        record = ActionRecord(time, action.name, action.by, action.key, rewind=action.rewind)
        if action.name in _KEPT_BEFORE:
            record.undo = self.tasks[name].store.before_repair(state, _KEPT_BEFORE[action.name])
        with self.lock:
            change(state, record)
            if action.name != "replay":  # That one is listed when it has ended.
                state.metadata.repairs.note(record)
        log.info("%s%s", "" if name is None else f"partition {name}: ", record.sentence())
        return record

    def _snapshots(self, name: TaskId) -> Snapshots:
        return self.tasks[name].store.snapshots

    def _rollbacks(self, action: Action, names: list[TaskId]) -> dict[TaskId, "_Change"]:
        states = {name: self.tasks[name].state for name in names}
        kept = {name: self._snapshots(name).listed(state) for name, state in states.items()}
        if not (times := [snapshot.time for own in kept.values() for snapshot in own]):
            raise StreamfitError(
                "there is no snapshot to go back to: restore a backup, or reset the models"
            )
        if action.to is not None and action.to < min(times):
            raise StreamfitError(
                f"the oldest snapshot is from {spelled_time(min(times))}: go back to that or later"
            )
        # An idle partition's newest snapshot may be old, so it must not go back to it by default.
        to = max(times) if action.to is None else action.to
        if action.to is not None or action.key is None:
            names = [n for n in names if self._snapshots(n).changed_at(states[n]) > to]
        if not names:
            raise StreamfitError(f"nothing has changed since {spelled_time(to)}: go further back")
        changes: dict[TaskId, _Change] = {}
        for name in names:
            if kept[name] or (action.key is None and states[name].models):
                snapshot, earlier = self._load(action, name, _candidates(name, kept[name], to))
                if action.key is None or has_model(earlier, action.key):
                    changes[name] = self._way_back(action, name, snapshot, earlier)
        if action.key is not None and not changes:
            with self.lock:
                if not self._holders(action.key):
                    raise UnknownKeyError(action.key)
            raise StreamfitError(
                f"key {action.key!r} had no model at {spelled_time(to)}: go back less, or reset it"
            )
        return changes

    def _load(self, action: Action, name: TaskId, found: list[Snapshot]) -> tuple[Snapshot, State]:
        """The last of these snapshots or, if no time was asked for, the last that is whole."""
        while True:
            snapshot = found.pop()
            try:
                parts = self._snapshots(name).read(snapshot)
                own = parts if action.key is None else rollback.parts_for(action.key, parts)
                return snapshot, State.from_parts(own)
            except DamagedError as error:
                what = f"the snapshot from {spelled_time(snapshot.time)} is damaged ({error})"
                if action.to is not None or not found:
                    raise StreamfitError(f"{what}: go back to another") from None
                log.warning("%s; trying the one before", what)

    def _way_back(
        self, action: Action, name: TaskId, snapshot: Snapshot, earlier: State
    ) -> "_Change":
        present = self.tasks[name].state.metadata
        is_whole = action.key is None and not self.is_running
        if earlier.metadata.schema and present.schema:
            _bring_forward(earlier, present.setup, action.key)
        fits = rollback.is_compatible(earlier.metadata, present)
        if not (fits or is_whole):
            raise StreamfitError(
                f"the snapshot from {spelled_time(snapshot.time)} was made with other options:"
                " stop the service, and roll back all models with `streamfit state rollback`"
            )
        if action.rewinds_all:
            self.check_position(earlier.metadata.position)
        elif action.rewind and action.key is not None:
            self.check_position(stretch_for(action.key, earlier.metadata, present).position)
        # A state from before its first event can then be given other options.
        takes_options = is_whole and (not fits or (action.rewind and not earlier.metadata.schema))
        return partial(_roll_back, snapshot, earlier, takes_options)


def _bring_forward(earlier: State, present: options.Setup, key: str | None) -> None:
    """Names and limits stay as they are. One key must share all options with the others."""
    rollback.carry(earlier, then := options.adjusted_like(earlier.metadata.setup, present))
    if key is not None and not options.obstacles(then, present):
        account = rollback.carry(earlier, present)
        if account:
            log.info("carried the snapshot over to the present options: %s", account)


def _candidates(name: TaskId, kept: list[Snapshot], to: int) -> list[Snapshot]:
    if found := [snapshot for snapshot in kept if snapshot.time <= to]:
        return found
    if kept and kept[0].events == 0:  # The partition's first event came later.
        return kept[:1]
    cure = f"go back to {spelled_time(kept[0].time)} or later" if kept else "roll back single keys"
    raise StreamfitError(f"partition {name} has no snapshot from {spelled_time(to)}: {cure}")


_Change = Callable[[State, ActionRecord], None]


def _roll_back(
    snapshot: Snapshot, earlier: State, takes_options: bool, state: State, record: ActionRecord
) -> None:
    keys, then = [*_keys(state, record), *keys_of(earlier)], earlier.metadata.repairs
    published = [key for key in keys if has_model(state, key) or has_model(earlier, key)]
    rewinds_all = record.rewind and record.key is None
    stretches = dict(then.relearning) if rewinds_all else {}
    if record.rewind and record.key is not None:  # The position has moved since it was planned.
        stretches[record.key] = stretch_for(record.key, earlier.metadata, state.metadata)
    if takes_options:
        _log_options(state.metadata.setup, earlier.metadata.setup)
        rollback.become(state, earlier, rewinds_all)
    else:
        rollback.put_back(state, earlier, keys, rewinds_all)
    record.to, repairs = snapshot.time, state.metadata.repairs
    repairs.unpublished.update(published)
    repairs.end_relearning(record.key)
    repairs.relearning |= stretches
    if rewinds_all:
        repairs.letters = then.letters
        repairs.letters.read_again_from(state.metadata.position)


def _log_options(present: options.Setup, then: options.Setup) -> None:
    if present.schema and (names := options.differences(present, then)):
        back = (f"{name.replace('_', ' ')} {options.spelled(then.options[name])}" for name in names)
        log.warning("the snapshot was made with other options, and brings back %s", "; ".join(back))


def _drop(state: State, record: ActionRecord) -> None:
    keys = _keys(state, record)
    state.metadata.repairs.unpublished.update(key for key in keys if has_model(state, key))
    state.delete_models(keys)
    state.metadata.repairs.end_relearning(record.key)
    if record.key is not None and record.action == "drop":
        state.metadata.repairs.paused.exceptions.discard(record.key)


def _reset(state: State, record: ActionRecord) -> None:
    keys = [key for key in _keys(state, record) if has_model(state, key)]
    _drop(state, record)
    for key in keys:
        assert state.models is not None
        state.models.admit(key)


def _pause(state: State, record: ActionRecord) -> None:
    state.metadata.repairs.paused.put(record.key, record.action == "pause")


def _replay(state: State, record: ActionRecord) -> None:
    state.metadata.repairs.ask_for_replay(record)


def _keys(state: State, record: ActionRecord) -> list[str | None]:
    return keys_of(state) if record.key is None else [record.key]


_CHANGES: dict[Name, _Change] = {
    "reset": _reset,
    "drop": _drop,
    "pause": _pause,
    "resume": _pause,
    "replay": _replay,
    "snapshot": lambda state, record: None,
}
_KEPT_BEFORE = {"rollback": "rollback", "reset": "reset", "drop": "drop", "snapshot": "request"}
"""The actions that begin with a snapshot, and what it is said to be before."""
