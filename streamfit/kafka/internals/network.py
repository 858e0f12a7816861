"""The connections of one client, which never depends on one broker for what another can tell it.

These things differ from the stock clients:
- A question that any broker can answer goes to the next one as well if the first is slow. That
  includes the bootstrap and every refresh of the metadata.
- When none of the known brokers is connected, the bootstrap addresses are asked again.
- A request does not wait out its timeout at a broker that the cluster has given up.
- The reason why a connection failed is kept. Otherwise every one looks like a timeout.
- Asking about a topic never creates it. The setting for that does not reach the request.
"""

import contextlib
import random
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from kafka import TopicPartition, errors
from kafka.future import Future
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.util import Timer

from streamfit.kafka.internals.addresses import add_further_addresses, address_of, open_transport
from streamfit.kafka.internals.responses import Responses

UNTRUSTED = "CERTIFICATE_VERIFY_FAILED"
_HEAD_START_MS = 250
"""How long one broker has to answer before the next is asked too."""
_OVERDUE_SECONDS = 1.0
_PAUSE_MS = 50

NodeId = int | str
"""A broker's id, or the library's name for a bootstrap address or a coordinator."""


class Network(KafkaNetClient):  # type: ignore[misc]
    def __init__(self, **config: Any) -> None:
        net = NetworkSelector(**config)
        super().__init__(net, _Connections(net, **config))

    def bootstrap(self, timeout_ms: int) -> None:
        self._manager.bootstrap(timeout_ms)

    def await_ready(self, node_id: NodeId, timeout_ms: int = 30_000) -> bool:
        """The producer expects False. On the stock exception it drops its request for good."""
        try:
            return bool(super().await_ready(node_id, timeout_ms))
        except errors.KafkaConnectionError:
            # Its next step is to look for the coordinator, which may take seconds to move.
            self._net.poll(timeout_ms=_PAUSE_MS, future=Future())
            return False


def last_failure(client: Any) -> BaseException | None:
    """Why a connection of a client, or of a `Network`, last failed."""
    failure: BaseException | None = client._manager.failure
    return failure


def ask(client: Any, request: Callable[[], Any], timeout_ms: int) -> Any:
    """The first response of any broker. A request is made for each, as it takes on a version."""
    manager = client._manager
    return manager.run(manager.ask, request, manager.brokers, timeout_ms)


def ask_each(client: Any, requests: Mapping[int, Any], timeout_ms: int) -> list[Any]:
    """Send each broker its request. Those that are away or too slow have no response."""
    manager = client._manager

    async def gather() -> list[Any]:
        timer, responses = Timer(timeout_ms), []
        for sent in [manager.send(request, node) for node, request in requests.items()]:
            with contextlib.suppress(errors.RetriableError):
                responses.append(await manager.wait_for(sent, timer.timeout_ms))
        return responses

    return list(manager.run(gather))


def leaders(client: Any, partitions: Iterable[TopicPartition]) -> dict[int, list[TopicPartition]]:
    """The partitions that each broker leads, as far as the client knows."""
    led: dict[int, list[TopicPartition]] = {}
    for partition in partitions:
        if (leader := client._manager.cluster.leader_for_partition(partition)) not in (None, -1):
            led.setdefault(leader, []).append(partition)
    return led


def replicas(client: Any, partition: TopicPartition) -> list[int]:
    """The brokers that could lead a partition, as far as the client knows."""
    cluster = client._manager.cluster
    nodes = (broker.node_id for broker in cluster.brokers())
    return [node for node in nodes if cluster.is_replica_node(partition, node)]


def refresh(client: Any, topics: Collection[str], timeout_ms: int) -> None:
    """Have the client learn anew who leads these topics, without the stock pause of 100 ms."""
    manager = client._manager

    async def update() -> None:
        for topic in topics:
            manager.cluster.add_topic(topic)
        await manager.update_metadata(timeout_ms)

    manager.run(update)


class _AbandonedError(errors.KafkaConnectionError):  # type: ignore[misc]
    """This side closed the connection, which says nothing of why others fail."""


