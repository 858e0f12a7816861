import random
import threading

import pytest
from kafka.partitioner.default import murmur2

from streamfit.config.kafka import KafkaOptions
from streamfit.errors import StreamfitError
from streamfit.kafka import publisher as publishing
from streamfit.kafka.publisher import Publisher
from tests.support.kafka_reading import varied
from tests.support.kafka_topics import unused_name


@pytest.fixture
def publisher(broker):
    made = Publisher(broker.options)
    yield made
    made.close()


def values(broker, topic):
    return [message.value() for message in broker.read(topic)]


@pytest.mark.parametrize("settings", [(), ("compression_type=zstd",)])
def test_another_client_reads_what_was_sent_in_order(broker, settings):
    publisher, topic = Publisher(KafkaOptions(broker.address, settings)), broker.topic()
    records = [*varied(20_000), varied(1)[0]._replace(headers=[("none", None)])]
    for start, stop in [(0, 1), (1, 1), (1, 70), (70, 200), (200, None)]:
        sent, keys, _, _, headers = (
            zip(*records[start:stop], strict=True) if start != stop else [()] * 5
        )
        assert publisher.send(topic, sent, keys, [some or [] for some in headers]) == []
    publisher.flush()
    publisher.close()
    found = [(m.value(), m.key(), m.headers()) for m in broker.read(topic)]
    assert found == [(record.value, record.key, record.headers) for record in records]


def test_keys_go_where_the_java_client_sends_them(broker, publisher):
    topic, rng = broker.topic(7), random.Random(0)
    keys = [rng.randbytes(i % 20) for i in range(300)]
    publisher.send(topic, keys, keys)
    publisher.flush()
    placed = {message.key(): message.partition() for message in broker.read(topic)}
    assert placed == {key: (murmur2(key) & 0x7FFFFFFF) % 7 for key in keys}


def test_a_missing_topic_is_made_as_asked_and_an_existing_one_is_left(publisher):
    name = unused_name()
    for partitions in (3, 5):
        made = publisher.ensure_topic(name, compacted=True, partitions=partitions)
        assert (made.partitions, made.settings["cleanup.policy"]) == (3, "compact")


def test_an_oversized_record_is_left_out_and_the_rest_go_on(broker, publisher):
    topic = broker.topic(config={"max.message.bytes": "5000"})
    assert publisher.send(topic, [b"a" * 3000, b"b" * 6000, b"c" * 3000]) == [1]
    assert publisher.send(topic, [b"d" * 4700]) == []
    publisher.flush()
    assert [value[:1] for value in values(broker, topic)] == [b"a", b"c", b"d"]


def test_flush_raises_when_the_broker_refuses(publisher):
    topic = unused_name()
    publisher.ensure_topic(topic, compacted=True)
    publisher.send(topic, [b"a compacted topic takes no record without a key"])
    with pytest.raises(StreamfitError, match=f"refused records for {topic}"):
        publisher.flush()


def test_only_committed_transactions_are_read(broker):
    publisher, topic = Publisher(broker.options, transactional_id=unused_name()), broker.topic()
    publisher.producer.init_transactions()
    ends = [publisher.producer.abort_transaction, publisher.producer.commit_transaction]
    for value, end in zip([b"aborted", b"committed"], ends, strict=True):
        publisher.producer.begin_transaction()
        publisher.send(topic, [value] * 3, partition=0)
        publisher.flush()
        end()
    publisher.close()
    assert values(broker, topic) == [b"committed"] * 3


@pytest.mark.long
def test_an_outage_fills_the_queue_and_loses_nothing(broker, publisher, monkeypatch):
    monkeypatch.setattr(publishing, "QUEUE_BYTES", 10_000)
    topic, sent = broker.topic(), [b"%d" % i for i in range(3000)]
    impatient = Publisher(broker.options, patience=0.5)
    impatient.ensure_topic(other := broker.topic())
    publisher.send(topic, sent[:1000])
    broker.kill()
    try:
        parts = (sent[1000:2000], sent[2000:])
        sender = threading.Thread(target=lambda: [publisher.send(topic, part) for part in parts])
        sender.start()
        impatient.send(other, [b"never sent"])
        with pytest.raises(StreamfitError, match="has not taken"):
            impatient.flush()
        impatient.close()
        assert sender.is_alive()
    finally:
        broker.start()
    sender.join()
    publisher.flush()
    assert values(broker, topic) == sent
    assert values(broker, other) == []


def test_the_embedded_broker_takes_records(embedded):
    publisher, topic = Publisher(embedded.options), embedded.topic()
    publisher.send(topic, [b"a", b"b"])
    publisher.flush()
    publisher.close()
    assert values(embedded, topic) == [b"a", b"b"]
