"""Fields, features and rejects."""

import json
import logging
import subprocess
import sys
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from streamfit.batches import Reject, Table
from streamfit.errors import StreamfitError
from streamfit.events import NO_TIME, Schema
from tests.support.payloads import decode, decoder, messages, reasons, table, texts
from tests.support.shared import ROOT

GOOD = {"x": {"a": 1, "b": 2.5}, "y": 3}


@pytest.fixture(params=[1, 40], ids=["as documents", "through a typed decoder"])
def lead(request):
    """Good events to go first. Enough of them put the later ones on the quick path."""
    return [GOOD] * request.param


@pytest.mark.parametrize(
    ("x", "features", "row"),
    [
        ({"size": 105, "rooms": 4}, ("rooms", "size"), [4, 105]),
        (list(range(11)), tuple(f"x{i}" for i in range(1, 12)), list(range(11))),
        (7.5, ("x",), [7.5]),
        ({"x": 1, "y": 2}, ("x", "y"), [1, 2]),
        ({"a.b": 1, "c": {"d": 2}}, ("a.b", "c.d"), [1, 2]),
        ({'say "hi"': 1, "größe": 2}, ("größe", 'say "hi"'), [2, 1]),
    ],
)
@pytest.mark.parametrize("fill", [False, True])
def test_x_gives_the_features(x, features, row, fill):
    events = [{"x": x, "y": 156}] * 40
    for schema in (None, Schema(features)):
        decoded = decode(events, schema=schema, fill=fill)
        assert decoded.schema == Schema(features)
        assert decoded.events.x.tolist() == [row] * 40
        assert decoded.events.y.tolist() == [156] * 40


def test_the_first_event_with_a_usable_target_fixes_the_features():
    early = [b"junk", {"x": {"c": 1}, "y": "n/a"}, {"x": {"c": 1}, "y": 1e308}]
    decoded = decode([*early, {"x": {"a": 1, "b": None}, "y": 1}, GOOD])
    assert decoded.schema.features == ("a", "b")
    assert reasons(decoded) == ["malformed", "missing_target", "out_of_range", "missing_feature"]
    assert decoded.rows.tolist() == [4]


@pytest.mark.parametrize("requests", [False, True])
def test_an_empty_event_fixes_no_features(requests):
    decoded = decode([{}, {"x": {}, "y": 1}, {"x": {"a": []}, "y": 1}], requests=requests)
    assert (decoded.schema, len(decoded.rejects)) == (None, 3)


def test_a_recording_of_flat_events_gives_no_features():
    assert decode([{"id": 7, "a": 1, "y": 2}], from_file=True).schema is None


def test_saved_features_are_found_flat_or_under_x():
    decoded = decode([GOOD, {"a": 1, "b": 2.5, "y": 3}] * 30, schema=Schema(("a", "b")))
    assert decoded.events.x.tolist() == [[1, 2.5]] * 60


@pytest.mark.parametrize(
    ("value", "in_x", "in_y"),
    [
        ("NaN", "missing_feature", "missing_target"),
        ("null", "missing_feature", "missing_target"),
        ('"NA"', "missing_feature", "missing_target"),
        *((v, "out_of_range", "out_of_range") for v in ("Infinity", "-Infinity", '"-inf"')),
        *((v, "out_of_range", "out_of_range") for v in ("1e308", "1e999", "9" * 400, "-1.1e100")),
        *((v, "not_a_number", "not_a_number") for v in ('"abc"', '"1_0"', '"1,5"', "[1]", "{}")),
    ],
    ids=lambda value: value[:15],
)
def test_bad_values_are_rejected_by_reason(lead, value, in_x, in_y):
    bad = [f'{{"x":{{"a":1,"b":{value}}},"y":3}}', f'{{"x":{{"a":1,"b":2}},"y":{value}}}']
    decoded = decode([*lead, *map(str.encode, bad), GOOD])
    assert reasons(decoded) == [in_x, in_y]
    assert decoded.events.x.tolist() == [[1, 2.5]] * (len(lead) + 1)


