"""Made-up events for the speed benchmarks, in each of the shapes that are measured."""

import itertools
import json
import struct

import msgspec
import numpy as np

from tests.support.protos import message_classes, proto_document, proto_file

POOL = 200_003
"""Distinct events in a topic. A longer backlog goes through them again. It is prime, so that
keys which take turns each get different events."""

encode = msgspec.json.encode


def names(width):
    return [f"f{i}" for i in range(width)]


def rows(count, width, seed=0):
    """Correlated features of unlike scales, and then the target, to four decimals."""
    random = np.random.default_rng(seed)
    z = random.normal(size=(count, width)) + 0.5 * random.normal(size=(count, 1))
    y = 5 + z @ random.normal(size=width) + random.normal(size=count)
    x = (z + random.uniform(-2, 2, width)) * 10 ** random.uniform(-1, 2, width)
    return np.column_stack([x, y]).round(4)


def pairs(width):
    features = names(width)
    table = rows(POOL * 10 // max(10, width), width).tolist()
    return [(dict(zip(features, row, strict=False)), row[-1]) for row in table]


def plain(width):
    return itertools.cycle([encode({"x": x, "y": y}) for x, y in pairs(width)])


def with_bad_events(width):
    """One event in a hundred is bad: cut off, with a word, with a null, or without its target."""
    random, messages = np.random.default_rng(1), []
    for x, y in pairs(width):
        good = encode({"x": x, "y": y})
        bad = good[:-9], encode({"x": x, "y": "n/a"}), encode({"x": x | {"f1": None}, "y": y})
        fault = int(random.integers(400))
        messages.append((*bad, encode({"x": x}))[fault] if fault < 4 else good)
    return itertools.cycle(messages)


def nested(width):
    random = np.random.default_rng(2)
    zones, kinds = random.integers(8, size=POOL).tolist(), random.integers(3, size=POOL).tolist()
    sales = (
        {"house": x, "zone": f"zone{zone}", "kind": f"kind{kind}", "price": y + zone - kind}
        for (x, y), zone, kind in zip(pairs(width), zones, kinds, strict=True)
    )
    return itertools.cycle([encode({"source": "web", "sale": sale}) for sale in sales])


def avro_document(width):
    fields = [{"name": name, "type": "double"} for name in (*names(width), "y")]
    return {"schema": json.dumps({"type": "record", "name": "Event", "fields": fields})}


def avro(width, schema_id=1):
    prefix = struct.pack(">bi", 0, schema_id)
    return itertools.cycle([prefix + row.astype("<f8").tobytes() for row in rows(POOL, width)])


def _proto_file(width):
    return proto_file("event.proto", Event=dict.fromkeys([*names(width), "y"], "double"))


def protobuf_document(width):
    return proto_document(_proto_file(width))


def protobuf(width, schema_id=1):
    event = message_classes(_proto_file(width))["Event"]
    prefix = struct.pack(">bib", 0, schema_id, 0)
    return itertools.cycle([prefix + event(**x, y=y).SerializeToString() for x, y in pairs(width)])


def late_labels(width, lag=1000):
    """Features, and `lag` events later their label."""
    pool = [(encode(x), y) for x, y in pairs(width)]
    for number in itertools.count():
        yield b'{"id":"order-%d","x":%b}' % (number, pool[number % POOL][0])
        if number >= lag:
            yield b'{"id":"order-%d","y":%a}' % (number - lag, pool[(number - lag) % POOL][1])


def fill(broker, topic, messages, count, keys=0, **settings):
    """Send `count` messages, in turn for each of `keys` keys."""
    producer = broker.producer(**{"linger_ms": 20, "batch_size": 65536, **settings})
    labels = itertools.cycle([b"key-%d" % key for key in range(keys)] or [None])
    for start in range(0, count, 50_000):
        for message in itertools.islice(messages, min(50_000, count - start)):
            producer.produce(topic, message, next(labels))
        assert producer.flush(120) == 0
