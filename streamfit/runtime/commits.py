"""When tasks are committed. The steps of a commit are in `Task.stage`."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from streamfit.errors import DeliveryError, LostError, StreamfitError
from streamfit.runtime.task import Task
from streamfit.runtime.tasks import Tasks

log = logging.getLogger(__name__)

STRETCH = 10
"""Commits come to be at least this many times their own duration apart."""
THREADS = 8
"""Tasks that are committed or restored at once, which is mostly waiting."""
_RETRY_SECONDS = 1


@dataclass
class CommitFigures:
    count: int = 0
    failures: int = 0
    failed_at: float = -math.inf
    """Unix time of the last of those."""
    seconds: float | None = None
    """How long the last one took."""
    current_at: float | None = None
    """Unix time at which the saved state was last known to be current."""


class Committer:
    """`check` says whether what the tasks have read may be committed just now."""

    def __init__(
        self, tasks: Tasks, every: float, figures: CommitFigures, check: Callable[[], bool]
    ) -> None:
        self._tasks, self._every, self._figures, self._check = tasks, every, figures, check
        self._pool = ThreadPoolExecutor(THREADS, "commit")
        self._jobs: dict[Task, Future[float]] = {}
        self._began = self._due = self._not_before = 0.0
        self._is_all = False
        self._interval, self._durations = every, deque([0.0], maxlen=2)

    def tick(self) -> None:
        """Commit if it is time. A folder is synced in the background, while learning goes on."""
        tasks = self._saving(self._tasks.by_id.values())
        in_step = any(task.store and task.store.transactional for task in tasks)
        try:
            if self._jobs and all(job.done() for job in self._jobs.values()):
                self._end()
            if len(tasks) == len(self._tasks.by_id) and not self._jobs and self._is_due(tasks):
                self._begin(tasks)
                if in_step:
                    self._end()
        except StreamfitError as error:
            if in_step or isinstance(error, DeliveryError):
                raise
            # The last checkpoint is whole, and the source still has the events since.
            log.error("%s", error)
            self._fail(pause=max(self._every, _RETRY_SECONDS))

    def commit(self, tasks: Collection[Task] | None = None) -> None:
        """Commit these tasks or all of them now, and wait until that is durable."""
        wait(self._jobs.values())  # If it failed, its tasks still have their changes.
        self._begin(self._saving(self._tasks.by_id.values() if tasks is None else tasks))
        self._end()

    def close(self) -> None:
        self._pool.shutdown()

    def _saving(self, tasks: Collection[Task]) -> list[Task]:
        return [task for task in tasks if task.store and not task.failure]

    def _is_due(self, tasks: list[Task]) -> bool:
        if (now := time.monotonic()) < self._not_before:
            return False
        # This fixes where `--from` starts, and shows early that the store can be written.
        is_first = not all(task.has_saved_position for task in tasks)
        return (
            now >= self._due
            or (is_first and all(task.state.metadata.position for task in tasks))
            or any(task.commands.applied or (task.store and task.store.is_urgent) for task in tasks)
        )

    def _begin(self, tasks: list[Task]) -> None:
        self._began, self._jobs = time.monotonic(), {}
        self._is_all = len(tasks) == len(self._tasks.by_id)
        changed = [task for task in tasks if task.has_changed]
        if changed and not self._check():
            self._fail()
            return
        if self._is_all:
            self._due = self._began + self._every
            if not changed:
                self._figures.current_at = time.time()
        for task in changed:
            # A folder's draft is written here, since the state changes as soon as this returns.
            staged = None if task.store and task.store.transactional else task.stage()
            self._jobs[task] = self._pool.submit(_finish, task, staged)

    def _end(self) -> None:
        jobs, self._jobs, ends = self._jobs, {}, []
        wait(jobs.values())
        for task, job in jobs.items():
            try:
                ends.append(job.result())
            except LostError as error:
                task.failure = error
        if len(ends) < len(jobs):
            self._fail()
        elif ends:
            self._figures.count += 1
            self._figures.seconds = seconds = max(ends) - self._began
            self._durations.append(seconds)
            if self._is_all:
                self._figures.current_at = time.time()
                self._interval = next_interval(self._every, self._interval, self._durations)
                self._due = self._began + self._interval

    def _fail(self, pause: float = _RETRY_SECONDS) -> None:
        self._figures.failures += 1
        self._figures.failed_at = time.time()
        self._due = self._not_before = time.monotonic() + pause


def next_interval(every: float, interval: float, durations: Sequence[float]) -> float:
    """The time from one commit's start to the next, given the last such time and durations.

    A commit that sat out an outage must not put off the next, and the few that are slow while
    leaders move must not hold back a group's output for long. So the time at most doubles.
    """
    return max(every, min(STRETCH * min(durations), 2 * max(interval, durations[-1])))


def _finish(task: Task, staged: Callable[[], None] | None) -> float:
    (staged or task.stage())()
    return time.monotonic()
