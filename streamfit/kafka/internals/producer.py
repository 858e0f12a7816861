"""A producer that takes many records at once, since an object for each would cost too much."""

import time
from collections.abc import Callable
from typing import Any

import kafka
from kafka import TopicPartition, errors
from kafka.producer.producer_batch import ProducerBatch
from kafka.record.memory_records import MemoryRecordsBuilder

from streamfit.kafka.wire.record_batch_writing import encoded
from streamfit.kafka.wire.records import TIMESTAMP, Records

_CONNECT_WAIT_MS = 20
_OUT_OF_STEP = (
    errors.OutOfOrderSequenceNumberError,
    errors.UnknownProducerIdError,
    errors.InvalidProducerEpochError,
)
"""The broker has lost records that it took, so sending the next ones again cannot help."""


class BatchProducer(kafka.KafkaProducer):  # type: ignore[misc]
    """A producer that takes records in bulk. Retries, order and transactions are the library's."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # Splitting a refused batch needs a future for each record. Batches are made to fit instead.
        self._sender._can_split = lambda *_: False
        # The sender takes this delay for milliseconds, and would spin while a broker is away.
        self._sender._client.connection_delay = lambda node: _CONNECT_WAIT_MS
        if self.config["transactional_id"]:
            # After some errors the library would take the id again, keeping a stale state.
            self._transaction_manager._supports_epoch_bump = lambda: False

    @property
    def transaction_error(self) -> Any:
        return self._transaction_manager.last_error

    @property
    def broker_count(self) -> int:
        return len(self._sender._client.cluster.brokers())

    def retry_refusals(self, seconds: float, on_refusal: Callable[[str, type], None]) -> None:
        """Offer a refused batch again for this long. `on_refusal` gets the topic and the error.

        Nothing of such a batch was written, and it keeps its place and its sequence numbers.
        """
        can_retry = self._sender._can_retry

        def can_retry_refusal(batch: Any, error: type) -> bool:
            if issubclass(error, (errors.RetriableError, *_OUT_OF_STEP)):
                return bool(can_retry(batch, error))
            on_refusal(batch.topic_partition.topic, error)
            now = time.monotonic()
            batch.refused_at = getattr(batch, "refused_at", now)
            is_early = now - batch.refused_at < seconds
            return bool(is_early and can_retry(batch, errors.RetriableError))

        self._sender._can_retry = can_retry_refusal

    def send_records(
        self,
        partition: TopicPartition,
        records: Records,
        room: int,
        done: Callable[[BaseException | None], None],
    ) -> None:
        """Add records to the partition's waiting batch if that has at most `room` bytes so far.

        Otherwise they start a new one. `done` is called on another thread, with the error if any.
        """
        accumulator, transactions = self._accumulator, self._transaction_manager
        if transactions and transactions.is_transactional():
            transactions.maybe_add_partition_to_transaction(partition)
        times = records.table[:, TIMESTAMP]
        with accumulator._tp_lock(partition):
            waiting = accumulator._batches[partition]
            last = waiting[-1].records if waiting else None
            if last is None or last._closed or last.size_in_bytes() > room:
                codec, size = self.config["compression_attrs"], self.config["batch_size"]
                waiting.append(ProducerBatch(partition, MemoryRecordsBuilder(2, codec, size)))
                accumulator._incomplete.add(waiting[-1])
            batch = waiting[-1]
            builder, count = batch.records._builder, batch.records.next_offset()
            if not count:
                builder._first_timestamp = builder._max_timestamp = int(times[0])
            builder._buffer += encoded(records, count, builder._first_timestamp)
            builder._max_timestamp = max(builder._max_timestamp, int(times.max()))
            builder._num_records = batch.records._next_offset = count + len(records)
            builder._last_offset = builder._num_records - 1
            # The outcome's last part is None, or gives each record's error.
            batch.produce_future.add_callback(lambda it: done(it[-1] and it[-1](count)))
        self._sender.wakeup()

    def abandon(self) -> None:
        """Close at once. The stock `close` stays open if it cannot deliver what is queued."""
        self._unregister_cleanup()
        self._closed = True
        self._sender.force_close()
