"""Being a member of a consumer group, which says who should read which partitions.

The member is a consumer of its own that never fetches, polled on a thread of its own. So a slow
restore or commit cannot hold up a heartbeat or a join, and no work runs inside a listener. It
subscribes to one topic; a topic of labels follows by partition number.

An assignment is only advice. What keeps an old owner from writing is in `transactions`.
"""

import contextlib
import threading
import time

import kafka
from kafka import errors
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor

from streamfit.config.kafka import KafkaOptions
from streamfit.errors import StreamfitError
from streamfit.kafka.clients import connect

_DEFAULTS = {"session_timeout_ms": 15_000, "heartbeat_interval_ms": 500}
"""Members hear of a rebalance by their heartbeat, so it sets the pace of a handover."""
_JOIN_STEP_MS = 1_000
_LOOK_SECONDS = 0.15
_HANDOVER_SECONDS = 10
"""How long the group is kept waiting for a last commit. Beyond it, some work is done again."""


class Membership:
    def __init__(self, options: KafkaOptions, group: str, topic: str) -> None:
        self.assigned: frozenset[int] | None = None
        """The partitions that this member should read; None while it is not in the group."""
        self.held: frozenset[int] = frozenset()
        """Set by the worker. The group does not get a revoked partition while it is here."""
        self._group, self._topic = group, topic
        self._assignor = CooperativeStickyAssignor()
        self._consumer = connect(
            kafka.KafkaConsumer,
            options,
            _DEFAULTS,
            group_id=group,
            enable_auto_commit=False,
            partition_assignment_strategy=[self._assignor],
        )
        self._coordinator = self._consumer._coordinator
        self._failure: Exception | None = None
        self._closing = threading.Event()
        self._consumer.subscribe([topic])
        self._thread = threading.Thread(target=self._attend, name="kafka-group", daemon=True)
        self._thread.start()

    def check(self) -> None:
        """Raise if the group has refused this member."""
        if isinstance(self._failure, errors.KafkaError):
            raise StreamfitError(
                f"cannot join group {self._group} ({self._failure}): check this user's ACLs,"
                " session_timeout_ms, and that no other program uses a group of that name"
            )
        if self._failure:
            raise self._failure

    def confirmed_since(self, moment: float) -> bool:
        """Whether the group has since answered that the assignment still stands."""
        answered: bool = self._coordinator.heartbeat.last_receive > moment
        return answered and self._coordinator.stable() and not self._coordinator.need_rejoin()

    def close(self) -> None:
        """Leave, so that the others need not wait for the session to run out."""
        self._closing.set()
        self._thread.join(3 * _JOIN_STEP_MS / 1000)

    def _attend(self) -> None:
        try:
            # A leader that has not heard of the topic yet would assign nothing at first.
            self._consumer.partitions_for_topic(self._topic)
            while not self._closing.is_set():
                with contextlib.suppress(errors.RetriableError):
                    if not self._poll():
                        continue  # A join that ends while nobody waits for it would be repeated.
                self._closing.wait(_LOOK_SECONDS)
        except Exception as error:
            self._failure = error
        finally:
            with contextlib.suppress(errors.KafkaError):
                self._consumer.close(timeout_ms=_JOIN_STEP_MS)

    def _poll(self) -> bool:
        if self._consumer.group_metadata().generation_id < 0:
            # The assignor would go on claiming the partitions that an evicted member has lost.
            self.assigned = self._assignor.member_assignment = None
        if not self._coordinator.poll(_JOIN_STEP_MS):
            return False
        self.assigned = assigned = frozenset(p.partition for p in self._consumer.assignment())
        # A revoked partition is given to its next owner by the next join, which can wait.
        deadline = time.monotonic() + _HANDOVER_SECONDS
        while self.held - assigned and time.monotonic() < deadline:
            if self._closing.wait(_LOOK_SECONDS / 10):
                break
        return True
