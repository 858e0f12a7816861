"""Where a task's state is kept: in a folder, or in one partition of a state topic."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from streamfit.sources.source import Position
from streamfit.state import folder
from streamfit.state.state import RequestedOptions, State

log = logging.getLogger(__name__)


class Store(Protocol):
    transactional: bool
    """Whether the sinks' output is committed with the state. If so, the task must rest until a
    commit has ended, and cannot go on after one has failed."""

    @property
    def is_urgent(self) -> bool:
        """Whether a commit cannot wait for its turn."""

    def restore(self, requested: RequestedOptions) -> State:
        """The state of the last commit, or a new one."""

    def stage(self, state: State, changed: Sequence[str | None]) -> Callable[[], None]:
        """Write the state, and return the step that commits it, which reads it no more.

        `changed` has the keys of the models that changed since the last time.
        """


class FolderStore:
    """Whoever makes this holds the folder's lock. `on_commit` hears of each saved position."""

    transactional = is_urgent = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.on_commit: Callable[[Position], None] = lambda position: None

    def restore(self, requested: RequestedOptions) -> State:
        if not folder.checkpoint_file(self.path).exists():
            return requested.fresh()
        state = folder.load(self.path, requested)
        if learned := state.metadata.outcomes.get("learned"):
            log.info("continuing from %s, which has learned %s events", self.path, f"{learned:,}")
        return state

    def stage(self, state: State, changed: Sequence[str | None]) -> Callable[[], None]:
        replace, position = folder.stage(self.path, state), dict(state.metadata.position)

        def commit() -> None:
            replace()
            self.on_commit(position)

        return commit
