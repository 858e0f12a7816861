import io
import json
import time

import fastavro
import pytest

from streamfit.sources.files.recording import Recording
from tests.support.commands import ANY_PORT, Service, sales, saved_models, streamfit, write_lines
from tests.support.kafka_reading import NOON, read_to_end, rows_of, varied
from tests.support.kafka_topics import Record, unused_name
from tests.support.registry import RegistryServer

CSV = "Store,when,size,y\n007,13/06/2025 12:00,5,1.5\n7,14/06/2025 12:00,6,\n007,,7,2.5\n"


def on(broker, command, topic, *more):
    return streamfit(command, *broker.arguments, "--topic", topic, *more)


def rows_in(path):
    with path.open("rb") as file:
        return [row for step, _, _ in Recording(file, "r", {}).read(False) for row in rows_of(step)]


def spread(events, partitions):
    return [Record(e, None, i % partitions, NOON + i // 2) for i, e in enumerate(events)]


def test_a_live_recording_that_was_killed_replays_as_the_backlog_runs(broker, tmp_path):
    topic, path = broker.topic(3), tmp_path / "sales.arrows"
    records = spread([*sales(3000), b"not JSON", None], 3)
    broker.fill(topic, records[2::3])
    with Service("record", *broker.arguments, "--topic", topic, path) as recorder:
        recorder.wait_for(lambda: path.exists() and path.stat().st_size and rows_in(path))
        broker.fill(topic, records[0::3] + records[1::3])
        recorder.wait_for(lambda: len(rows_in(path)) == len(records))
    ran = on(broker, "run", topic, "--until-end", "--json", ANY_PORT, "--state", tmp_path / "run")
    replayed = streamfit("replay", path, "--json", "--state", tmp_path / "replay")
    assert replayed.summary == ran.summary
    assert ran.summary["events"]["learned"] == 3000
    assert saved_models(tmp_path / "replay") == saved_models(tmp_path / "run")


def test_avro_replays_without_its_registry(any_broker, tmp_path):
    fields = [{"name": name, "type": "double"} for name in ("size", "y")]
    schema = {"type": "record", "name": "Sale", "fields": fields}
    topic, path = any_broker.topic(), tmp_path / "avro.arrows"
    with RegistryServer() as registry:
        registry.register("sales-value", {"schema": json.dumps(schema)})
        values = []
        for size in range(50):
            body = io.BytesIO()
            fastavro.schemaless_writer(body, schema, {"size": size, "y": 2 * size})
            values.append(b"\0" + registry.schemas[0]["id"].to_bytes(4) + body.getvalue())
        any_broker.fill(topic, values)
        assert "--schema-registry" in on(any_broker, "record", topic, "--until-end", path).stderr
        options = ["--until-end", "--overwrite", "--schema-registry", registry.url]
        assert on(any_broker, "record", topic, *options, path).code == 0
    model = streamfit("replay", path, "-x", "size", "--json").model
    assert model["window"]["coefficients"]["size"] == pytest.approx(2)


def test_record_never_replaces_a_file_unasked_or_for_nothing(broker, tmp_path):
    path = tmp_path / "precious"
    path.write_text("kept")
    assert "--overwrite" in on(broker, "record", broker.topic(), "--until-end", path).error
    assert "does not exist" in on(broker, "record", unused_name(), "--overwrite", path).error
    assert path.read_text() == "kept"
    assert "cannot write" in on(broker, "record", broker.topic(), tmp_path / "no" / "folder").error


def test_a_recording_makes_a_topic_like_the_one_recorded(broker, tmp_path):
    topic, copy, path = broker.topic(3), unused_name(), tmp_path / "r.arrows"
    broker.fill(topic, varied(3000, partitions=3))
    assert on(broker, "record", topic, "--until-end", path).code == 0
    assert on(broker, "produce", copy, path).code == 0
    expected = [row._replace(topic=copy) for row in read_to_end(broker.options, topic).rows]
    assert read_to_end(broker.options, copy).rows == expected
    assert on(broker, "produce", narrow := broker.topic(), path).code == 0
    assert read_to_end(broker.options, narrow).values == [row.value for row in expected]


def test_an_unkeyed_file_keeps_its_order_on_a_topic_of_many_partitions(any_broker, tmp_path):
    topic, events = any_broker.topic(4), sales(5000)
    assert on(any_broker, "produce", topic, write_lines(tmp_path / "e.jsonl", events)).code == 0
    assert list(map(json.loads, read_to_end(any_broker.options, topic).values)) == events


def test_rows_become_objects_with_the_key_and_time_that_are_named(broker, tmp_path):
    topic, path = broker.topic(), tmp_path / "sales.csv"
    path.write_text(CSV)
    result = on(broker, "produce", topic, path, "--key", "store", "--time", "when")
    assert "1 rows had no readable time" in result.stderr
    rows = read_to_end(broker.options, topic).rows
    assert rows[1].value == b'{"Store":"7","when":"14/06/2025 12:00","size":6,"y":null}'
    assert [row.key for row in rows] == [b"007", b"7", b"007"]
    assert [(row.timestamp - NOON) / 86_400_000 for row in rows] == [12, 13, 13]
    assert "did you mean 'Store'" in on(broker, "produce", topic, path, "--key", "stor").error
    assert "--time" in on(broker, "produce", topic, path, "--speed", "2").error


def test_nested_fields_give_keys_and_each_key_keeps_its_order(broker, tmp_path):
    events = [{"at": {"site": i % 9}, "y": i} for i in range(300)]
    topic, path = broker.topic(4), write_lines(tmp_path / "e.jsonl", [*events, b"{broken"])
    assert on(broker, "produce", topic, path, "--key", "at.site").code == 0
    rows = read_to_end(broker.options, topic).rows
    assert len({row.partition for row in rows}) > 1
    assert [row.value for row in rows if row.key is None] == [b"{broken"]
    assert [json.loads(row.value) for row in rows if row.key == b"4"] == events[4::9]
    assert "'at.site'" in on(broker, "produce", topic, path, "--key", "at.sight").error


@pytest.mark.parametrize("pace", [["--rate", "10"], ["--speed", "600", "--time", "t"]])
def test_pacing_spreads_the_messages(broker, tmp_path, pace):
    events = [{"t": NOON + 60_000 * i} for i in range(6)]
    topic = broker.topic(config={"message.timestamp.type": "LogAppendTime"})
    began = time.time() * 1000
    assert on(broker, "produce", topic, write_lines(tmp_path / "e.jsonl", events), *pace).code == 0
    waits = [row.timestamp - began for row in read_to_end(broker.options, topic).rows]
    assert len(waits) == 6
    assert all(wait >= 100 * i - 1 for i, wait in enumerate(waits))


def test_produce_says_what_kafka_will_not_keep(broker, tmp_path):
    topic = broker.topic(config={"max.message.bytes": "1000", "retention.ms": "3600000"})
    path = write_lines(
        tmp_path / "e.jsonl", [{"t": NOON, "text": "x" * size} for size in (9, 2000)]
    )
    result = on(broker, "produce", topic, path, "--time", "t")
    assert "retention.ms" in result.stderr
    assert "1 messages were too large" in result.error
