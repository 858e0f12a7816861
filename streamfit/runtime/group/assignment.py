"""The tasks of one worker in a group, which follow the partitions that the group assigns to it.

Every failure has one cure. The task is dropped, and if its partition is still this worker's, it is
taken again as if it had come from another: fence, restore, and read on from the saved position.
"""

import logging
import time
import traceback
from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from streamfit.batches import Batch, Decoded
from streamfit.errors import LostError, StreamfitError
from streamfit.kafka.membership import Membership
from streamfit.runtime.commits import THREADS, Committer
from streamfit.runtime.group.group import Group
from streamfit.runtime.group.keys import KeySet, refuse_split_keys
from streamfit.runtime.group.store import TopicStore
from streamfit.runtime.loop import Assignment
from streamfit.runtime.service import Service
from streamfit.runtime.task import Task
from streamfit.state.state import State

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_MOST_FAILURES = 20
"""In a row for one partition, while Kafka answers."""
_COMPARE_SECONDS = 5


class GroupAssignment(Assignment):
    def __init__(
        self,
        group: Group,
        membership: Membership,
        service: Service,
        new_task: Callable[[State, TopicStore], Task],
    ) -> None:
        self._group, self._membership, self._service = group, membership, service
        self._new_task = new_task
        self._tasks: dict[int, Task] = {}
        self._stores: dict[int, TopicStore] = {}
        """Those of the tasks, and of the partitions that are being taken."""
        self._failed_at: dict[int, float] = {}
        self._failures: Counter[int] = Counter()
        self._compare_due = 0.0
        self._arrange()

    def update(self, committer: Committer) -> None:
        self._membership.check()
        self._drop_failed()
        self._group.check_partitions()
        assigned = self._membership.assigned
        if revoked := self._tasks.keys() - (assigned or ()):
            if assigned is not None:
                committer.commit([self._tasks[number] for number in revoked])
            self._release(revoked)
            log.info("gave up %s", _listed(revoked))
        missing = [
            number
            for number in sorted((assigned or set()) - self._tasks.keys())
            # A worker that was evicted in its sleep must not take a partition from its new owner.
            if number not in self._failed_at
            or self._membership.confirmed_since(self._failed_at[number])
        ]
        if self._group.outage:
            return
        if missing:
            committer.commit()  # No transaction stays open through a long restore.
            self._take(missing)
        elif time.monotonic() >= self._compare_due:
            self._compare_with_others()

    def problem(self) -> str | None:
        if (assigned := self._membership.assigned) is None:
            return self._group.outage or f"joining group {self._group.name}"
        missing = assigned - self._tasks.keys()
        return self._group.outage or (f"restoring {_listed(missing)}" if missing else None)

    def process(self, task: Task, batch: Batch, decoded: Decoded | None) -> None:
        try:
            if decoded and decoded.schema and len(decoded.events) and not self._group.schema:
                self._group.propose(decoded.schema)
                self._arrange()  # The batch will be read again, with the features that stand.
                return
            task.process(batch, decoded)
        except LostError as error:
            task.failure = error

    def may_commit(self) -> bool:
        self._compare_keys()
        try:
            topics = self._group.topics_now()
        except LostError as error:
            if not self._group.outage:  # An outage is logged once, where it is noticed.
                log.warning("cannot commit: %s", error)
            return False
        # What was read after a topic was made anew must not reach the state.
        stale = {
            task: name
            for task in self._tasks.values()
            for name, _ in task.lag
            if task.state.metadata.position["kafka"][name]["id"] != topics[name].id
        }
        for task, name in stale.items():
            task.failure = LostError(f"{name} was deleted and recreated")
        return not stale

    def is_finished(self, committer: Committer) -> bool:
        if self.problem():
            return False
        committer.commit()
        return self._compare_with_others()

    def close(self) -> None:
        """Leave the service with the tasks that have not failed, for its summary."""
        try:
            self._drop_failed()
        finally:
            for store in self._stores.values():
                store.transactions.close()

    def _take(self, numbers: list[int]) -> None:
        began, group = time.monotonic(), self._group
        self._membership.held = frozenset([*self._tasks, *numbers])

        def fence(number: int) -> None:
            self._stores[number] = group.store(number, self._service.health.beat)
            self._stores[number].transactions.fence()

        try:
            fenced = self._each(numbers, fence)
            group.load_definition()  # Any state that the last owners committed follows it.
            states = self._each(fenced, lambda n: self._stores[n].restore(group.requested))
            group.refuse_lost_state([n for n in states if self._stores[n].was_empty])
            for number, state in states.items():
                if state.metadata.schema and not group.schema:
                    group.propose(state.metadata.schema)
                self._tasks[number] = self._new_task(state, self._stores[number])
        except LostError as error:
            self._lose(self._stores.keys() & numbers, error)
        self._arrange()
        if taken := self._tasks.keys() & numbers:
            log.info("took %s in %.1f s", _listed(taken), time.monotonic() - began)

    def _each(self, numbers: Collection[int], job: Callable[[int], Result]) -> dict[int, Result]:
        """Do a job for several partitions at once. Those for which it fails are lost."""
        with ThreadPoolExecutor(THREADS, "partition") as pool:
            futures = {number: pool.submit(job, number) for number in numbers}
            while not all(future.done() for future in futures.values()):
                self._service.health.beat(self.problem())
                wait(futures.values(), 0.2)
        results = {}
        for number, future in futures.items():
            try:
                results[number] = future.result()
            except LostError as error:
                self._lose([number], error)
        return results

    def _drop_failed(self) -> None:
        for number, task in list(self._tasks.items()):
            if task.failure:
                if task.commits > 1:  # It was working, so this is no failure in a row.
                    del self._failures[number]
                self._lose([number], task.failure)

    def _lose(self, numbers: Collection[int], error: LostError) -> None:
        if not (lost := sorted(numbers)):
            return
        log.warning("%s will go on from the last commit: %s", _listed(lost), error)
        traceback.clear_frames(error.__traceback__)  # They may hold the models.
        self._release(lost)
        self._failed_at |= dict.fromkeys(lost, time.monotonic())
        self._failures.update([] if self._group.outage else lost)
        if max(self._failures[number] for number in lost) >= _MOST_FAILURES:
            raise StreamfitError(
                f"{_listed(lost)} cannot be restored and committed ({error}): check the broker's"
                f" log, and that only group {self._group.name} uses {self._group.state_topic.name}"
            )

    def _release(self, numbers: Collection[int]) -> None:
        """Forget partitions, and all of them that was not committed."""
        for number in self._stores.keys() & numbers:
            self._stores.pop(number).transactions.close()
        dropped = [self._tasks.pop(number) for number in self._tasks.keys() & numbers]
        self._arrange()
        for task in dropped:
            task.close()
            # The loop or an error may refer to it for longer, and a restore needs the room now.
            task.state.models = task.state.join = None

    def _arrange(self) -> None:
        """Give the tasks the group's features and their share of the limits, and show them."""
        tasks = self._service.tasks
        with tasks.lock:
            for number, task in self._tasks.items():
                self._group.give_features(number, task.state)
        for pipeline in (pipelines := [task.pipeline for task in self._tasks.values()]):
            pipeline.share_limits(pipelines)
        tasks.shares_keys = len(self._tasks) < self._group.partitions
        tasks.replace(dict(self._tasks.items()))
        self._membership.held = frozenset([*self._tasks, *self._stores])

    def _key_sets(self) -> dict[int, KeySet]:
        return {number: store.keys for number, store in self._stores.items()}

    def _compare_keys(self) -> None:
        for number, task in self._tasks.items():
            if new := self._stores[number].keys.update(task.state.models):
                refuse_split_keys(number, new, self._key_sets())

    def _compare_with_others(self) -> bool:
        """Compare keys with the other workers. Returns whether all have committed their ends."""
        self._compare_due = time.monotonic() + _COMPARE_SECONDS
        try:
            committed = self._group.committed()
        except LostError as error:
            log.warning("%s; trying again", error)
            return False
        held = self._key_sets()
        for (_, number), entry in committed.items():
            if number not in held:
                refuse_split_keys(number, (entry.metadata or "").split()[1:], held)
        stops = self._group.source.stops.items()
        return all(p in committed and committed[p].offset >= end for p, end in stops)


def _listed(numbers: Collection[int]) -> str:
    return f"partition{'s' * (len(numbers) > 1)} {', '.join(map(str, sorted(numbers)))}"
