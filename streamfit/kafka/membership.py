"""Being a member of a consumer group, which says who should read which partitions.

The member is a consumer of its own that never fetches, polled on a thread of its own. So a slow
restore or commit cannot hold up a heartbeat or a join, and no work runs inside a listener. It
subscribes to one topic; a topic of labels follows by partition number.

An assignment is only advice. What keeps an old owner from writing is in `transactions`.
"""

import contextlib
import threading
import time
from collections.abc import Collection, Iterator

from kafka import OffsetAndMetadata, TopicPartition, errors

from streamfit.config.kafka import KafkaOptions
from streamfit.errors import LostError, StreamfitError
from streamfit.kafka.clients import Topic, connect, describe
from streamfit.kafka.internals import GroupConsumer

_DEFAULTS = {"session_timeout_ms": 15_000, "heartbeat_interval_ms": 500}
"""Members hear of a rebalance by their heartbeat, so it sets the pace of a handover."""
_JOIN_STEP_MS = 1_000
_ANSWER_MS = 5_000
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
        self._consumer = connect(GroupConsumer, options, _DEFAULTS, group_id=group)
        self.confirmed_since = self._consumer.confirmed_since
        self._failure: Exception | None = None
        self._closing = threading.Event()
        self._consumer.subscribe([topic])
        self._thread = threading.Thread(target=self._run, name="kafka-group", daemon=True)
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

    def close(self) -> None:
        """Leave, so that the others need not wait for the session to run out."""
        self._closing.set()
        self._thread.join(3 * _JOIN_STEP_MS / 1000)

    def _run(self) -> None:
        try:
            # A leader that has not heard of the topic yet would assign nothing at first.
            with contextlib.suppress(errors.RetriableError):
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
        if not self._consumer.is_member():
            self.assigned = None
        if not self._consumer.join(_JOIN_STEP_MS):
            return False
        self.assigned = assigned = frozenset(p.partition for p in self._consumer.assignment())
        # A revoked partition is given to its next owner by the next join, which can wait.
        deadline = time.monotonic() + _HANDOVER_SECONDS
        while self.held - assigned and time.monotonic() < deadline:
            if self._closing.wait(_LOOK_SECONDS / 10):
                break
        return True


class GroupQueries:
    """Questions about a group, on a connection that never queues behind a fetch or a join."""

    def __init__(self, options: KafkaOptions, group: str) -> None:
        # A reader of committed records would wait for the open transactions.
        fixed = {"group_id": group, "isolation_level": "read_uncommitted"}
        self._consumer = connect(GroupConsumer, options, None, **fixed)

    def topics(self, names: Collection[str]) -> dict[str, Topic]:
        with _answered():
            return describe(self._consumer, names, _ANSWER_MS)

    def committed(self, of: Collection[TopicPartition]) -> dict[TopicPartition, OffsetAndMetadata]:
        with _answered():
            return dict(self._consumer.group_offsets(of, _ANSWER_MS))

    def close(self) -> None:
        self._consumer.close(timeout_ms=200)


@contextlib.contextmanager
def _answered() -> Iterator[None]:
    try:
        yield
    except errors.AuthorizationError as error:
        raise StreamfitError(f"Kafka refused this user ({error}): check its ACLs") from None
    except errors.KafkaError as error:
        raise LostError(f"Kafka does not answer ({error})") from None
