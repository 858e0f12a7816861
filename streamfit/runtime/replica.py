"""A service that learns nothing: its tasks are the last commits of another process."""

import logging
import threading
import time
from collections.abc import Mapping

from streamfit.errors import LostError, StreamfitError
from streamfit.runtime.loop import DecoderFactory
from streamfit.runtime.pipeline import Transforms
from streamfit.runtime.service import Service
from streamfit.runtime.task import Task
from streamfit.sources.source import TaskId
from streamfit.state.following import Commit, Follower
from streamfit.state.state import State

log = logging.getLogger(__name__)

_POLL_SECONDS, _RETRY_SECONDS = 0.1, 1.0


class Replica:
    def __init__(self, name: str, decoder_for: DecoderFactory) -> None:
        self.service = Service(name)
        self.problem: str | None = None
        """Why commits are not followed just now. The last ones still answer."""
        self._decoder_for = decoder_for
        self._committed_at: float | None = None

    def age(self) -> float | None:
        """Seconds since the newest commit that answers."""
        return self._committed_at and max(0.0, time.time() - self._committed_at)

    def models(self) -> int:
        return sum(len(task.state.models or ()) for task in self.service.tasks)

    def follow(self, follower: Follower, stop: threading.Event) -> None:
        """Go on until `stop` is set. Only a state that has never been read is an error."""
        health, shown = self.service.health, None
        while not stop.is_set():
            try:
                commits, problem = follower.latest(), None
                if commits is not shown:
                    self._show(shown := commits)
            except (StreamfitError, LostError) as error:
                if not health.restored and isinstance(error, StreamfitError):
                    raise
                problem = str(error)
            if problem and not self.problem:
                log.warning("%s; answering from the last commit that was read", problem)
            elif self.problem and not problem:
                log.info("following %s again", self.service.title)
            self.problem = problem
            stop.wait(_RETRY_SECONDS if problem else _POLL_SECONDS)

    def _show(self, commits: Mapping[TaskId, Commit]) -> None:
        states = {name: commit.state for name, commit in commits.items()}
        trained = {name: state for name, state in states.items() if state.models}
        # One decoder reads for all partitions, so a migration shows once it has reached them all.
        if not commits or len({_inputs(state) for state in trained.values()}) > 1:
            return
        tasks = {name: self._task(name, state) for name, state in (trained or states).items()}
        self.service.tasks.replace(tasks)
        self._committed_at = max(commit.time for commit in commits.values())
        if not self.service.health.restored:
            self.service.health.restored = True
            log.info("answering from %s, which has %s models", self.service.title, self.models())

    def _task(self, name: TaskId, state: State) -> Task:
        task = self.service.tasks.by_id.get(name)
        if task is None or task.state is not state:
            task = self.service.new_task(state, None, [], Transforms())
            task.decoder = self._decoder_for(state.metadata)
        return task


def _inputs(state: State) -> object:
    metadata = state.metadata
    return metadata.schema, frozenset(metadata.fields.derive), state.models and state.models.schema
