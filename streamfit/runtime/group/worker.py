"""The loop of one worker in a group: follow the assignment, learn, and commit.

Every failure has one cure. The partition is forgotten, and if it is still this worker's, it is
taken again as if it had come from another: fence, restore, and read on from the saved position.
"""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from streamfit.errors import LostError, StoppedError, StreamfitError
from streamfit.kafka.membership import Membership
from streamfit.runtime.checkpoints import STRETCH
from streamfit.runtime.group.holdings import Holdings
from streamfit.runtime.group.keys import MARK
from streamfit.runtime.group.share import Claim
from streamfit.sources.kafka.group_reader import GroupReader, MovedError, OutOfRangeError
from streamfit.state.topic import THREADS

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_MOST_FAILURES = 20
"""In a row for one partition, while Kafka answers."""
_COMPARE_SECONDS = 5


class Worker:
    def __init__(
        self, holdings: Holdings, reader: GroupReader, membership: Membership, every: float
    ) -> None:
        self._holdings, self._reader, self._membership = holdings, reader, membership
        self._shares, self._status = holdings.shares, holdings.status
        self._group, self._store = holdings.agreement.group, holdings.agreement.store
        self._every = every
        self._commit_due = self._compare_due = 0.0
        self._durations = deque([0.0], maxlen=2)
        self._failed_at: dict[int, float] = {}
        self._failures: Counter[int] = Counter()

    def run(self) -> None:
        """Work until asked to stop, or until the whole group has reached the end, and commit."""
        try:
            while not self._holdings.equipment.stop.is_set() and not self._step():
                self._report()
        except StoppedError:
            pass
        self._commit(self._shares)

    def close(self) -> None:
        for share in self._shares.values():
            share.claim.transactions.close()

    def _step(self) -> bool:
        """One round. Returns whether the work is done."""
        try:
            self._follow()
            self._learn()
            urgent = any(share.claim.transactions.urgent for share in self._shares.values())
            if urgent or self._reader.finished or time.monotonic() >= self._commit_due:
                self._commit(self._shares)
            return self._look_around()
        except OutOfRangeError as error:
            self._commit(self._shares)
            self._lose(self._shares, error)
        except MovedError as error:
            self._lose(self._shares, error)
        except LostError as error:
            log.warning("%s; trying again", error)
        return False

    def _follow(self) -> None:
        """Hand over what the group has taken away, and take what it has given."""
        self._membership.check()
        assigned = self._membership.assigned
        if revoked := self._shares.keys() - (assigned or ()):
            if assigned is not None:
                self._commit(revoked)
            self._release(revoked)
            log.info("gave up %s", _listed(revoked))
        missing = [
            number
            for number in sorted((assigned or set()) - self._shares.keys())
            # A worker that was evicted in its sleep must not take a partition from its new owner.
            if number not in self._failed_at
            or self._membership.confirmed_since(self._failed_at[number])
        ]
        if missing and not self._reader.problem:
            self._commit(self._shares)  # No transaction stays open through a long restore.
            self._take(missing)

    def _take(self, numbers: list[int]) -> None:
        began = time.monotonic()
        self._membership.held = frozenset([*self._shares, *numbers])
        claims = self._each(numbers, self._holdings.claim)
        try:
            self._refuse_lost_state(claims.values())
            self._holdings.restore(list(claims.values()))
            self._reader.start(
                {n: self._shares[n].pipeline.state.metadata.position for n in claims}
            )
        except BaseException:
            for number in claims.keys() - self._shares.keys():
                claims[number].transactions.close()
            self._release(claims)
            self._failed_at |= dict.fromkeys(claims, time.monotonic())
            raise
        self._membership.held = frozenset(self._shares)
        # This fixes where a new partition starts, and shows that the worker may write.
        self._commit(claims)
        if taken := claims.keys() & self._shares.keys():
            log.info("took %s in %.1f s", _listed(taken), time.monotonic() - began)

    def _refuse_lost_state(self, claims: Collection[Claim]) -> None:
        if not (empty := {claim.number for claim in claims if claim.parts is None}):
            return
        for (_, number), entry in self._reader.committed().items():
            if number in empty and (entry.metadata or "").startswith(MARK):
                raise StreamfitError(
                    f"group {self._group} has read partition {number}, but {self._store.name} holds"
                    " no state for it: check --state-topic, or start again under a new --group"
                )

    def _learn(self) -> None:
        for messages in self._reader.read():
            if (number := int(messages.partitions[0])) in self._shares:
                try:
                    self._holdings.learn(number, messages)
                except LostError as error:
                    self._lose([number], error)
                except StoppedError:
                    self._release([number])  # Its position is past messages that it never saw.
                    raise

    def _commit(self, numbers: Collection[int]) -> None:
        began, is_all = time.monotonic(), len(numbers) == len(self._shares)
        moved = [n for n in numbers if self._reader.position(n) != self._shares[n].saved]
        if moved and not self._save(moved):
            self._status.checkpoint_failures += 1
            self._commit_due = time.monotonic() + 1
            return
        if moved:
            self._status.checkpoints += 1
            self._status.checkpoint_seconds = time.monotonic() - began
            self._durations.append(self._status.checkpoint_seconds)
        if is_all:
            self._status.last_checkpoint = time.time()
            # One commit that sat out an outage must not put off the next.
            self._commit_due = began + max(self._every, STRETCH * min(self._durations))

    def _save(self, numbers: list[int]) -> bool:
        reader, shares, keys = self._reader, self._shares, self._holdings.keys
        try:
            # What was read after the topic changed must not reach the state.
            reader.verify(self._store.name)
        except MovedError as error:
            self._lose(shares, error)
            return False
        except LostError as error:
            if not reader.problem:  # An outage is logged once, where it is noticed.
                log.warning("cannot commit: %s", error)
            return False
        were_working = {n for n in numbers if shares[n].saved is not None}
        work = {n: (reader.position(n), reader.offsets(n), keys.note(n)) for n in numbers}
        done = self._each(numbers, lambda n: shares[n].commit(self._group, *work[n]))
        for number in were_working & done.keys():
            del self._failures[number]
        return len(done) == len(numbers)

    def _look_around(self) -> bool:
        """Compare keys with the other workers. Returns whether all have reached the end."""
        at_end = self._reader.finished and self._membership.assigned == self._shares.keys()
        if self._reader.problem or not (at_end or time.monotonic() >= self._compare_due):
            return False
        self._compare_due = time.monotonic() + _COMPARE_SECONDS
        committed = self._reader.committed()
        for (_, number), entry in committed.items():
            if number not in self._shares:
                self._holdings.keys.compare(number, entry.metadata or "")
        return at_end and self._reader.reached(committed)

    def _each(self, numbers: Collection[int], job: Callable[[int], Result]) -> dict[int, Result]:
        """Do a job for several partitions at once. Those for which it fails are lost."""
        with ThreadPoolExecutor(THREADS, "partition") as pool:
            futures = {number: pool.submit(job, number) for number in numbers}
            self._report()
            while wait(futures.values(), 0.2).not_done:
                self._report()
        results = {}
        for number, future in futures.items():
            try:
                results[number] = future.result()
            except LostError as error:
                self._lose([number], error)
        return results

    def _lose(self, numbers: Collection[int], error: LostError) -> None:
        if not (lost := sorted(numbers)):
            return
        log.warning("%s will go on from the last commit: %s", _listed(lost), error)
        self._release(lost)
        self._failed_at |= dict.fromkeys(lost, time.monotonic())
        self._failures.update([] if self._reader.problem else lost)
        if max(self._failures.values(), default=0) >= _MOST_FAILURES:
            raise StreamfitError(
                f"{_listed(lost)} cannot be restored and committed ({error}): check the broker's"
                f" log, and that only group {self._group} uses {self._store.name}"
            )

    def _release(self, numbers: Collection[int]) -> None:
        for number in self._shares.keys() & numbers:
            self._reader.drop(number)
            self._holdings.release(number)
        self._membership.held = frozenset(self._shares)

    def _report(self) -> None:
        status, assigned = self._status, self._membership.assigned
        unfinished = None
        if assigned is None:
            unfinished = f"joining group {self._group}"
        elif missing := assigned - self._shares.keys():
            unfinished = f"restoring {_listed(missing)}"
        status.lag, status.problem = self._reader.lag, self._reader.problem or unfinished
        status.heartbeat = time.monotonic()
        status.restored = status.restored or not unfinished


def _listed(numbers: Collection[int]) -> str:
    return f"partition{'s' * (len(numbers) > 1)} {', '.join(map(str, sorted(numbers)))}"
