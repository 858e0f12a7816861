"""Sending records in bulk, in order within a partition, and without repeats.

Records wait in a queue of bounded size while the broker is away, and `send` blocks when it is full.
One record that the broker refuses would end an idempotent producer for all topics, so records are
measured against their topic's limit first. If one is refused all the same, the publisher is of no
more use: what it was given after that must not pass for delivered.
"""

import functools
import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from kafka import TopicPartition, errors

from streamfit.batches import NULL
from streamfit.config.kafka import KafkaOptions, check_topic_name
from streamfit.errors import DeliveryError, StreamfitError
from streamfit.events import Ints
from streamfit.kafka.clients import connect
from streamfit.kafka.internals import BatchProducer
from streamfit.kafka.topics import find_or_create
from streamfit.kafka.wire.record_batch_writing import (
    Headers,
    key_hashes,
    record_sizes,
    records_of,
    runs,
)
from streamfit.kafka.wire.records import KEY, Records

QUEUE_BYTES = 32 << 20
_BATCH_BYTES = 512 << 10
_BATCH_OVERHEAD = 256
"""A batch's header, and what a codec may add to data that does not compress."""
_USUAL_LIMIT = 1_000_000
_USUAL_WAIT_SECONDS = 2
_REFUSAL_SECONDS = 15
"""Time for a change of ACLs or settings to reach every broker, or to be taken back."""

log = logging.getLogger(__name__)


class Destination(NamedTuple):
    partitions: int
    largest_record: int
    """In bytes of key, value and headers, with `RECORD_OVERHEAD` on top."""
    settings: dict[str, str]
    """The topic's settings, or nothing if this user may not see them."""