def test_strings_and_booleans_are_numbers(lead):
    values = ["1.5", " -2e3 ", "+7", "007", True, "FALSE", 1e100]
    decoded = decode([*lead, *({"x": {"a": value, "b": 0}, "y": value} for value in values)])
    expected = [1.5, -2000, 7, 7, 1, 0, 1e100]
    assert decoded.events.x[len(lead) :, 0].tolist() == expected
    assert decoded.events.y[len(lead) :].tolist() == expected


def test_fields_match_by_name_and_new_ones_are_reported_once(lead, caplog):
    caplog.set_level(logging.INFO)
    xs = [{"a": 1, "b": 2, "c": 3}, {"a": 1}, {"b": 5, "a": 4}]
    reader = decoder()
    for _ in range(2):
        decoded = reader.decode(messages([*lead, *({"x": x, "y": 0} for x in xs), *lead]))
    assert decoded.events.x[len(lead) : -len(lead)].tolist() == [[1, 2], [4, 5]]
    assert [(r.reason, r.detail) for r in decoded.rejects] == [
        ("missing_feature", "'b' is missing")
    ]
    assert reader.advisor.ignored == {"c"}
    assert caplog.text.count("ignored: 'c'") == 1


def test_ignored_names_are_bounded():
    reader = decoder()
    for batch in range(5):
        reader.decode(messages([{**GOOD, **{f"n{batch}_{i}": 0 for i in range(400 + batch)}}]))
    assert len(reader.advisor.ignored) == 1000


def test_a_message_never_merges_with_its_neighbours(lead):
    text = json.dumps(GOOD).encode()
    bad = [
        text[:-1] + b', "z":',
        text,
        b"}",
        text[:-1] + b', "z": "\xff"}',
        b"[1, 2]",
        text + text,
        text + b"\n" + text,
        b"",
        json.dumps(GOOD, indent=2).encode(),
        None,
        b"null",
        b"\xef\xbb\xbf" + text,
        text[:-1] + b', "z": [NaN, "\\ud800"]}',
    ]
    decoded = decode([*lead, *bad])
    assert (decoded.rows[len(lead) :] - len(lead)).tolist() == [1, 8, 11, 12]
    assert [(r.reason, r.offset - len(lead), r.value) for r in decoded.rejects] == [
        ("malformed", index, bad[index]) for index in (0, 2, 3, 4, 5, 6, 7)
    ]
    assert decoded.skipped == {"tombstone": 2}


def test_an_exact_name_wins_over_a_path():
    nested = {"pm2": {"5": 1}, "v": [2, 3], "y": 0}
    exact = {**nested, "pm2.5": 8, "v[1]": 9}
    decoded = decode([*[nested] * 30, exact, nested], features=("pm2.5", "v[1]"))
    assert decoded.events.x[-2:].tolist() == [[8, 9], [1, 3]]


def test_every_role_takes_a_path():
    event = {
        "o": {"p.q": 1, "items": [{"n": 2}], "to": {"z": "n"}, "w": 3, "at": 5, "k": 6, "v": 7}
    }
    roles = {"target": "o.v", "weight": "o.w", "time": "o.at", "key": ("o.k",)}
    decoded = decode(
        [event] * 40, features=("o.p.q", "o.items[0].n"), categorical=("o.to.z",), **roles
    )
    last = decoded.events[39:]
    assert (last.x.tolist(), last.y, last.weight, last.time) == ([[1, 2]], 7, 3, 5000)
    assert (texts(last.key), texts(last.categories[0])) == (["6"], ["n"])


def test_fields_with_another_role_are_not_inferred():
    event = {"x": {"a": 1, "zone": "n", "w": 2, "k": 3}, "y": 0}
    decoded = decode([event], categorical=("zone",), weight="w", key=("k",))
    assert decoded.schema == Schema(("a",), ("zone",))


def test_a_feature_may_be_the_weight_too():
    decoded = decode([{"a": "2", "y": 1}, {"a": 3, "y": 1}] * 20, features=("a",), weight="a")
    assert decoded.events.x[:, 0].tolist() == decoded.events.weight.tolist() == [2, 3] * 20


