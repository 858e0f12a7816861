import json
import threading
import time

import kafka
import pytest

from streamfit.config.kafka import KafkaOptions
from streamfit.errors import StreamfitError
from streamfit.sources.kafka import reader
from tests.support.kafka import free_ports
from tests.support.kafka_reading import NOON, Reading, Row, in_rule_order, read_to_end, varied
from tests.support.kafka_topics import Record, send, unused_name, wait_until

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


def stock_rows(broker, topic, offset=0):
    """What kafka-python's own consumer reads from the first partition."""
    partition = kafka.TopicPartition(topic, 0)
    settings = {"isolation_level": "read_committed", "fetch_max_wait_ms": 10}
    with kafka.KafkaConsumer(bootstrap_servers=broker.address, **settings) as consumer:
        consumer.assign([partition])
        consumer.seek(partition, offset)
        end, found = consumer.end_offsets([partition])[partition], []
        while consumer.position(partition) < end:
            found += consumer.poll(50).get(partition, [])
    return [Row(0, r.offset, r.timestamp, r.key, r.value, r.headers, topic) for r in found]


def numbered(start, stop, partition=0):
    return [Record(b"%d" % i, partition=partition, timestamp=NOON + i) for i in range(start, stop)]


def numbers(reading):
    return [int(value) for value in reading.values]


def at(topic, *offsets):
    return {"kafka": {topic: {"id": None, "offsets": {str(p): o for p, o in enumerate(offsets)}}}}


def test_every_codec_reads_as_the_stock_consumer_does_from_any_offset(broker):
    topic = broker.topic()
    for seed, codec in enumerate(CODECS):
        broker.fill(topic, varied(600, seed), compression_type=codec, batch_num_messages=250)
        broker.fill(topic, varied(20, seed), compression_type=codec, batch_num_messages=1)
    expected = stock_rows(broker, topic)
    assert len(expected) == 3100
    assert read_to_end(broker.options, topic).rows == expected
    for offset in (101, 721, 1341, 1961, 2581, 3100):
        assert read_to_end(broker.options, topic, at(topic, offset)).rows == expected[offset:]


@pytest.mark.parametrize("codec", CODECS[1:])
def test_batches_that_java_compressed_and_stamped_read_as_in_the_stock_consumer(broker, codec):
    config = {"compression.type": codec, "message.timestamp.type": "LogAppendTime"}
    topic = broker.topic(config=config)
    broker.fill(topic, varied(3000), batch_num_messages=1000)
    rows = read_to_end(broker.options, topic).rows
    assert rows == stock_rows(broker, topic)
    assert len(rows) == 3000
    assert min(row.timestamp for row in rows) > time.time() * 1000 - 600_000


def test_a_compacted_topic_reads_as_in_the_stock_consumer(broker):
    config = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    topic = broker.topic(config=config)
    keys = [b"%d" % (i if i % 7 == 0 else i % 5) for i in range(400)]
    broker.fill(topic, [Record(b"v", key) for key in keys], batch_num_messages=50)
    time.sleep(0.2)
    broker.fill(topic, [Record(b"rolls the segment", b"last")])
    wait_until(lambda: len(stock_rows(broker, topic)) < 100)
    for offset in (0, 8, 399):
        rows = read_to_end(broker.options, topic, at(topic, offset)).rows
        assert rows == stock_rows(broker, topic, offset)


def test_aborted_records_are_skipped_and_a_last_marker_leaves_no_lag(broker):
    topic = broker.topic()
    first, second = (broker.producer(transactional_id=unused_name()) for _ in range(2))
    first.init_transactions(), second.init_transactions()
    for turn in range(3):
        first.begin_transaction(), second.begin_transaction()
        for part in range(2):
            start = 100 * turn + 20 * part
            send(first, topic, numbered(start, start + 10))
            send(second, topic, numbered(start + 10, start + 20))
        keeper, loser = (first, second) if turn % 2 else (second, first)
        keeper.commit_transaction(), loser.abort_transaction()
    wait_until(lambda: len(stock_rows(broker, topic)) == 60)
    for offset in (0, 5, 15, 41, 50):
        reading = read_to_end(broker.options, topic, at(topic, offset))
        assert reading.rows == stock_rows(broker, topic, offset)
        assert reading.last.lag == {(topic, 0): 0}
        assert reading.last.position["kafka"][topic]["offsets"] == {"0": 126}
        assert reading.last.progress == 1


