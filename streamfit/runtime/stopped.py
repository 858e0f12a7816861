"""Taking an action on a state folder that no process is using."""

import contextlib
import logging
from collections.abc import Mapping
from pathlib import Path

from streamfit.config.fields import FieldOptions
from streamfit.config.model import ModelOptions
from streamfit.errors import StreamfitError
from streamfit.runtime.actions import Action, Check, Planner, Saved
from streamfit.runtime.listing import Listed
from streamfit.runtime.store import FolderStore
from streamfit.sources.source import TaskId
from streamfit.state import folder
from streamfit.state.folder_snapshots import FolderSnapshots
from streamfit.state.repairs import ActionRecord
from streamfit.state.state import Metadata, State

log = logging.getLogger(__name__)

Records = dict[TaskId, ActionRecord]


def lost_state() -> State:
    """What stands in for a damaged state, until a snapshot takes its place."""
    return State(Metadata(ModelOptions(), FieldOptions()))


def applied(action: Action, tasks: Mapping[TaskId, Saved], check_position: Check) -> Records:
    """Change the states in memory, with the commands that running tasks would be given."""
    for state, store in tasks.values():
        if (kept := store.snapshots).budget:  # The service may have been given a larger one.
            kept.budget = max(kept.budget, sum(each.size for each in kept.listed(state)))
    commands = Planner(tasks, contextlib.nullcontext(), False, check_position).plan(action)
    return {name: command(tasks[name].state) for name, command in commands.items()}


def is_state_folder(path: Path) -> bool:
    return (path / folder.CHECKPOINT).is_file() or (path / folder.SNAPSHOTS).is_dir()


def read_folder(path: Path) -> dict[TaskId, Listed]:
    """The last checkpoint, without disturbing a process that is using the folder."""
    _check(path)
    try:
        state = folder.load(path)
    except StreamfitError as error:
        log.warning("%s", error)
        state = lost_state()
    return {None: Listed(state, FolderSnapshots(path, 0))}


def act_on_folder(action: Action, path: Path, snapshot_budget: float) -> Records:
    _check(path)
    store = FolderStore(path, snapshot_budget)
    with folder.locked(path, "stop it, or ask it over HTTP at /api/actions"):
        try:
            state = folder.load(path)
        except StreamfitError:
            if not action.rewinds_all:
                raise
            state, store.snapshots.is_damaged = lost_state(), True
        # Only the next run knows where the input is, and it stops if some of that is gone.
        records = applied(action, {None: Saved(state, store)}, lambda position: None)
        store.stage(state, [])()
    return records


def _check(path: Path) -> None:
    if not is_state_folder(path):
        raise StreamfitError(
            f"{path} is no state folder: give one that --state made, or a group with --brokers"
        )