def test_na_matches_a_number_however_it_is_written(lead):
    values = [-200, -200.0, "-200", "-2e2", "none at all"]
    events = [{"x": {"a": value, "b": 0}, "y": 1} for value in values]
    settings = {"na": ("-200", "none at all")}
    assert reasons(decode([*lead, *events], **settings)) == ["missing_feature"] * 5
    columns = {"a": [1, -200, 1, 1], "b": ["1", "1", "-200.0", "none at all"], "y": [1] * 4}
    assert reasons(decode(columns, **settings)) == ["missing_feature"] * 3


def test_fill_keeps_missing_features_but_not_bad_ones():
    events = [{"x": x, "y": 1} for x in ({"a": 1, "z": "n"}, {"a": None}, {}, {"a": "word"})]
    decoded = decode([*events, {"x": {"a": 1}}] * 10, fill=True, categorical=("z",))
    np.testing.assert_equal(decoded.events.x[-3:, 0], [1, np.nan, np.nan])
    assert texts(decoded.events.categories[0])[-3:] == ["n", "(missing)", "(missing)"]
    assert reasons(decoded) == ["not_a_number", "missing_target"] * 10


def test_a_level_or_key_has_one_spelling():
    values = [3, 3.0, "3", "3.0", " 3 ", 1, True, "TRUE", "007", 2.5, "NA", 2**63 + 1, "e\u0301"]
    spelled = [*"33333", "1", "true", "true", "007", "2.5", "NA", "9223372036854775809", "é"]
    events = decode([{**GOOD, "z": z} for z in values] * 3, categorical=("z",), key=("z",)).events
    assert texts(events.categories[0]) == texts(events.key) == spelled * 3
    for column in ([3], [3.0], ["3"], [Decimal("3.00")], pl.Series(["3"], dtype=pl.Categorical)):
        assert texts(decode({"a": [1], "z": column, "y": [1]}, key=("z",)).events.key) == ["3"]


def test_composite_keys_stay_apart():
    pairs = [("a|b", "c"), ("a", "b|c"), ("a\\", "|c"), ("a", "c")]
    decoded = decode([{**GOOD, "p": p, "q": q} for p, q in pairs], key=("p", "q"))
    assert texts(decoded.events.key) == [r"a\|b|c", r"a|b\|c", r"a\\|\|c", "a|c"]


def test_kafka_gives_key_partition_and_timestamp():
    batch = messages([{**GOOD, "@key": "no"}] * 4, [b"m1", b"\0\0\0\7", None, b"3.0"], partitions=5)
    decoded = decoder(key=("@key", "@partition"), time="@timestamp").decode(batch)
    assert texts(decoded.events.key) == ["m1|5", "0x00000007|5", "3.0|5"]
    assert decoded.events.time.tolist() == [1000, 1001, 1003]
    assert reasons(decoded) == ["missing_key"]


def test_weights_must_be_there_and_not_negative():
    decoded = decode([{**GOOD, "w": w} for w in (2, "0.5", 0, -1, None, "x", 1e200)], weight="w")
    assert decoded.events.weight.tolist() == [2, 0.5, 0]
    assert reasons(decoded) == ["bad_weight"] * 4


def test_an_id_makes_requests_and_labels():
    events = [
        {"id": 1, "y": 5},
        {"id": 1.0, "x": {"a": 1, "b": 2}, "t": 7, "k": "m"},
        {"id": "2", **GOOD, "t": 8, "k": "m"},
        {"id": 3, "x": {"a": 1}, "y": 5, "t": 9, "k": "m"},
        {"id": 4},
        {"y": 5},
    ]
    decoded = decode(events * 10, id="id", time="t", key=("k",))
    assert decoded.events.id.tolist() == ["1", "1", "2"] * 10
    assert decoded.events.label_only.tolist() == [True, False, False] * 10
    assert decoded.events.time.tolist() == [NO_TIME, 7000, 8000] * 10
    np.testing.assert_equal(decoded.events.y, [5, np.nan, 3] * 10)
    assert reasons(decoded) == ["missing_feature", "missing_feature", "missing_id"] * 10


def test_the_labels_topic_brings_only_labels_and_fixes_no_features():
    reader = decoder(id="id", labels_topic="labels")
    values = [{"id": 1, "x": {"other": 1}, "y": 2}, {"id": 1, "x": {"a": "word"}}]
    decoded = reader.decode(messages(values, topics=["labels"] * 2))
    assert (decoded.schema, reasons(decoded)) == (None, ["missing_target"])
    assert (decoded.events.y.tolist(), decoded.events.label_only.tolist()) == ([2], [True])


