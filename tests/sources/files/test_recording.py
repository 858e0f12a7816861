import io
import json
import random

import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfit.batches import Messages
from streamfit.errors import StreamfitError
from streamfit.kafka.wire.record_batch_writing import records_of
from streamfit.kafka.wire.records import HEADERS, KEY, VALUE
from streamfit.sources.files import recording
from streamfit.sources.files.recording import Recording, RecordingWriter
from tests.support.kafka_reading import Row, in_rule_order, rows_of, varied
from tests.support.shared import ROOT


def as_rows(records):
    return [
        Row(r.partition, offset, r.timestamp, r.key, r.value, r.headers or [], "sales")
        for offset, r in enumerate(records)
    ]


def as_messages(rows):
    partitions, offsets, times, keys, values, headers, _ = zip(*rows, strict=True)
    records = records_of(values, keys, headers)
    spans = [records.table[:, at : at + 2].copy() for at in (VALUE, KEY, HEADERS)]
    columns = [pl.Series(c).to_numpy() for c in (times, partitions, offsets, [0] * len(rows))]
    return Messages(records.data, *spans, *columns, ("sales",))


def recorded(rows, each, partitions=3):
    """A recording that was flushed after every so many rows, and its size after each flush."""
    file = io.BytesIO()
    writer, sizes = RecordingWriter(file, "sales", partitions), []
    for start in range(0, len(rows), each):
        writer.add(as_messages(rows[start : start + each]), {start: {"schema": "s"}})
        writer.flush()
        sizes.append(file.tell())
    writer.close()
    return file.getvalue(), sizes


def replayed(data):
    steps = Recording(io.BytesIO(data), "r", {}).read(hashed=False)
    return [row for step, _, _ in steps for row in rows_of(step)]


@pytest.mark.parametrize("partitions", [3, 10_000])
def test_every_part_of_a_record_comes_back_in_the_order_of_the_backlog(partitions):
    rows = as_rows(varied(2000, partitions=3))
    rows[5] = rows[5]._replace(headers=[("no value", None)])
    arrival = sorted(rows, key=lambda row: -row.partition)
    assert replayed(recorded(arrival, 700, partitions)[0]) == in_rule_order(rows)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-1, 6)), max_size=30), st.integers(1, 9))
def test_the_merge_takes_the_least_head_whatever_the_ties_and_batches(places, each):
    rows = [Row(p, i, time, None, b"v", [], "sales") for i, (p, time) in enumerate(places)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recording, "queue_bytes", lambda queues: 100)
        assert replayed(recorded(rows, each)[0]) == in_rule_order(rows)


def test_a_cut_at_any_byte_keeps_all_that_was_flushed():
    rows = as_rows(varied(30))
    data, sizes = recorded(rows, 10)
    for cut in range(sizes[0], len(data), 3):
        assert replayed(data[:cut]) == rows[: 10 * sum(size <= cut for size in sizes)]


def test_schemas_are_known_before_the_first_message():
    data, schemas = recorded(as_rows(varied(20)), 10)[0], {}
    next(Recording(io.BytesIO(data), "r", schemas).read(hashed=False))
    assert schemas == {0: {"schema": "s"}, 10: {"schema": "s"}}


def test_polars_opens_a_recording():
    rows = as_rows(varied(50))
    frame = pl.read_ipc_stream(recorded(rows, 20)[0]).with_columns(
        pl.col("timestamp").dt.epoch("ms")
    )
    assert frame.drop("headers").rows() == [row[:5] for row in rows]
    found = [
        [(h["name"].decode(), h["value"]) for h in some] for some in frame["headers"].to_list()
    ]
    assert found == [row.headers for row in rows]


@pytest.mark.parametrize(
    ("about", "message"),
    [
        ({"streamfit.recording": "{}"}, "no recording"),
        ({"streamfit.recording": json.dumps({"version": 2})}, "newer"),
    ],
)
def test_other_arrow_streams_are_refused(about, message):
    file = io.BytesIO()
    pa.ipc.new_stream(file, pa.schema([("x", pa.int64())], about)).close()
    with pytest.raises(StreamfitError, match=message):
        replayed(file.getvalue())


def test_damage_gives_a_message_or_rows_but_never_a_crash():
    data, _ = recorded(as_rows(varied(60, partitions=2)), 20)
    rng, refused = random.Random(0), 0
    for _ in range(400):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        try:
            list(Recording(io.BytesIO(damaged), "r", {}).read(hashed=True))
        except StreamfitError:
            refused += 1
    assert refused > 50


def test_a_recording_of_format_version_1_still_opens():
    with (ROOT / "tests/fixtures/recording-v1.arrows").open("rb") as file:
        opened = Recording(file, "r", schemas := {})
        rows = [row[:6] for step, _, _ in opened.read(hashed=False) for row in rows_of(step)]
    assert rows == [
        (0, 4, 1000, None, b"\0\0\0\0\1\4\x0a", []),
        (1, 7, 2000, b"north", b'{"x": 1, "y": 3}', [("trace", b"a1"), ("none", None)]),
        (1, 9, 3000, b"north", None, []),
    ]
    assert (opened.topic, opened.partitions) == ("sales", 2)
    assert json.loads(schemas[1]["schema"])["name"] == "Sale"