class Publisher:
    """A wait for the broker fails after `patience` seconds, or soon after `stop` is set.

    Once a wait has lasted a while, `on_wait` is told why, a few times a second. With
    endless patience, records that the broker refuses are offered again for a while too.

    The topics that it makes are at least as well replicated as the topic `like`.

    With a `transactional_id`, begin and end transactions through `producer`, and `flush` before
    each commit. After any error, close the publisher and make another.
    """

    _GRACE_SECONDS = 5
    """What is left of the patience once `stop` is set."""

    def __init__(
        self,
        kafka: KafkaOptions,
        stop: threading.Event | None = None,
        patience: float = 120,
        transactional_id: str | None = None,
        on_wait: Callable[[str], None] = lambda problem: None,
        like: str | None = None,
    ) -> None:
        self._kafka, self._like = kafka, like
        self._stop = stop or threading.Event()
        self._patience = patience
        self._on_wait = on_wait
        self.producer = connect(
            BatchProducer,
            kafka,
            {"delivery_timeout_ms": 2**31 - 1},
            transactional_id=transactional_id,
        )
        self._topics: dict[str, Destination] = {}
        self._changed = threading.Condition()
        self._queued_bytes = 0
        self._failure: str | None = None
        self._refusal: str | None = None
        """Why records are being offered again, if they are."""
        self._turn = 0
        if patience == math.inf:
            self.producer.retry_refusals(_REFUSAL_SECONDS, self._refused)

    def ensure_topic(
        self,
        name: str,
        compacted: bool = False,
        partitions: int | None = None,
        settings: dict[str, str] | None = None,
    ) -> Destination:
        """Make the topic if it is missing, without `settings` if the cluster refuses them."""
        check_topic_name(name)
        needed = {"cleanup.policy": "compact"} if compacted else {}
        _, found = find_or_create(self._kafka, name, partitions, needed, settings or {}, self._like)
        try:
            count = len(self.producer.partitions_for(name))
        except errors.KafkaError as error:
            raise StreamfitError(f"cannot use topic {name} ({error}): check the ACLs") from None
        if compacted and "compact" not in found.get("cleanup.policy", "compact"):
            log.warning(
                "topic %s is not compacted, so its old records will pile up or expire", name
            )
        limit = int(found.get("max.message.bytes", _USUAL_LIMIT)) - _BATCH_OVERHEAD
        self._topics[name] = Destination(count, limit, found)
        return self._topics[name]

    def send(
        self,
        topic: str,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None = None,
        headers: Sequence[Headers] | None = None,
        partition: int | None = None,
    ) -> list[int]:
        """Queue records, and return the indices of those left out for their size."""
        partitions = None if partition is None else np.full(len(values), partition)
        records = records_of(values, keys, headers, now_ms())
        return self.send_records(topic, records, partitions)

    def send_records(
        self, topic: str, records: Records, partitions: Ints | None = None
    ) -> list[int]:
        """`send` for columns. A partition that is `NULL` or not given is chosen by the key.

        Records without a key then go together to the next partition in turn.
        """
        count, limit, _ = self._topics.get(topic) or self.ensure_topic(topic)
        partitions = self._placed(records, partitions, count)
        sizes = record_sizes(records)
        fits = sizes <= limit
        if left_out := np.flatnonzero(~fits).tolist():
            log.warning(
                "%d records are over the %d bytes that %s takes", len(left_out), limit, topic
            )
        target = min(limit, _BATCH_BYTES)
        for partition, rows, size in runs(np.where(fits, partitions, NULL), sizes, target):
            self._drain(QUEUE_BYTES)
            with self._changed:
                self._queued_bytes += size
            self.producer.send_records(
                TopicPartition(topic, partition),
                records[rows],
                target - size,
                functools.partial(self._done, topic, size),
            )
        return left_out

    def flush(self) -> None:
        """Wait until the broker has all that was queued. Raises if any send has failed."""
        self._drain(0)

    def close(self) -> None:
        """Drop what is still queued, and disconnect."""
        self.producer.abandon()

    def _placed(self, records: Records, partitions: Ints | None, count: int) -> Ints:
        partitions = np.full(len(records), NULL) if partitions is None else partitions
        self._turn += 1
        chosen = np.full(len(records), self._turn % count)
        if count > 1 and (keyed := (records.table[:, KEY + 1] != NULL) & (partitions < 0)).any():
            chosen[keyed] = key_hashes(records)[keyed] % count
        return np.where(partitions < 0, chosen, partitions)

    def _refused(self, topic: str, error: type) -> None:
        if not self._refusal:
            self._refusal = f"Kafka refuses records for {topic} ({error.__name__})"
            log.warning("%s; trying again", self._refusal)

    def _done(self, topic: str, size: int, error: BaseException | None) -> None:
        with self._changed:
            self._queued_bytes -= size
            if not self._queued_bytes:
                self._refusal = None
            if error and not self._failure:
                self._failure = (
                    f"Kafka refused records for {topic} ({error}): check the topic's settings and"
                    " this user's ACLs, and start again"
                )
            self._changed.notify_all()

    def _drain(self, most_bytes: int) -> None:
        problem = (
            f"Kafka at {self._kafka.brokers} has not taken the records sent to"
            f" {', '.join(self._topics)}: check that it is up and has the topic"
        )
        self._wait(lambda: self._failure or self._queued_bytes <= most_bytes, problem)
        if self._failure:
            raise DeliveryError(self._failure)

    def _wait(self, ready: Callable[[], object], problem: str, seconds: float = 0) -> None:
        """Whoever makes `ready` true must notify `_changed`."""
        began = time.monotonic()
        deadline = began + (seconds or self._patience)
        with self._changed:
            while not self._changed.wait_for(ready, 0.2):
                now = time.monotonic()
                if self._stop.is_set():
                    deadline = min(deadline, now + self._GRACE_SECONDS)
                if now > deadline:
                    raise DeliveryError(self._refusal or problem)
                if now > began + _USUAL_WAIT_SECONDS:
                    self._on_wait(self._refusal or problem)


def now_ms() -> int:
    return time.time_ns() // 1_000_000
