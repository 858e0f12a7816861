"""Brokers that the whole test run shares."""

import os

import pytest

from streamfit.kafka.embedded import embedded_broker
from tests.support import kafka
from tests.support.kafka_topics import EmbeddedCluster


@pytest.fixture(scope="session")
def broker():
    """Real Apache Kafka. A test that stops it must start it again."""
    kafka.require_tools()
    with kafka.Broker() as running:
        yield running


@pytest.fixture(scope="session")
def embedded():
    with embedded_broker() as options:
        yield EmbeddedCluster(options.brokers, options.kafka_option)


@pytest.fixture(scope="session")
def any_broker(request):
    """Real Kafka where it can run, and else the embedded broker."""
    real = not kafka.missing_tools() or os.environ.get("CI") == "true"
    return request.getfixturevalue("broker" if real else "embedded")
