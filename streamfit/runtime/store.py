"""Where a task's state is kept: in a folder, or in one partition of a state topic."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from streamfit.errors import StreamfitError
from streamfit.sources.source import Position
from streamfit.state import folder
from streamfit.state.checkpoint import Part
from streamfit.state.folder_snapshots import FolderSnapshots
from streamfit.state.repairs import Snapshot
from streamfit.state.snapshots import MIGRATION, RUN
from streamfit.state.state import RequestedOptions, State

log = logging.getLogger(__name__)


class Snapshots(Protocol):
    """The earlier states that a store keeps. Any thread may ask for them."""

    budget: float
    """In bytes. With 0, none is added."""

    def listed(self, state: State) -> list[Snapshot]:
        """Oldest first."""

    def read(self, snapshot: Snapshot) -> Iterator[Part]: ...

    def changed_at(self, state: State) -> float:
        """Since when the state has been as it is. That of a damaged one is infinite."""


class Store(Protocol):
    transactional: bool
    """Whether the sinks' output is committed with the state. If so, the task must rest until a
    commit has ended, and cannot go on after one has failed."""

    @property
    def is_urgent(self) -> bool:
        """Whether a commit cannot wait for its turn."""

    @property
    def snapshots(self) -> Snapshots: ...

    def restore(self, requested: RequestedOptions) -> State:
        """The state of the last commit, or a new one."""

    def stage(self, state: State, changed: Sequence[str | None]) -> Callable[[], None]:
        """Write the state, and return the step that commits it, which reads it no more.

        `changed` has the keys of the models that changed since the last time.
        """

    def before_events(self, state: State) -> None:
        """The state is about to learn."""

    def before_repair(self, state: State, reason: str) -> int | None:
        """The state is about to change in any way. Keep it as a snapshot, and give its time.

        Unless the store is transactional, the state must be that of the last commit.
        """


class FolderStore:
    """Whoever makes this holds the folder's lock. `on_commit` hears of each saved position."""

    transactional = is_urgent = False

    def __init__(self, path: Path, snapshot_budget: float) -> None:
        self.path, self.snapshots = path, FolderSnapshots(path, snapshot_budget)
        self.on_commit: Callable[[Position], None] = lambda position: None
        self._reason = ""
        """What the checkpoint is kept for, when it is next replaced."""

    def restore(self, requested: RequestedOptions) -> State:
        if not folder.checkpoint_file(self.path).exists():
            return requested.fresh()
        state = folder.load(self.path, requested)
        self._reason = MIGRATION if state.was_migrated else RUN
        if learned := state.metadata.outcomes.get("learned"):
            log.info("continuing from %s, which has learned %s events", self.path, f"{learned:,}")
        return state

    def stage(self, state: State, changed: Sequence[str | None]) -> Callable[[], None]:
        replace, position = self._draft(state), dict(state.metadata.position)

        def commit() -> None:
            replace()
            self.on_commit(position)
            self.snapshots.thin()

        return commit

    def before_events(self, state: State) -> None:
        """Each checkpoint becomes a snapshot when it is replaced."""

    def before_repair(self, state: State, reason: str) -> int | None:
        self._reason = reason
        is_kept = self.snapshots.budget and not self.snapshots.is_damaged
        return self.snapshots.checkpoint_time() if is_kept else None

    def _draft(self, state: State) -> Callable[[], None]:
        while True:
            try:
                return folder.stage(self.path, state, self._keep_checkpoint)
            except StreamfitError:
                if not self.snapshots.give_way():
                    raise

    def _keep_checkpoint(self) -> None:
        self.snapshots.keep(self._reason)
        self._reason = ""