class _Connections(KafkaConnectionManager):  # type: ignore[misc]
    def __init__(self, net: NetworkSelector, **config: Any) -> None:
        super().__init__(net, **config)
        self.cluster.config["allow_auto_create_topics"] = False
        self.cluster._do_refresh_metadata = self._refresh_metadata
        self.failure: BaseException | None = None

    def brokers(self) -> list[NodeId]:
        """The known brokers, with those first that are likely to answer soonest."""

        def delay(node: NodeId) -> tuple[int, bool, float]:
            if (conn := self._conns.get(node)) is None:
                return 0, True, random.random()
            return len(conn.in_flight_requests) + conn.initializing, False, random.random()

        return sorted((broker.node_id for broker in self.cluster.brokers()), key=delay)

    def least_loaded_node(self) -> NodeId | None:
        """The stock choice takes a broker that never finishes a handshake for an idle one."""
        return next((node for node in self.brokers() if not self.connection_delay(node)), None)

    async def ask(
        self, request: Callable[[], Any], nodes: Callable[[], list[NodeId]], timeout_ms: float
    ) -> Any:
        """Ask one node after another, and again after a failure, until one answers or all fail."""
        timer = Timer(timeout_ms, "no broker answered")
        asked: dict[NodeId, Future] = {}
        while not self.closed:
            free = [node for node in nodes() if node not in asked or asked[node].is_done]
            if free := [node for node in free if not self.connection_delay(node)]:
                node = min(free, key=asked.__contains__)
                asked[node] = self.send(request(), node)
            wait_ms = min(_HEAD_START_MS if free else _PAUSE_MS, timer.timeout_ms)
            if not any(sent.succeeded() for sent in asked.values()):
                with contextlib.suppress(errors.KafkaTimeoutError):
                    await self.wait_for(_next_done(asked.values()), wait_ms)
            for sent in asked.values():
                if sent.succeeded():
                    return sent.value
                if isinstance(sent.exception, errors.IncompatibleBrokerVersion):
                    raise sent.exception
            if asked and all(node in asked and asked[node].is_done for node in nodes()):
                raise errors.KafkaConnectionError("no broker can be reached")
            timer.maybe_raise()
        raise errors.Cancelled

    def get_connection(self, node_id: NodeId | None, timeout_ms: float | None = None) -> Any:
        try:
            is_broker = not self.cluster.is_bootstrap(node_id)
            return super().get_connection(node_id, timeout_ms, refresh_metadata_on_err=is_broker)
        except errors.UnknownBrokerIdError:
            # A response can name a leader that has just started. The stock error would be final.
            self.cluster.request_update()
            raise errors.NodeNotReadyError(node_id) from None

    def maybe_raise_auth_failure(self, node_id: Any) -> None:
        # Trying again mends no certificate, and with a wrong password it only locks the account.
        refusals = (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError)
        is_final = isinstance(self.failure, refusals) or UNTRUSTED in str(self.failure)
        if self.failure and is_final and not self.bootstrapped:
            raise self.failure

    async def _do_bootstrap(self, deadline: float) -> None:
        if self.cluster.brokers():
            return
        timer = Timer((deadline - time.monotonic()) * 1000)
        while not self.cluster.brokers():
            self.maybe_raise_auth_failure(None)
            timer.maybe_raise()
            with contextlib.suppress(errors.KafkaConnectionError):
                await self.update_metadata(timer.timeout_ms)
        self.cluster.start_refresh_loop()
        self._net.call_soon(self._drop_lost_brokers)

    async def _refresh_metadata(self, _: None) -> None:
        try:
            await self.update_metadata(self.config["request_timeout_ms"])
        except errors.KafkaError as error:
            self.cluster.failed_update(error)
            raise

    async def update_metadata(self, timeout_ms: float) -> None:
        def nodes() -> list[NodeId]:
            brokers = self.brokers()
            if any(self._conns[node].connected for node in brokers & self._conns.keys()):
                return brokers
            return brokers + [node.node_id for node in self.cluster.bootstrap_brokers()]

        try:
            metadata = await self.ask(self.cluster.metadata_request, nodes, timeout_ms)
        finally:
            for node in list(filter(self.cluster.is_bootstrap, self._conns)):
                self._conns[node].close(_AbandonedError())
        self.cluster.update_metadata(metadata)
        if not metadata.brokers:
            await self._net.sleep(_PAUSE_MS / 1000)  # A cluster that is starting may list none.

    async def _drop_lost_brokers(self) -> None:
        """A broker that hangs closes no socket. The others know within seconds that it is gone."""
        while not self.closed:
            await self._net.sleep(_OVERDUE_SECONDS)
            if not (overdue := [conn for conn in self._conns.values() if _is_overdue(conn)]):
                continue
            with contextlib.suppress(errors.KafkaError):
                await self.cluster.request_update()
                live = {(broker.host, broker.port) for broker in self.cluster.brokers()}
                for conn in filter(_is_overdue, overdue):
                    broker = self.cluster.broker_metadata(conn.node_id)
                    if broker is None or (broker.host, broker.port) not in live:
                        conn.close(_AbandonedError("the broker has left the cluster"))

    async def _build_transport(self, node: Any, timeout_at: float) -> Any:
        if address_of(node):
            return await open_transport(self, node, timeout_at)
        if self.cluster.is_bootstrap(node.node_id) and not self.config["proxy_url"]:
            add_further_addresses(self.cluster, node)
        return await super()._build_transport(node, timeout_at)

    async def _connect(self, node: Any, conn: Any, **keywords: Any) -> None:
        stock = conn.connection_made

        def connection_made(transport: Any) -> None:
            stock(transport)
            responses = Responses(transport._sock, conn.parser)
            transport._sock_recv, conn.parser.receive_bytes = responses.receive, responses.parse

        conn.connection_made = connection_made
        conn.close_future.add_errback(self._note_failure, node.node_id)
        await super()._connect(node, conn, **keywords | {"reset_backoff_on_connect": False})
        if conn.connected:
            self.reset_backoff(node.node_id)

    def _note_failure(self, node: NodeId, error: BaseException) -> None:
        if not isinstance(error, _AbandonedError):
            self.failure = error
            # The stock client backs off only if the socket did not open.
            self.update_backoff(node)


def _is_overdue(conn: Any) -> bool:
    sent_at = next((at for _, _, at, *_ in conn.in_flight_requests), None)
    return bool(conn.initializing or (sent_at and time.monotonic() - sent_at > _OVERDUE_SECONDS))


def _next_done(futures: Iterable[Future]) -> Future:
    """A future that succeeds when one of those that are still open ends."""
    first = Future()
    for future in futures:
        if not future.is_done:
            future.add_both(lambda _: first.is_done or first.success(None))
    return first
