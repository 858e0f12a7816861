"""kafka-python's clients, and all that touches the library's private parts.

Four things differ from the stock clients:
- The consumer hands over what a fetch returned for a partition as one item, and the producer takes
  many records at once. An object for each would cost more than the rest of the service together.
- A response is read straight into a buffer of its size.
- The reason why a connection failed is kept. Otherwise every one looks like a timeout.
- Asking about a topic never creates it. The setting for that does not reach the request.
"""

import logging
import socket
import ssl
import sys
import time
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import kafka
import numpy as np
from kafka import OffsetSpec, TopicPartition, errors
from kafka.consumer.fetcher import Fetcher
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.producer.producer_batch import ProducerBatch
from kafka.protocol.metadata import MetadataRequest
from kafka.record import MemoryRecordsBuilder
from kafka.util import Timer

from streamfit.config.kafka import KafkaOptions
from streamfit.errors import StreamfitError
from streamfit.kafka.settings import client_settings
from streamfit.kafka.wire.record_batch import RecordBatches
from streamfit.kafka.wire.record_batch_writing import encoded
from streamfit.kafka.wire.records import TIMESTAMP, Records

FETCH_BYTES = 8 << 20
_BUSY_WAIT_MS = 5
_WAKE_BYTES = 2 << 20
_TLS_HOLDS_BACK = 20_000
"""TLS may have taken this much of an unfinished record from the socket already."""
_UNTRUSTED = "CERTIFICATE_VERIFY_FAILED"

# The library logs each retry as an error, and passwords at DEBUG. Faults are reported here instead.
logging.getLogger("kafka").setLevel(logging.CRITICAL)


def connect(
    client: type, options: KafkaOptions, defaults: dict[str, Any] | None = None, **fixed: Any
) -> Any:
    """Make a client of this class, or say why the cluster cannot be reached.

    The user's settings win over `defaults`, and `fixed` ones win over the user's.
    """
    settings = client_settings(options, client, **(defaults or {})) | fixed
    made: list[KafkaNetClient] = []

    def network_client(**config: Any) -> KafkaNetClient:
        net = NetworkSelector(**config)
        made.append(KafkaNetClient(net, _Connections(net, **config)))
        # Clients that are given an `api_version` would put this off, and then fail in silence.
        made[0]._manager.bootstrap(config["bootstrap_timeout_ms"])
        return made[0]

    try:
        return client(**settings, kafka_client=network_client)
    except (errors.KafkaError, OSError, ValueError) as error:
        failure = made[0]._manager.failure if made else None
        for network in made:
            network.close()
        if failure is None and not isinstance(error, errors.KafkaTimeoutError):
            raise StreamfitError(f"a --kafka-option was refused: {error}") from None
        protocol = settings.get("security_protocol", "PLAINTEXT")
        raise StreamfitError(_explain(failure, options.brokers, protocol)) from None


def trouble(client: Any) -> str:
    """Why a client that was connected gets no answers."""
    brokers = ",".join(client.config["bootstrap_servers"])
    if isinstance(failure := client._manager.failure, errors.SaslAuthenticationFailedError):
        return _explain(failure, brokers, client.config["security_protocol"])
    return f"Kafka at {brokers} does not answer, or a partition has no leader; still trying"


def _explain(failure: BaseException | None, brokers: str, protocol: str) -> str:
    text = " ".join(str(failure or "no answer").replace("KafkaConnectionError: ", "").split())
    if isinstance(failure, errors.SaslAuthenticationFailedError):
        return (
            f"authentication failed at {brokers}: the username or password is wrong;"
            " check sasl_plain_username and sasl_plain_password"
        )
    if isinstance(failure, errors.UnsupportedSaslMechanismError):
        return f"Kafka at {brokers} does not offer that SASL mechanism: check sasl_mechanism"
    if _UNTRUSTED in text:
        cure = "check ssl_cafile, and that the certificate names this host"
        return f"the TLS certificate of {brokers} is not trusted ({text}): {cure}"
    cure = f"check --brokers, that Kafka is up, and that its security_protocol is {protocol}"
    if protocol.endswith("SSL"):
        cure += "; if it wants a client certificate, set ssl_certfile and ssl_keyfile"
    return f"cannot connect to Kafka at {brokers} ({text}): {cure}"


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
        is_final = isinstance(self.failure, refusals) or _UNTRUSTED in str(self.failure)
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


class Topic(NamedTuple):
    id: str | None
    """It changes when a topic is deleted and made again. Brokers before 2.8 give none."""
    partitions: int


class MissingTopicError(StreamfitError):
    """The cluster has no such topic."""


def describe(client: Any, names: Iterable[str], timeout_ms: int = 10_000) -> dict[str, Topic]:
    """Ask a consumer's or admin client's cluster about topics. Raises KafkaError on no answer."""
    manager = client._manager
    request = MetadataRequest(
        topics=[MetadataRequest.MetadataRequestTopic(name=name) for name in names],
        allow_auto_topic_creation=False,
    )

    async def ask() -> Any:
        return await manager.wait_for(manager.send(request), timeout_ms)

    topics = {}
    for topic in manager.run(ask).topics:
        error = errors.for_code(topic.error_code)
        if error is errors.UnknownTopicOrPartitionError:
            raise MissingTopicError(
                f"topic {topic.name} does not exist: check its name, or make it"
            )
        if error is errors.TopicAuthorizationFailedError:
            raise StreamfitError(f"this user may not use topic {topic.name}: grant it an ACL")
        if error is not errors.NoError:
            raise error(topic.name)
        topics[topic.name] = Topic(topic.topic_id and str(topic.topic_id), len(topic.partitions))
    return topics


def log_offsets(
    consumer: Any, partitions: Iterable[TopicPartition], end: OffsetSpec, timeout_ms: int
) -> dict[TopicPartition, int]:
    """The EARLIEST or LATEST offsets. The stock calls fail on a partition that is new to them."""
    timer = Timer(timeout_ms)
    offsets: dict[TopicPartition, int] = {}
    missing = list(partitions)
    while True:
        found = consumer._fetcher.offsets_by_times(dict.fromkeys(missing, end), timer.timeout_ms)
        offsets |= {partition: at.offset for partition, at in found.items() if at}
        if not (missing := [partition for partition in missing if not found[partition]]):
            return offsets
        timer.maybe_raise()
        time.sleep(0.005)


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
