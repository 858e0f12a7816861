"""A renamed field is read under either name."""

import json

import pytest

from streamfit.decoding.messages import MessageReader
from streamfit.events import Schema
from tests.support.payloads import decode, decoder, messages, reasons, texts

NEW = {"size": 2, "zone": "n", "shop": "s", "w": 3, "at": 1_700_000_000, "len": 5, "y": 7}
OLD = {f"old_{name}": value for name, value in NEW.items()}
SETTINGS = {
    "features": ("size",),
    "categorical": ("zone",),
    "key": ("shop",),
    "weight": "w",
    "time": "at",
    "derive": ("twice=2*len",),
    "rename": tuple(f"old_{name}={name}" for name in NEW),
}


def rows(decoded):
    events = decoded.events
    numbers = (column.tolist() for column in (events.x, events.y, events.weight, events.time))
    return list(zip(*numbers, texts(events.key), texts(events.categories[0]), strict=True))


ROW = ([2, 10], 7, 3, 1_700_000_000_000, "s", "n")
BOTH = [OLD | dict.fromkeys(NEW), NEW | dict.fromkeys(OLD), NEW | dict.fromkeys(OLD, 1)]


@pytest.mark.parametrize("events", [[OLD], [NEW], BOTH[:2], BOTH[2:]])
def test_every_field_of_a_table_has_either_name(events):
    columns = {name: [event[name] for event in events] for name in events[0]}
    assert rows(decode(columns, **SETTINGS)) == [ROW] * len(events)


def test_old_and_new_producers_share_the_quick_path(monkeypatch, caplog):
    caplog.set_level("INFO")
    reader = decoder(**SETTINGS)
    for _ in range(2):
        assert rows(reader.decode(messages([OLD, NEW] * 20))) == [ROW] * 40
    monkeypatch.delattr(MessageReader, "_read_documents")
    assert rows(reader.decode(messages([OLD, NEW, *BOTH]))) == [ROW] * 5
    assert "ignored" not in caplog.text


def test_requests_have_either_name():
    requests = decoder(**SETTINGS).decode_requests(json.dumps([OLD, NEW]).encode()).events
    assert (requests.x.tolist(), requests.y.tolist()) == ([ROW[0]] * 2, [7] * 2)
    assert requests.time.tolist() == [ROW[3]] * 2


def test_a_field_renamed_twice_has_three_names_also_under_x():
    events = [{"x": {name: 1}, "old_y": 2} for name in "abcd"] + [{"x": {"a": "no"}, "y": 2}]
    decoded = decode(events, rename=("a=b", "b=c", "old_y=y"))
    assert (decoded.schema, decoded.rows.tolist()) == (Schema(("c",)), [0, 1, 2])
    assert reasons(decoded) == ["missing_feature", "not_a_number"]


def test_an_old_column_is_no_feature_of_its_own():
    columns = {"a": [1], "old_w": [2], "old_y": [3]}
    assert decode(columns, weight="w", rename=("old_w=w", "old_y=y")).schema == Schema(("a",))


def test_a_late_label_may_have_the_old_names():
    settings = {"features": ("a",), "id": "id", "rename": ("n=id", "label=y")}
    events = decode([{"id": 1, "a": 1}, {"n": 1, "label": 2}], **settings).events
    assert (events.id.tolist(), events.label_only.tolist()) == (["1", "1"], [False, True])


def test_a_file_is_asked_for_either_column():
    columns = decoder(features=("size",), key=("shop",), rename=("sqft=size", "s=shop")).columns()
    assert columns.among(["Sqft", "s", "note", "y"]) == {"Sqft": False, "s": True, "y": False}
    assert columns.among(["s", "y"]) == {}