def test_requests_need_only_features_and_keys():
    reader = decoder(features=("a",), key=("@key",), weight="w", time="t", id="id")
    one = reader.decode_requests(b'{"a": 2, "@key": "m", "y": "ignored"}')
    assert (one.is_list, one.events.x.tolist(), texts(one.events.key)) == (False, [[2]], ["m"])
    assert np.isnan(one.events.y).all()
    many = reader.decode_requests(b'[{"@key": 1}, {"x": {"a": 1}, "@key": 1}, 5, {"a": 1}]')
    assert (many.is_list, many.rows.tolist()) == (True, [1])
    assert [(r.offset, r.reason) for r in many.rejects] == [
        (0, "missing_feature"),
        (2, "malformed"),
        (3, "missing_key"),
    ]
    with pytest.raises(StreamfitError, match="the body is not JSON"):
        reader.decode_requests(b'{"a": ')
    with pytest.raises(StreamfitError, match="10,001 events: send at most 10,000"):
        reader.decode_requests(json.dumps([1] * 10_001).encode())


def test_a_request_names_a_kafka_key_as_its_messages_do():
    reader, keys = decoder(features=("a",), key=("@key",)), ["7", "7.0", " 7", "True", "\n"]
    sent = messages([{"a": 1, "y": 1}] * len(keys), list(map(str.encode, keys)))
    asked = json.dumps([{"a": 1, "@key": key} for key in [*keys, 7.0]]).encode()
    learned = texts(reader.decode(sent).events.key)
    assert texts(reader.decode_requests(asked).events.key) == [*learned, "7"]
    assert len(set(learned)) == len(keys)


def test_a_request_does_not_fix_the_features():
    reader = decoder()
    assert reader.decode_requests(b'{"x": {"a": 1}}').schema is None
    assert reader.schema is None


def test_a_file_gives_its_other_numeric_columns():
    columns = {
        "Unnamed: 0": [0, 1, 2],
        "b": ["1", "oops", "3"],
        "name": ["p", "q", "7"],
        "empty": [None, None, None],
        "a": [True, False, True],
        "w": [1, 1, 1],
        "y": [1.0, 2.0, 3.0],
    }
    for rows in (columns, pl.DataFrame(columns).to_dicts()):
        reader = decoder(from_file=True, weight="w")
        decoded = reader.decode(table(rows) if rows is columns else messages(rows, partitions=-1))
        assert decoded.schema.features == ("a", "b")
        assert decoded.events.x.tolist() == [[1, 1], [1, 3]]
        assert decoded.rejects[0].detail == "'b' is 'oops', which is not a number"
        assert reader.advisor.ignored == {"Unnamed: 0", "name", "empty"}


def test_a_column_of_amounts_with_units_is_pointed_out(caplog):
    columns = {"t": ["5.2 °C", "7 °C"], "p": ["$3.50", "$1,200"], "day": ["2024-01-25", "1.2.2024"]}
    decoded = decode({**columns, "zone": ["z1", "z2"], "a": [1, 2], "y": [1, 2]})
    assert decoded.schema.features == ("a",)
    assert [message.partition(" are")[0] for message in caplog.messages] == [
        "'t' is no feature, because values such as '5.2 °C'",
        "'p' is no feature, because values such as '$3.50'",
    ]


def test_headers_match_in_another_case_or_spacing_unless_that_is_ambiguous():
    columns = {" SIZE ": [1], "Zone 2  Power": [2], "t": [3], "T": [4], "Y": [5]}
    assert decode(columns, features=("size", "zone 2 power", "T")).events.x.tolist() == [[1, 2, 4]]
    with pytest.raises(StreamfitError, match="'ab' could be 'Ab' or 'AB'"):
        decode({"Ab": [1], "AB": [2], "y": [3]}, features=("ab",))


def test_two_spellings_may_mean_one_column():
    events = decode({"Size": [2], "y": [1]}, features=("size",), weight="SIZE").events
    assert (events.x.tolist(), events.weight.tolist()) == ([[2]], [2])


