"""All that touches kafka-python's private parts. `check` says whether they are still there.

These things differ from the stock clients:
- The consumer hands over what a fetch returned for a partition as one item, and the producer takes
  many records at once. An object for each would cost more than the rest of the service together.
- A response is read straight into a buffer of its size.
- The reason why a connection failed is kept. Otherwise every one looks like a timeout.
- Asking about a topic never creates it. The setting for that does not reach the request.
- A transactional producer never takes its id again by itself.
"""

import functools
import socket
import ssl
import sys
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import kafka
import numpy as np
from kafka import TopicPartition, errors
from kafka.admin import KafkaAdminClient
from kafka.consumer.fetcher import Fetcher
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.consumer import ConsumerCoordinator
from kafka.coordinator.heartbeat import Heartbeat
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.net.transport import KafkaTCPTransport
from kafka.producer.producer_batch import ProducerBatch
from kafka.producer.record_accumulator import RecordAccumulator
from kafka.producer.sender import Sender
from kafka.producer.transaction_manager import TransactionManager
from kafka.protocol.parser import KafkaProtocol
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.memory_records import MemoryRecords, MemoryRecordsBuilder

from streamfit.errors import StreamfitError
from streamfit.kafka.wire.record_batch import RecordBatches
from streamfit.kafka.wire.record_batch_writing import encoded
from streamfit.kafka.wire.records import TIMESTAMP, Records

PRIVATE_PARTS = {
    kafka.KafkaConsumer: "_client _cluster _coordinator _fetcher _manager _subscription",
    kafka.KafkaProducer: "_accumulator _closed _sender _transaction_manager _unregister_cleanup",
    KafkaAdminClient: "_manager",
    KafkaNetClient: "_manager",
    KafkaConnectionManager: "_connect maybe_raise_auth_failure",
    KafkaTCPTransport: "_sock _sock_recv",
    KafkaProtocol: "_process_response _validate_frame_size receive_bytes",
    Fetcher: "_completed_fetches _parse_fetched_data _subscriptions PartitionRecords "
    "fetch_records fetched_records offsets_by_times",
    ConsumerCoordinator: "fetch_committed_offsets heartbeat need_rejoin poll stable",
    CooperativeStickyAssignor: "member_assignment",
    Heartbeat: "last_receive",
    Sender: "_can_split",
    RecordAccumulator: "_batches _incomplete _tp_lock",
    TransactionManager: "_supports_epoch_bump last_error",
    MemoryRecords: "_buffer",
    MemoryRecordsBuilder: "_builder _closed _next_offset",
    DefaultRecordBatchBuilder: "_buffer _first_timestamp _last_offset _max_timestamp _num_records",
}
"""What this module reads, sets or overrides. Setting a name that is gone would do nothing."""

FETCH_BYTES = 8 << 20
_BUSY_WAIT_MS = 5
_WAKE_BYTES = 2 << 20
_TLS_HOLDS_BACK = 20_000
"""TLS may have taken this much of an unfinished record from the socket already."""
UNTRUSTED = "CERTIFICATE_VERIFY_FAILED"


@functools.cache
def check() -> None:
    for kind, names in PRIVATE_PARTS.items():
        made = (getattr(base.__init__, "__code__", None) for base in kind.__mro__)
        known = {*dir(kind), *(name for code in made if code for name in code.co_names)}
        if missing := set(names.split()) - known:
            raise StreamfitError(
                f"kafka-python {kafka.__version__} has no {kind.__name__}.{min(missing)}, which"
                " streamfit relies on: install streamfit again, to get the version that it names"
            )


class Network(KafkaNetClient):  # type: ignore[misc]
    """The connections of one client."""

    def __init__(self, **config: Any) -> None:
        net = NetworkSelector(**config)
        super().__init__(net, _Connections(net, **config))

    def bootstrap(self, timeout_ms: int) -> None:
        self._manager.bootstrap(timeout_ms)


def last_failure(client: Any) -> BaseException | None:
    """Why a connection of a client, or of a `Network`, last failed."""
    failure: BaseException | None = client._manager.failure
    return failure


def ask(client: Any, request: Any, timeout_ms: int) -> Any:
    """Send a request to any broker, and wait for the response."""
    manager = client._manager

    async def send() -> Any:
        return await manager.wait_for(manager.send(request), timeout_ms)

    return manager.run(send)


def list_offsets(consumer: Any, times: dict[TopicPartition, Any], timeout_ms: int) -> Any:
    return consumer._fetcher.offsets_by_times(times, timeout_ms)


