"""A broker inside this process, for the demo and for machines without Java.

It is the mock cluster of librdkafka, which speaks Kafka's protocol on a loopback port. It makes a
topic, with four partitions, when a producer first names it, and keeps only a few megabytes of each
partition.
"""

import contextlib
from collections.abc import Iterator

from streamfit.config.kafka import KafkaOptions

# The mock advertises newer requests than it can answer.
_PROTOCOL = "api_version=2.3"


@contextlib.contextmanager
def embedded_broker(*topics: str) -> Iterator[KafkaOptions]:
    """Run a broker that has these topics, and give the options that reach it."""
    import confluent_kafka

    host = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 2})
    try:
        for topic in topics:
            host.list_topics(topic, timeout=10)
        (broker,) = host.list_topics(timeout=10).brokers.values()
        yield KafkaOptions(brokers=f"{broker.host}:{broker.port}", kafka_option=(_PROTOCOL,))
    finally:
        host.close()