def test_file_readers_learn_which_columns_are_needed():
    reader = decoder(features=("a",), key=("k",))
    assert reader.columns().among(["A", "b", "k", "y"]) == {"A": False, "k": True, "y": False}
    assert reader.columns().among(["A title"]) == {}
    assert decoder().columns().among(["a", "y"]) == {"a": False, "y": False}


def test_tables_may_be_nested():
    assert decode({"x": [{"b": 2, "a": 1}], "y": [0]}).events.x.tolist() == [[1, 2]]
    assert reasons(decode({"x": [[1, 2], [1]], "y": [0, 0]})) == ["missing_feature"]
    nested = {"o": [{"v": [1, 2]}], "y": [0]}
    assert decode(nested, features=("o.v[1]",)).events.x.tolist() == [[2]]


def test_a_tables_rejects_come_in_order_with_their_lines():
    broken = Reject("malformed", "too many cells", "rows.csv", -1, 3, b"1,2,3")
    frame = pl.DataFrame({"a": [None, 1.0, np.inf], "raw": [b"\xff"] * 3, "y": [1, 2, 3]})
    decoded = decoder(features=("a",)).decode(
        Table(frame, "rows.csv", np.array([2, 4, 5]), [broken])
    )
    assert [(r.offset, r.reason) for r in decoded.rejects] == [
        (2, "missing_feature"),
        (3, "malformed"),
        (5, "out_of_range"),
    ]
    assert json.loads(decoded.rejects[0].value) == {"a": None, "raw": "/w==", "y": 1}


def test_limits_reject_one_message(lead):
    def nested(depth):
        return json.dumps(GOOD)[:-1].encode() + b', "z":' + b"[" * depth + b"]" * depth + b"}"

    wide = {**GOOD, "z": [{}] * 500, "text": "x" * 2**20}
    decoded = decode([*lead, nested(99), wide, nested(100), nested(10**5), b" " * (2**24 + 1)])
    assert len(decoded.events) == len(lead) + 2
    assert reasons(decoded) == ["too_large"] * 3
    assert (
        reasons(decode([{**GOOD, "k": k} for k in ("x" * 1001, [1])], key=("k",)))
        == ["bad_text"] * 2
    )


def test_two_thousand_features_are_the_limit():
    events = [{"x": list(range(width)), "y": 1} for width in (2001, *[2000] * 20)]
    decoded = decode(events)
    assert decoded.events.x.tolist() == [list(range(2000))] * 20
    assert "the limit is 2,000" in decoded.rejects[0].detail


def test_control_characters_reach_no_name_or_log(caplog):
    caplog.set_level(logging.INFO)
    odd = "a\n\x1b[31m\ud800"
    shown = r"a\u000a\u001b[31m\ud800"
    events = [{"x": {odd: value}, "y": 1, "k": odd, f"{odd}!": 0} for value in (1, odd)]
    decoded = decode(events, key=("k",))
    assert (decoded.schema.features, decoded.events.key.names) == ((shown,), [shown])
    assert decoded.events.x.tolist() == [[1]]
    assert decoded.rejects[0].detail.isprintable()
    assert len(caplog.messages) == 2
    assert all(map(str.isprintable, caplog.messages))


def test_json_needs_no_heavy_library():
    script = (
        "import sys; from streamfit.decoding.decoder import Decoder, FieldOptions;"
        "from tests.support.payloads import messages;"
        "Decoder(FieldOptions()).decode(messages([{'x': 1, 'y': 2}, b'{'] * 20));"
        "print({'polars', 'pyarrow', 'fastavro'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "set()\n"


@pytest.mark.parametrize(
    ("strays", "others", "features"), [(1, 20, "ab"), (10, 100, "ab"), (1, 19, "t"), (11, 500, "t")]
)
def test_a_few_test_events_do_not_fix_the_features_of_many_real_ones(strays, others, features):
    real = [{"x": {"a": 1, "b": 2}, "y": 1}] * others
    reader = decoder()
    decoded = reader.decode(messages([{"x": {"t": 1}, "y": 1}] * strays + real))
    assert decoded.schema.features == tuple(features)
    assert reader.features_of(messages(real)).features == ("a", "b")
    assert reader.schema == decoded.schema
