"""Events as change-data-capture tools, console consumers and agents write them."""

import pytest

from tests.support.payloads import decode, decoder, messages, texts


@pytest.mark.parametrize("size", [1, 20, 200])
@pytest.mark.parametrize("categorical", [(), ("type",)])
def test_maxwells_deletes_are_skipped(size, categorical):
    kinds = ["insert", "update", "bootstrap-insert", "delete"] * 25
    plain = [{"type": "sale", "data": {"a": -1, "y": -1}}] * 40
    changes = [
        {"database": "d", "table": "t", "type": kind, "data": {"a": i, "y": i}}
        for i, kind in enumerate(kinds)
    ]
    reader = decoder(target="data.y", features=("data.a",), categorical=categorical)
    events = plain + changes
    parts = [reader.decode(messages(events[i : i + size])) for i in range(0, len(events), size)]
    learned = [y for part in parts for y in part.events.y.tolist()]
    assert learned == [-1] * 40 + [i for i in range(100) if i % 4 < 3]
    assert sum(part.skipped.get("delete", 0) for part in parts) == 25


def test_canals_deletes_are_skipped_and_an_ordinary_type_is_not():
    canal = {"database": "d", "table": "t", "type": "DELETE", "data": [{"a": "1", "y": "2"}]}
    events = [canal, canal | {"type": "INSERT"}, {"type": "delete", "data": canal["data"]}]
    decoded = decode(events, target="data[0].y", features=("data[0].a",), categorical=("type",))
    assert texts(decoded.events.categories[0]) == ["INSERT", "delete"]