def test_an_open_transaction_holds_back_only_its_own_partition(broker):
    topic = broker.topic(2)
    producer = broker.producer(transactional_id=unused_name())
    producer.init_transactions()
    producer.begin_transaction()
    send(producer, topic, numbered(0, 5))
    broker.fill(topic, numbered(5, 10, partition=1))
    with Reading(broker.options, topic) as reading:
        assert numbers(reading.until(lambda: len(reading.rows) == 5)) == [5, 6, 7, 8, 9]
        producer.commit_transaction()
        assert numbers(reading.until(lambda: len(reading.rows) == 10))[5:] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("budget", [reader.BUDGET_BYTES, 60_000])
def test_a_backlog_has_one_order_whatever_the_memory_and_restarts(any_broker, monkeypatch, budget):
    monkeypatch.setattr(reader, "BUDGET_BYTES", budget)
    topic = any_broker.topic(4)
    any_broker.fill(topic, varied(6000, partitions=4), compression_type="lz4", linger_ms=100)
    whole = read_to_end(any_broker.options, topic).rows
    assert len(whole) == 6000
    assert whole == in_rule_order(whole)
    monkeypatch.setattr("streamfit.sources.kafka.merge.STEP_MESSAGES", 900)
    rows, position = [], None
    while len(rows) < len(whole):
        with Reading(any_broker.options, topic, position, until_end=True) as reading:
            rows += reading.until(lambda: len(reading.rows) > 800).rows
            position = json.loads(json.dumps(reading.last.position))
    assert rows == whole


