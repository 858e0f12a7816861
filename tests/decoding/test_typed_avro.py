"""The quick way through Avro gives what fastavro gives, for good and for damaged messages."""

import math
import random
from decimal import Decimal

import pytest

from streamfit.decoding.messages import MessageReader
from tests.decoding.test_avro import PREFIX, document, encoded, fixed, logical, record
from tests.decoding.test_decoder_properties import outcomes
from tests.decoding.test_encodings import header_section
from tests.support.payloads import decoder, messages

SALE = record(
    tags={"type": "map", "values": {"type": "array", "items": ["null", "string"]}},
    a=["null", "double", "string", "boolean"],
    place=[
        "null",
        record("Place", size="float", zone={"type": "enum", "name": "Z", "symbols": [*"ns"]}),
    ],
    other=["null", "Place"],
    code=fixed(2),
    n="long",
    shop=["string", "int", "boolean", "double"],
    at=logical("long", "timestamp-micros"),
    y=logical("bytes", "decimal", precision=9, scale=2),
)
SCHEMAS = {1: document(SALE), 2: document(["null", record("Visit", a="int", y="long"), SALE])}
SETTINGS = [
    {"features": ("a", "n", "place.size"), "fill": True},
    {"features": ("n",), "categorical": ("place.zone", "shop"), "key": ("code",), "time": "at"},
    {"features": ("n", "b"), "weight": "n", "derive": ("b=2*a",), "target": "other.size"},
    {"features": ("old", "place"), "rename": ("old=a",), "fill": True},
]


def sale(rng):
    places = [None, *[{"size": rng.random(), "zone": rng.choice("ns")}] * 4]
    return {
        "tags": {str(n): [None, "é"] * n for n in range(rng.randrange(3))},
        "a": rng.choice([None, -math.inf, "2", "no", True, *[rng.gauss()] * 9]),
        "place": rng.choice(places),
        "other": rng.choice(places),
        "code": rng.randbytes(2),
        "n": rng.choice([0, -1, 2**53 + 1, 2**63 - 1, *[rng.randrange(10**6)] * 9]),
        "shop": rng.choice(["Zürich", "", 7, True, 2.5]),
        "at": rng.randrange(2**51),
        "y": Decimal(rng.randrange(-999, 999)).scaleb(-2),
    }


def message(rng):
    body = bytearray(encoded(SALE, sale(rng)))
    if rng.random() < 0.2:
        body[(at := rng.randrange(len(body))) : at + rng.randrange(3)] = rng.randbytes(1)
    others = [b"\0\0\0\0\2\0", b"\0\0\0\0\2\2\4\6", b'{"a": 1, "n": 1, "y": 2}', None, PREFIX]
    return rng.choice([*[PREFIX + body, b"\0\0\0\0\2\4" + body] * 15, *others])


@pytest.mark.parametrize("settings", SETTINGS)
def test_it_changes_nothing(settings, monkeypatch):
    rng, settings = random.Random(0), settings | {"schemas": SCHEMAS}
    values = [message(rng) for _ in range(1500)]
    whole, cut = outcomes(values, settings), outcomes(values, settings, range(7, 1500, 7))
    monkeypatch.setattr(MessageReader, "_read_bodies", lambda *_: False)
    assert whole == cut == outcomes(values, settings)
    assert sum(isinstance(outcome[0], list) for outcome in whole) > 100


@pytest.mark.parametrize("in_header", [False, True])
def test_ordinary_messages_take_it(in_header, monkeypatch):
    row = sale(random.Random(1)) | {"n": 3, "shop": "s", "place": {"size": 1, "zone": "n"}}
    named = [("trace", b"1" * 30), *[("__value_schema_id", PREFIX)] * in_header]
    value = PREFIX * (not in_header) + encoded(SALE, row)
    batch = messages([value] * 20, headers=[header_section(named)] * 20)
    reader = decoder(schemas=SCHEMAS, **SETTINGS[1])
    reader.decode(batch)
    monkeypatch.delattr(MessageReader, "_read_documents")
    assert reader.decode(batch).events.x.tolist() == [[3]] * 20
