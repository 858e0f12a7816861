"""Events as change-data-capture tools, console consumers and agents write them."""

import base64
import json

import pytest

from streamfit.errors import StreamfitError
from tests.support.commands import streamfit, write_lines
from tests.support.payloads import decode, decoder, messages, reasons, texts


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


def change(after, before=None, op="c"):
    return {"before": before, "after": after, "op": op}


@pytest.mark.parametrize("in_connect", [False, True])
def test_mongodbs_rows_are_extended_json_in_a_string(in_connect):
    def row(a, y, at):
        return json.dumps({"_id": {"$oid": "0a"}, "size": {"a": a}, "y": y, "at": {"$date": at}})

    first = row(1.5, {"$numberLong": "3"}, 5000)
    events = [
        change(first),
        change(row({"$numberDecimal": "2.5"}, 5, {"$numberLong": "6000"}), first, "u"),
        change(row({"$numberInt": "4"}, {"$numberDouble": "8.0"}, "1970-01-01T00:00:07Z")),
        change(first, first, "u"),
        change(None, first, "d"),
        change('{"y": '),
    ]
    if in_connect:
        events = [{"schema": None, "payload": event} for event in events]
    decoded = decode(events, features=("after.size.a",), time="at", key=("_id",))
    found = decoded.events
    assert (found.x.tolist(), found.y.tolist()) == ([[1.5], [2.5], [4]], [3, 5, 8])
    assert (found.time.tolist(), texts(found.key)) == ([5000, 6000, 7000], ["0a"] * 3)
    assert (decoded.skipped, reasons(decoded)) == ({"no_change": 1, "delete": 1}, ["malformed"])


def in_base64(number):
    return base64.b64encode(number.to_bytes(number.bit_length() // 8 + 1, signed=True)).decode()


def fitted(tmp_path, events, *options):
    fit = streamfit("fit", write_lines(tmp_path / "events", events), "--json", *options).summary
    assert fit["rejected"] == 0
    return fit["coefficients"]


def test_a_decimal_of_variable_scale_needs_no_schema(tmp_path):
    rows = [
        {"a": {"scale": 1, "value": in_base64(a)}, "y": {"scale": 3, "value": in_base64(200 * a)}}
        for a in range(-300, 300, 7)
    ]
    assert fitted(tmp_path, list(map(change, rows)), "-x", "a") == pytest.approx({"a": 2})
    assert fitted(tmp_path, rows) == pytest.approx({"a": 2})


@pytest.mark.parametrize(("scale", "value"), [(2, "1234"), (2, "B"), (2, 5), (10**30, "BHQ=")])
def test_other_objects_with_a_scale_are_no_numbers(scale, value):
    decoded = decode([{"a": 1, "y": {"scale": scale, "value": value}}], features=("a",))
    assert reasons(decoded) == ["not_a_number"]


def test_unions_of_avros_json_give_their_values():
    row = {"a": {"int": 2}, "y": {"double": 4.5}, "c": {"string": "n"}, "t": {"long": 1700000000}}
    events = [
        row,
        change({"shop.public.sales.Value": row}),
        row | {"a": None},
        row | {"a": {"b": 2}},
    ]
    reader = decoder(features=("a",), categorical=("c",), time="t")
    decoded = reader.decode(messages(events))
    found = decoded.events
    assert (found.x.tolist(), found.y.tolist()) == ([[2]] * 2, [4.5] * 2)
    assert (texts(found.categories[0]), found.time.tolist()) == (["n"] * 2, [1700000000000] * 2)
    assert reasons(decoded) == ["missing_feature", "not_a_number"]
    assert "a.int" not in reader.advisor.ignored


@pytest.mark.parametrize("target", ["y", "y.double"])
def test_a_target_in_a_union_is_not_inferred_as_a_feature(tmp_path, target):
    rows = [{"a": {"double": a}, "y": {"double": 2 * a}} for a in range(40)]
    assert fitted(tmp_path, rows, "-y", target) == pytest.approx({"a.double": 2})
    changes = [change({"shop.sales.Value": row}) for row in rows]
    assert fitted(tmp_path, changes, "-y", target) == pytest.approx({"a.double": 2})


@pytest.mark.parametrize("indent", [None, 2])
def test_a_file_of_events_that_were_serialised_twice_is_json(tmp_path, indent):
    texts = [json.dumps({"a": a, "y": 2 * a}, indent=indent) for a in range(40)]
    assert fitted(tmp_path, texts) == pytest.approx({"a": 2})


def test_only_a_string_that_holds_an_object_is_an_event():
    text = '{"a": 1, "y": 2}'
    events = [text, {"schema": {"type": "string"}, "payload": text}, "{oops", "[1]", "2"]
    decoded = decode(events, features=("a",))
    assert (decoded.events.y.tolist(), reasons(decoded)) == ([2, 2], ["malformed"] * 3)


@pytest.mark.parametrize(
    ("event", "of_base64", "of_categories"),
    [
        (change({"a": 1, "y": in_base64(1140)}), True, False),
        (change({"a": in_base64(114_000), "y": 1}), True, True),
        ({"a": 1, "y": in_base64(11)}, True, False),
        ({"a": "east", "y": 1}, False, True),
    ],
)
def test_a_decimal_in_base64_gets_its_own_hint(event, of_base64, of_categories):
    reader = decoder(features=("a",))
    reader.decode(messages([event]))
    assert ("decimal.handling.mode" in reader.advice) == of_base64
    assert ("--categorical" in reader.advice) == of_categories


@pytest.mark.parametrize("prefix", ["fields.", ""])
def test_a_list_of_events_gets_no_hint_at_one_of_its_items(prefix):
    batch = {"metrics": [{"name": "m", "fields": {"a": a, "y": 2 * a}} for a in range(10)]}
    with pytest.raises(StreamfitError, match=r"'metrics' seems to be a list of events") as error:
        decode([batch] * 20, target=f"{prefix}y", features=(f"{prefix}a",))
    assert "metrics[0]" not in str(error.value)
    assert str(error.value).endswith("add --each metrics")


def test_a_feature_in_a_list_is_still_suggested():
    with pytest.raises(StreamfitError, match=r"did you mean 'items\[0\].weight'"):
        decode([{"items": [{"weight": 2}], "y": 1}] * 20, features=("items.weight",))
