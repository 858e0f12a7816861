"""Making, filling and reading topics with librdkafka, a client that shares no code with ours."""

import contextlib
import itertools
import json
import time
import uuid
from typing import NamedTuple

import confluent_kafka
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
)

from streamfit.config.kafka import KafkaOptions

WAIT = 60


class Record(NamedTuple):
    """A record to send. A value that is not bytes or None is sent as JSON."""

    value: object
    key: bytes | None = None
    partition: int = -1
    timestamp: int = 0
    headers: list | None = None


class Cluster:
    """A running broker, real or embedded."""

    replicas = 1
    """How many a new topic has."""

    def __init__(self, address, kafka_option=()):
        self.address = address
        self.options = KafkaOptions(brokers=address, kafka_option=kafka_option)
        self.arguments = ["--brokers", address, *(f"--kafka-option={o}" for o in kafka_option)]
        self._client = {"bootstrap.servers": address, "log_level": 0}

    def admin(self):
        return AdminClient(self._client)

    def answers(self):
        try:
            return bool(self.admin().list_topics(timeout=0.5).brokers)
        except confluent_kafka.KafkaException:
            return False

    def topics(self):
        return set(self.admin().list_topics(timeout=WAIT).topics)

    def partitions(self, topic):
        """By number, each with its `leader`, `replicas` and `isrs`."""
        return self.admin().list_topics(timeout=WAIT).topics[topic].partitions

    def settings(self, topic):
        admin = self.admin()
        [found] = admin.describe_configs([ConfigResource("topic", topic)]).values()
        return {name: entry.value for name, entry in found.result(WAIT).items()}

    def configure(self, topic, name, value):
        change = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        admin, resource = self.admin(), ConfigResource("topic", topic, incremental_configs=[change])
        admin.incremental_alter_configs([resource])[resource].result(WAIT)
        wait_until(lambda: self.settings(topic)[name] == value)

    def topic(self, partitions=1, name=None, config=None, on=None):
        """Make a topic, and return its name. `on` has the ids of its brokers, the leader first."""
        name = name or unused_name()
        placement = {"replication_factor": self.replicas}
        if on:
            placement = {"replica_assignment": [list(on)] * partitions}
        admin, new = self.admin(), NewTopic(name, partitions, config=config or {}, **placement)
        admin.create_topics([new])[name].result(WAIT)
        self._await_partitions(name, partitions)
        return name

    def add_partitions(self, topic, total):
        admin = self.admin()
        admin.create_partitions([NewPartitions(topic, total)])[topic].result(WAIT)
        self._await_partitions(topic, total)

    def delete_topic(self, topic):
        admin = self.admin()
        admin.delete_topics([topic])[topic].result(WAIT)
        self._await_partitions(topic, 0)

    def delete_records(self, topic, partition, before):
        admin = self.admin()
        cut = confluent_kafka.TopicPartition(topic, partition, before)
        for future in admin.delete_records([cut]).values():
            future.result(WAIT)

    def _await_partitions(self, topic, count):
        admin = self.admin()

        def found():
            known = admin.list_topics(timeout=WAIT).topics.get(topic)
            return sum(p.leader >= 0 for p in known.partitions.values()) if known else 0

        wait_until(lambda: found() == count)

    def producer(self, **settings):
        """A librdkafka producer. Settings are spelled with underscores: `linger_ms=0`."""
        return confluent_kafka.Producer(self._spelled({"enable_idempotence": True} | settings))

    def consumer(self, **settings):
        return confluent_kafka.Consumer(self._spelled(settings))

    def _spelled(self, settings):
        return self._client | {name.replace("_", "."): value for name, value in settings.items()}

    def fill(self, topic, records, **settings):
        """Send Records, or bare values, and wait until the broker has them all."""
        producer = self.producer(**settings)
        with contextlib.suppress(confluent_kafka.KafkaException):
            producer.list_topics(topic, timeout=1)  # Or it waits up to a second for its id.
        send(producer, topic, records)

    def read(self, topic):
        """Every committed record of a topic, as librdkafka's messages, partition by partition."""
        settings = {"group.id": unused_name(), "enable.partition.eof": True}
        consumer = confluent_kafka.Consumer({**self._client, **settings, "fetch.wait.max.ms": 10})
        unread = set(consumer.list_topics(topic, timeout=WAIT).topics[topic].partitions)
        start = confluent_kafka.OFFSET_BEGINNING
        consumer.assign([confluent_kafka.TopicPartition(topic, p, start) for p in unread])
        messages = []
        while unread:
            message = consumer.poll(WAIT)
            if not message.error():
                messages.append(message)
            elif message.error().code() == confluent_kafka.KafkaError._PARTITION_EOF:
                unread.discard(message.partition())
        consumer.close()
        return sorted(messages, key=lambda message: (message.partition(), message.offset()))


class EmbeddedCluster(Cluster):
    """The embedded broker, whose topics have four partitions."""

    def topic(self, partitions=4, name=None):
        name = name or unused_name()
        self.producer().list_topics(name, timeout=WAIT)
        return name


def send(producer, topic, records):
    failures = []

    def delivered(error, _):
        if error:
            failures.append(error)

    records = iter(records)
    while some := list(itertools.islice(records, 50_000)):
        for record in some:
            value, key, partition, timestamp, headers = (
                record if isinstance(record, Record) else Record(record)
            )
            if not isinstance(value, bytes | None):
                value = json.dumps(value).encode()
            producer.produce(
                topic, value, key, partition, delivered, timestamp=timestamp, headers=headers
            )
        assert producer.flush(WAIT) == 0
    assert not failures


def unused_name():
    return f"test-{uuid.uuid4().hex[:12]}"


def wait_until(condition, seconds=WAIT):
    """Return the condition's value as soon as it is true."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value
