"""The decoder's CPU time for each event, by kind of input, with no broker and no model.

Run it as `python -m benchmarks.decoding [WORD]`, for the inputs whose names have that word.
"""

import io
import json
import sys
import time
from datetime import UTC, datetime

import fastavro
import numpy as np

from tests.support.payloads import decoder, messages, table
from tests.support.protos import message_classes, proto_document, proto_file

EVENTS = 8192
ROUNDS = 15


def compact(event):
    return json.dumps(event, separators=(",", ":")).encode()


def rows(width, count=EVENTS):
    numbers = np.random.default_rng(0).normal(size=(count, width + 1)).round(4).tolist()
    return [({f"f{j}": value for j, value in enumerate(row[1:])}, row[0]) for row in numbers]


def plain(width, count=EVENTS):
    return [compact({"x": x, "y": y}) for x, y in rows(width, count)]


def with_bad_events():
    values = plain(10)
    bad = [values[0][:70], b'{"x":{"f0":1},"y":2}', values[0].replace(b'"y":', b'"y":null,"z":')]
    for index in range(50, EVENTS, 100):
        values[index] = bad[index % 3]
    return values


def iso(index):
    return datetime.fromtimestamp(1.7e9 + index, UTC).isoformat()


def level(index):
    return f"user{index * 7919 % 1_000_000}"


def avro():
    names = [*rows(10, 1)[0][0], "y"]
    fields = [{"name": name, "type": "double"} for name in names]
    schema = {"type": "record", "name": "Event", "fields": fields}
    parsed, values = fastavro.parse_schema(schema), []
    for x, y in rows(10):
        fastavro.schemaless_writer(body := io.BytesIO(), parsed, {**x, "y": y})
        values.append(b"\0\0\0\0\1" + body.getvalue())
    return messages(values), {
        "features": tuple(names[:-1]),
        "schemas": {1: {"schema": json.dumps(schema)}},
    }


def protobuf():
    file = proto_file("event.proto", Event=dict.fromkeys([*FLAT, "y"], "double"))
    event = message_classes(file)["Event"]
    values = [b"\0\0\0\0\1\0" + event(**x, y=y).SerializeToString() for x, y in rows(10)]
    return messages(values), {"features": FLAT, "schemas": {1: proto_document(file)}}


def events(make, **settings):
    return messages([compact(make(i, x, y)) for i, (x, y) in enumerate(rows(10))]), settings


def columns(count=8 * EVENTS, **extra):
    numbers = np.random.default_rng(0).normal(size=(11, count))
    frame = {**{f"f{j}": column for j, column in enumerate(numbers[1:])}, "y": numbers[0]}
    return table({**frame, **{name: list(map(make, range(count))) for name, make in extra.items()}})


FLAT = tuple(f"f{j}" for j in range(10))
INPUTS = {
    "JSON, 2 features": lambda: (messages(plain(2)), {}),
    "JSON, 10 features": lambda: (messages(plain(10)), {}),
    "JSON, 100 features": lambda: (messages(plain(100, 2048)), {}),
    "JSON, 1,000 features": lambda: (messages(plain(1000, 256)), {}),
    "JSON, 1% bad": lambda: (messages(with_bad_events()), {}),
    "JSON, batches of 1": lambda: (messages(plain(10, 1)), {}),
    "JSON, batches of 100": lambda: (messages(plain(10, 100)), {}),
    "JSON, numbers as strings": lambda: events(
        lambda i, x, y: {"x": {name: str(value) for name, value in x.items()}, "y": y}
    ),
    "JSON, nested with categories": lambda: events(
        lambda i, x, y: {"id": i, "a": {"b": x, "zone": f"z{i % 7}", "kind": i % 3}, "y": y},
        features=tuple(f"a.b.{name}" for name in FLAT),
        categorical=("a.zone", "a.kind"),
    ),
    "JSON, 3 large categories": lambda: events(
        lambda i, x, y: {"x": x, "y": y, **{name: level(i) for name in "abc"}},
        categorical=tuple("abc"),
    ),
    "JSON, yes or no": lambda: events(
        lambda i, x, y: {"x": x, "y": "Yes" if y > 0 else "No"}, loss="logistic"
    ),
    "JSON, 1 or 0": lambda: events(lambda i, x, y: {"x": x, "y": int(y > 0)}, loss="logistic"),
    "JSON, 10,000 keys": lambda: events(
        lambda i, x, y: {"k": f"m{i * 7919 % 10_000}", "x": x, "y": y}, key=("k",)
    ),
    "JSON, 10,000 Kafka keys": lambda: (
        messages(plain(10), keys=[b"m%d" % (i * 7919 % 10_000) for i in range(EVENTS)]),
        {"key": ("@key",)},
    ),
    "JSON, ids and labels": lambda: events(
        lambda i, x, y: {"id": f"o{i // 2}", "y": y} if i % 2 else {"id": f"o{i // 2}", "x": x},
        id="id",
    ),
    "JSON, ISO times": lambda: events(lambda i, x, y: {"t": iso(i), "x": x, "y": y}, time="t"),
    "JSON, derived": lambda: events(lambda i, x, y: {"x": x, "y": y}, derive=("p=f0*f1",)),
    "Debezium": lambda: events(
        lambda i, x, y: {"before": None, "after": {**x, "y": y}, "op": "c"}, features=FLAT
    ),
    "Avro": avro,
    "Protobuf": protobuf,
    "JSON, lists of 16": lambda: (
        messages([b'{"all":[%s]}' % b",".join(plain(10, 16))] * (EVENTS // 16)),
        {"each": "all"},
    ),
    "table, 10 features": lambda: (columns(), {}),
    "table, a category": lambda: (columns(z=lambda i: f"z{i % 7}"), {"categorical": ("z",)}),
    "table, 3 large categories": lambda: (
        columns(a=level, b=level, c=level),
        {"categorical": tuple("abc")},
    ),
    "table, ISO times": lambda: (columns(t=iso), {"time": "t"}),
    "table, written times": lambda: (
        columns(t=lambda i: f"{datetime.fromtimestamp(1.7e9 + 60 * i, UTC):%d/%m/%Y %H:%M}"),
        {"time": "t"},
    ),
}


def nanoseconds(payload, settings):
    """The least CPU time of several rounds, since a busy machine only ever adds to it."""
    reader = decoder(**settings)
    decoded = reader.decode(payload)
    count = len(decoded.split or payload)
    assert len(decoded.events) > 0.98 * count
    repeats = max(1, 200 // len(payload))
    best = float("inf")
    for _ in range(ROUNDS):
        start = time.process_time()
        for _ in range(repeats):
            reader.decode(payload)
        best = min(best, time.process_time() - start)
    return 1e9 * best / repeats / count


def main(word=""):
    print(f"{'input':32}{'ns/event':>10}")
    for name, make in INPUTS.items():
        if word in name:
            print(f"{name:32}{nanoseconds(*make()):10,.0f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
