"""Reaching a cluster through addresses of which only some answer."""

import contextlib
import socket
import sys

import pytest

from streamfit.config.kafka import KafkaOptions
from streamfit.errors import StreamfitError
from streamfit.kafka.clients import connect, describe
from streamfit.kafka.internals import BatchConsumer
from tests.support.groups import Group
from tests.support.kafka import free_ports, silent_address


@pytest.fixture
def silent():
    with contextlib.ExitStack() as stack:
        yield ",".join(stack.enter_context(silent_address()) for _ in range(2))


def test_silent_and_closed_addresses_fail_no_start(broker, silent):
    topic, closed = broker.topic(), f"127.0.0.1:{free_ports(1)[0]}"
    for _ in range(8):  # The addresses are tried in a random order.
        options = KafkaOptions(f"{silent},{closed},{broker.address}")
        with connect(BatchConsumer, options, group_id=None) as consumer:
            assert describe(consumer, [topic])[topic].partitions == 1


def test_a_group_starts_beside_silent_addresses(broker, silent):
    with Group(broker) as group:
        group.send(20)
        result = group.run("--brokers", f"{silent},{broker.address}")
        assert result.summary["events"]["learned"] == 20


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a second loopback address")
def test_a_name_whose_first_address_is_silent_fails_no_start(broker, monkeypatch):
    look_up, port = socket.getaddrinfo, int(broker.address.rpartition(":")[2])

    def two_for_localhost(host, *more, **keywords):
        hosts = ["127.0.0.2", "127.0.0.1"] if host == "localhost" else [host]
        return [found for one in hosts for found in look_up(one, *more, **keywords)]

    topic, options = broker.topic(), KafkaOptions(f"localhost:{port}")
    monkeypatch.setattr(socket, "getaddrinfo", two_for_localhost)
    with silent_address("127.0.0.2", port), connect(BatchConsumer, options) as consumer:
        assert describe(consumer, [topic])[topic].partitions == 1


def test_addresses_that_are_all_silent_are_named(silent):
    with pytest.raises(StreamfitError, match=rf"cannot connect to Kafka at {silent} \(no answer\)"):
        connect(BatchConsumer, KafkaOptions(silent, ("bootstrap_timeout_ms=600",)))