def test_a_busy_partition_never_waits_for_the_long_poll_of_an_idle_one(broker):
    topic, producer = broker.topic(3), broker.producer(linger_ms=0)
    patient = ("fetch_max_wait_ms=200000", "request_timeout_ms=300000")
    with Reading(KafkaOptions(broker.address, patient), topic) as reading:
        for i in range(6):
            send(producer, topic, numbered(i, i + 1, partition=i // 4))
            reading.until(lambda count=i + 1: len(reading.rows) == count)
    assert numbers(reading) == list(range(6))


def test_labels_merge_by_time_and_follow_features_of_the_same_moment(broker):
    features, labels = broker.topic(2), broker.topic()
    broker.fill(features, numbered(0, 3, partition=1))
    broker.fill(labels, numbered(1, 4))
    reading = read_to_end(broker.options, features, labels_topic=labels)
    assert numbers(reading) == [0, 1, 1, 2, 2, 3]
    assert [row.topic == labels for row in reading.rows] == [0, 0, 1, 0, 1, 1]


def test_until_end_leaves_what_came_after_the_start(broker):
    topic = broker.topic()
    broker.fill(topic, numbered(0, 10))
    with Reading(broker.options, topic, until_end=True) as reading:
        reading.until(lambda: True)
        broker.fill(topic, numbered(10, 20))
        assert numbers(reading.until()) == list(range(10))
    assert numbers(read_to_end(broker.options, topic, reading.last.position)) == list(range(10, 20))


@pytest.mark.parametrize(
    ("start", "first"),
    [
        ("Earliest", 0),
        ("latest", 10),
        ("2025-06-01T12:00:00.004Z", 4),
        ("2025-06-01 14:00:00.006+02:00", 6),
        (str(NOON + 7), 7),
        ("2999-01-01", 10),
    ],
)
def test_from_chooses_the_start_but_saved_offsets_win(broker, start, first):
    topic = broker.topic()
    broker.fill(topic, numbered(0, 10))
    reading = read_to_end(broker.options, topic, start=start, trained=True)
    assert numbers(reading) == list(range(first, 10))
    broker.fill(topic, numbered(10, 11))
    assert numbers(read_to_end(broker.options, topic, reading.last.position, start=start)) == [10]


def test_a_model_trained_elsewhere_needs_from():
    for position, trained in [(None, True), (at("another", 5), False)]:
        with pytest.raises(StreamfitError, match="--from"):
            Reading(KafkaOptions(), "topic", position, trained=trained)


def test_deleted_records_stop_the_reader_unless_gaps_are_skipped(broker):
    topic = broker.topic()
    broker.fill(topic, numbered(0, 100))
    with Reading(broker.options, topic, at(topic, 50)) as running:
        running.until(lambda: True)
        broker.delete_records(topic, 0, 80)
        with pytest.raises(StreamfitError, match=r"offset 50.*starts at 80.*--skip-gaps"):
            running.until()
    with pytest.raises(StreamfitError, match=r"offset 50.*starts at 80.*--skip-gaps"):
        read_to_end(broker.options, topic, at(topic, 50))
    assert numbers(read_to_end(broker.options, topic, at(topic, 50), skip_gaps=True))[0] == 80


def test_a_recreated_topic_stops_the_reader_unless_gaps_are_skipped(broker):
    topic = broker.topic()
    broker.fill(topic, numbered(0, 5))
    with Reading(broker.options, topic) as running:
        position = running.until(lambda: running.rows).last.position
        broker.delete_topic(topic)
        assert "does not exist" in running.until(lambda: running.last.problem).last.problem
        assert topic not in broker.topics()
        broker.fill(broker.topic(name=topic), numbered(100, 120))
        with pytest.raises(StreamfitError, match=r"recreated.*--skip-gaps"):
            running.until()
        assert numbers(running) == list(range(5))
    with pytest.raises(StreamfitError, match=r"recreated.*--skip-gaps"):
        read_to_end(broker.options, topic, position)
    again = read_to_end(broker.options, topic, position, skip_gaps=True)
    assert numbers(again) == list(range(100, 120))


def test_a_partition_added_later_is_read_from_its_start(broker):
    topic = broker.topic()
    with Reading(broker.options, topic, start="latest") as reading:
        reading.until(lambda: True)
        broker.add_partitions(topic, 2)
        broker.fill(topic, numbered(0, 5, partition=1) + numbered(5, 10))
        assert sorted(numbers(reading.until(lambda: len(reading.rows) >= 10))) == list(range(10))


def test_a_missing_topic_is_an_error_and_is_not_created(broker):
    topic = unused_name()
    with pytest.raises(StreamfitError, match=f"{topic} does not exist"):
        read_to_end(broker.options, topic)
    assert topic not in broker.topics()


def test_a_broker_that_is_down_at_the_start_is_named():
    address = f"127.0.0.1:{free_ports(1)[0]}"
    threads = threading.active_count()
    with pytest.raises(StreamfitError, match=f"cannot connect to Kafka at {address}.*REFUSED"):
        read_to_end(KafkaOptions(address, ("bootstrap_timeout_ms=300",)), "topic")
    assert threading.active_count() <= threads


@pytest.mark.long
def test_a_killed_broker_is_reported_and_then_ridden_out(broker):
    topic = broker.topic(2)
    broker.fill(topic, numbered(0, 50))
    with Reading(broker.options, topic) as reading, Reading(broker.options, topic) as stopped:
        reading.until(lambda: len(reading.rows) == 50)
        stopped.until(lambda: stopped.rows)
        broker.kill()
        try:
            assert broker.address in reading.until(lambda: reading.last.problem).last.problem
            stopped.stop.set()
            stopped.until()
        finally:
            broker.start()
        broker.fill(topic, numbered(50, 100))
        reading.until(lambda: len(reading.rows) >= 100 and not reading.last.problem)
        assert numbers(reading) == list(range(100))
        assert set(reading.last.lag.values()) == {0}


def test_saved_offsets_are_committed_for_lag_tools_while_running_and_at_exit(broker):
    topic = broker.topic()
    broker.fill(topic, numbered(0, 10))
    partition, group = kafka.TopicPartition(topic, 0), f"streamfit-{topic}"
    with kafka.KafkaConsumer(bootstrap_servers=broker.address, group_id=group) as tool:
        with Reading(broker.options, topic) as reading:
            reading.until(lambda: reading.rows).source.saved(at(topic, 4))
            wait_until(lambda: tool.committed(partition) == 4)
            reading.source.saved(reading.last.position)
        assert tool.committed(partition) == 10


def test_the_embedded_broker_can_be_read(embedded):
    topic = embedded.topic()
    embedded.fill(topic, varied(500, partitions=4))
    reading = read_to_end(embedded.options, topic)
    assert len(reading.rows) == 500
    assert reading.rows == in_rule_order(reading.rows)
    embedded.fill(topic, numbered(0, 3))
    assert numbers(read_to_end(embedded.options, topic, reading.last.position)) == [0, 1, 2]