class GroupConsumer(kafka.KafkaConsumer):  # type: ignore[misc]
    """A consumer that deals with its group's coordinator, and never fetches."""

    def __init__(self, **settings: Any) -> None:
        self._assignor = CooperativeStickyAssignor()
        ours = {"enable_auto_commit": False, "partition_assignment_strategy": [self._assignor]}
        super().__init__(**(settings | ours))

    def is_member(self) -> bool:
        if self.group_metadata().generation_id >= 0:
            return True
        # The assignor would go on claiming the partitions that an evicted member has lost.
        self._assignor.member_assignment = None
        return False

    def join(self, timeout_ms: int) -> bool:
        """Join the group, or rejoin it if a rebalance asks for that. Says whether that is done."""
        return bool(self._coordinator.poll(timeout_ms))

    def confirmed_since(self, moment: float) -> bool:
        """Whether the group has since answered that the assignment still stands."""
        answered: bool = self._coordinator.heartbeat.last_receive > moment
        return answered and self._coordinator.stable() and not self._coordinator.need_rejoin()

    def group_offsets(self, partitions: Collection[TopicPartition], timeout_ms: int) -> Any:
        return self._coordinator.fetch_committed_offsets(partitions, timeout_ms)


class _Connections(KafkaConnectionManager):  # type: ignore[misc]
    def __init__(self, net: NetworkSelector, **config: Any) -> None:
        super().__init__(net, **config)
        self.cluster.config["allow_auto_create_topics"] = False
        self.failure: BaseException | None = None

    async def _connect(self, node: Any, conn: Any, **keywords: Any) -> None:
        stock = conn.connection_made

        def connection_made(transport: Any) -> None:
            stock(transport)
            responses = _Responses(transport._sock, conn.parser)
            transport._sock_recv, conn.parser.receive_bytes = responses.receive, responses.parse

        conn.connection_made = connection_made
        await super()._connect(node, conn, **keywords)
        self.failure = conn.init_future.exception or conn.close_future.exception or self.failure
        conn.close_future.add_errback(lambda error: setattr(self, "failure", error))

    def maybe_raise_auth_failure(self, node_id: Any) -> None:
        # Trying again mends no certificate, and with a wrong password it only locks the account.
        refusals = (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError)
        is_final = isinstance(self.failure, refusals) or UNTRUSTED in str(self.failure)
        if self.failure and is_final and not self.bootstrapped:
            raise self.failure


class _Responses:
    """The stock way reads 4 KiB at a time, and copies each byte six times while it has the GIL."""

    def __init__(self, sock: Any, parser: Any) -> None:
        self._sock, self._parser = sock, parser
        self._size = self._frame = self._unfilled = memoryview(bytearray(4))
        self._wakes_for = 1

    def receive(self) -> tuple[list[memoryview], Exception | None]:
        """The frames that are whole by now. Each follows its size."""
        frames, fault = [], None
        try:
            # All must be read: the selector cannot see what TLS has already decrypted.
            while count := self._sock.recv_into(self._unfilled):
                self._unfilled = self._unfilled[count:]
                if not self._unfilled and self._frame is self._size:
                    self._parser._validate_frame_size(size := int.from_bytes(self._size))
                    self._frame = self._unfilled = np.empty(size, np.uint8).data
                elif not self._unfilled:
                    frames.append(self._frame)
                    self._frame = self._unfilled = self._size
            fault = errors.KafkaConnectionError("the broker closed the connection")
        except (BlockingIOError, InterruptedError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            self._wake_for(min(len(self._unfilled) - _TLS_HOLDS_BACK, _WAKE_BYTES))
        except (OSError, errors.KafkaError) as error:
            fault = errors.KafkaConnectionError(error)
        # Last words, such as a refused login, come first. The next read meets the fault again.
        return frames, None if frames else fault

    def _wake_for(self, count: int) -> None:
        """Sleep through the trickle of a large response, since each waking needs the GIL."""
        if sys.platform == "linux" and (count := max(count, 1)) != self._wakes_for:
            self._sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, count)
            self._wakes_for = count

    def parse(self, frames: list[memoryview]) -> list[Any]:
        return [self._parser._process_response(_Frame(frame)) for frame in frames]


class _Frame:
    """A file that is read without copying."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._at = data, 0

    def tell(self) -> int:
        return self._at

    def seek(self, at: int) -> None:
        self._at = at

    def read(self, size: int | None = None) -> memoryview:
        piece = self._data[self._at :][:size]
        self._at += len(piece)
        return piece


class Fetched(NamedTuple):
    batches: RecordBatches
    end: int
    """The partition's end as the broker saw it: where the first open transaction starts, if any."""


