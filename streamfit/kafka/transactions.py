"""The transactions of one partition's owner.

Each partition has a transactional id of its own. Taking it makes Kafka finish or abort the last
owner's transaction, and refuse all that this owner sends later. The state is read only after that,
and the id is never taken again without reading the state again. So every commit builds on the one
before it, whatever any worker believes about the group. A commit therefore needs no group
generation, and cannot be spoiled by a rebalance that leaves the partition where it is.

The library lets offsets of a failed transaction leak into the next, so any failure is final.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace

from kafka import OffsetAndMetadata, TopicPartition, errors
from kafka.structs import ConsumerGroupMetadata

from streamfit.config.kafka import KafkaOptions
from streamfit.errors import LostError, StreamfitError
from streamfit.events import Ints
from streamfit.kafka.publisher import Destination, Publisher
from streamfit.kafka.wire.records import Records

_PATIENCE_SECONDS = 45
_ABORT_SECONDS = 2
_SILENT = "Kafka's transaction coordinator does not answer"
_TOO_FEW = "; on fewer than three brokers it needs a lower transaction.state.log.replication.factor"


def with_quick_retries(kafka: KafkaOptions) -> KafkaOptions:
    """A new client or transaction is told to wait a few times over, by default 100 ms each."""
    return replace(kafka, kafka_option=("retry_backoff_ms=20", *kafka.kafka_option))


class Transactions(Publisher):
    """A publisher whose records are seen only after `commit`. `topics` are all that it sends to."""

    _GRACE_SECONDS = 10

    def __init__(
        self,
        kafka: KafkaOptions,
        name: str,
        topics: Mapping[str, Destination],
        stop: threading.Event,
        on_wait: Callable[[str], None],
    ) -> None:
        try:
            super().__init__(with_quick_retries(kafka), stop, _PATIENCE_SECONDS, name, on_wait)
        except StreamfitError as error:
            raise LostError(error) from None
        self._name = name
        self._topics.update(topics)
        self._begun: float | None = None

    def fence(self) -> None:
        """Become the only writer. When this returns, the last owner's transaction has ended."""
        problem = _SILENT + (_TOO_FEW if self.producer.broker_count < 3 else "")
        self._call(self.producer.init_transactions, problem=problem)
        self._call(lambda: [self.producer.partitions_for(topic) for topic in self._topics])

    @property
    def urgent(self) -> bool:
        """Whether the open transaction must be committed soon, or the broker will abort it."""
        timeout: float = self.producer.config["transaction_timeout_ms"] / 1000
        return self._begun is not None and time.monotonic() - self._begun > timeout / 3

    def send_records(
        self, topic: str, records: Records, partitions: Ints | None = None
    ) -> list[int]:
        if not len(records):
            return []
        with self._final():
            self._begin()
            return super().send_records(topic, records, partitions)

    def flush(self) -> None:
        with self._final():
            super().flush()

    def commit(self, group: str, offsets: Mapping[TopicPartition, int], note: str) -> None:
        """Commit what was sent, together with the group's offsets, which carry `note`."""
        # The library's commit can succeed after a send has failed, and `flush` cannot.
        self.flush()
        entries = {partition: OffsetAndMetadata(at, note, -1) for partition, at in offsets.items()}

        def finish() -> None:
            self._begin()
            if entries:
                self.producer.send_offsets_to_transaction(entries, ConsumerGroupMetadata(group))
            self.producer.commit_transaction()

        self._call(finish)
        self._begun = None

    def close(self) -> None:
        """This waits for nothing, though the process does before it exits."""
        threading.Thread(target=self._abort_and_close, name="kafka-abort", daemon=False).start()

    def _abort_and_close(self) -> None:
        # An open transaction holds back the readers of its topics.
        if self._begun is not None:
            with contextlib.suppress(LostError, StreamfitError):
                self._call(self.producer.abort_transaction, _ABORT_SECONDS)
        super().close()

    def _begin(self) -> None:
        if self._begun is None:
            self.producer.begin_transaction()
            self._begun = time.monotonic()

    def _call(
        self, action: Callable[[], object], seconds: float = 0, problem: str = _SILENT
    ) -> None:
        """Put a time limit on a call that has none."""
        outcome: Future[object] = Future()

        def call() -> None:
            try:
                outcome.set_result(action())
            except Exception as error:
                outcome.set_exception(error)
            with self._changed:
                self._changed.notify_all()

        threading.Thread(target=call, name="kafka-transaction", daemon=True).start()
        with self._final():
            self._wait(outcome.done, problem, seconds)
            outcome.result()

    @contextlib.contextmanager
    def _final(self) -> Iterator[None]:
        """Fencing comes under many names, so only a refusal of access is told from it."""
        try:
            yield
        except (errors.KafkaError, StreamfitError) as error:
            cause = self.producer.transaction_error or error
            if isinstance(cause, errors.AuthorizationError):
                raise StreamfitError(
                    f"Kafka refused a transaction ({cause}): grant this user the transactional id"
                    f" {self._name}, the group, and writing to {', '.join(self._topics)}"
                ) from None
            raise LostError(cause) from None