class BatchConsumer(kafka.KafkaConsumer):  # type: ignore[misc]
    """A consumer of committed records that is read with `fetch`, never with `poll`."""

    def __init__(self, **settings: Any) -> None:
        ours = {"isolation_level": "read_committed", "fetch_max_bytes": FETCH_BYTES}
        super().__init__(**(ours | settings), enable_auto_commit=False, auto_offset_reset="none")
        self._fetcher = _BatchFetcher(self._client, self._subscription, **self.config)
        self._size_is_given = "max_partition_fetch_bytes" in settings

    def close(self, *arguments: Any, **keywords: Any) -> None:
        # Once Python is exiting, the network thread is gone, and would be waited for without end.
        if not sys.is_finalizing():
            super().close(*arguments, **keywords)

    def topic_id(self, name: str) -> str | None:
        """The id of the topic that fetches of this name now go to, if it is known."""
        known = self._cluster.topic_id(name)
        return str(known) if known else None

    def fetch(
        self, wanted: Collection[TopicPartition], size: int, timeout_ms: int, busy: bool
    ) -> dict[TopicPartition, Fetched]:
        """Ask for about `size` bytes of each wanted partition, and return what has arrived.

        Nothing is fetched ahead. `busy` says that some partition has a backlog: a broker serves one
        fetch at a time, so it must then not hold on to one for the partitions that are idle.
        """
        if busy and not timeout_ms and (not wanted or self._fetcher.is_waiting()):
            return {}  # A poll would do nothing, and would wait for the network thread to do it.
        for partition, state in list(self._subscription.assignment.items()):
            state.paused = partition not in wanted
        patience = self.config["fetch_max_wait_ms"]
        self._fetcher.config["fetch_max_wait_ms"] = _BUSY_WAIT_MS if busy else patience
        if not self._size_is_given:
            self._fetcher.config["max_partition_fetch_bytes"] = size
        arrived = self.poll(timeout_ms, max_records=1 << 30)
        return {partition: fetched for partition, (fetched,) in arrived.items()}


class _BatchFetcher(Fetcher):  # type: ignore[misc]
    def is_waiting(self) -> bool:
        return self.in_flight_fetches() and not self._completed_fetches

    def fetch_records(self, *arguments: Any, **keywords: Any) -> tuple[Any, bool]:
        """An answer that came during the call is taken for none, and `poll` would sleep 100 ms."""
        records, idle = super().fetch_records(*arguments, **keywords)
        return records, idle and not self._completed_fetches

    def fetched_records(self, *arguments: Any, **keywords: Any) -> tuple[Any, bool]:
        """With True, no fetch goes out until the caller has seen these and says what it wants."""
        records, more = super().fetched_records(*arguments, **keywords)
        return records, more or bool(records)

    def _parse_fetched_data(self, completed: Any) -> Any:
        part = super()._parse_fetched_data(completed)
        # The response is in a reference cycle, and would hold these bytes until a collection.
        completed.partition_data.records = None
        if part:
            found = completed.partition_data
            committed = self.config["isolation_level"] == "read_committed"
            part.end = found.last_stable_offset if committed else found.high_watermark
            position = self._subscriptions.assignment[completed.topic_partition].position
            part.leader_epoch = position.leader_epoch
        return part

    class PartitionRecords:
        """Gives one item for the whole of a partition's answer."""

        end: int
        leader_epoch: int

        def __init__(self, offset: int, partition: TopicPartition, records: Any, **more: Any):
            self.topic_partition = partition
            self.next_fetch_offset = offset
            self.bytes_read = records.size_in_bytes()
            self._records, self._more = records, more

        def __bool__(self) -> bool:
            return self._records is not None

        def take(self, _: int) -> list[Fetched]:
            data = self._records._buffer
            self.drain()
            aborted = self._more["aborted_transactions"] or ()
            batches = RecordBatches(
                data,
                f"partition {self.topic_partition.partition} of {self.topic_partition.topic}",
                self.next_fetch_offset,
                [(entry.first_offset, entry.producer_id) for entry in aborted],
                self._more["check_crcs"],
            )
            self.next_fetch_offset = batches.next_offset
            self.leader_epoch = max(self.leader_epoch, batches.leader_epoch)
            return [Fetched(batches, self.end)]

        def drain(self) -> None:
            if self:
                self._records = None
                self._more["on_drain"](self)


class BatchProducer(kafka.KafkaProducer):  # type: ignore[misc]
    """A producer that takes records in bulk. Retries, order and transactions are the library's."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # Splitting a refused batch needs a future for each record. Batches are made to fit instead.
        self._sender._can_split = lambda *_: False
        if self.config["transactional_id"]:
            # After some errors the library would take the id again, keeping a stale state.
            self._transaction_manager._supports_epoch_bump = lambda: False

    @property
    def transaction_error(self) -> Any:
        return self._transaction_manager.last_error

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
