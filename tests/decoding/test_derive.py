"""Derived fields."""

import math

import numpy as np
import pytest

from streamfit.errors import StreamfitError
from tests.support.payloads import decode, decoder, reasons, texts

EVENT = {
    "size": 100,
    "o": {"w": "2", "v": [0, 4]},
    "CO(GT)": 5,
    "zone": "north",
    "new": True,
    "t": "25/01/2024 14:30",
    "since": "2024-01-25T14:00:00Z",
    "y": 1,
}


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("ln(size)", math.log(100)),
        ("size * o.w + o.v[1]", 204),
        ('"CO(GT)" / 2', 2.5),
        ("hour(t)", 14),
        ("hour(t) / 28", 0.5),
        ("round(size / 3, 1)", 33.3),
        ("size IN (1, 1e2) AND substr(zone, 2, 3) = 'ort' AND left(zone, 1) = 'n'", 1),
        ("size * 1.5e-2 - .5", 1),
        ("extract(dow FROM t) * size", 400),
        ("t - since", 1800),
        ("zone = 'north'", 1),
        ("CASE WHEN zone IN ('select', 'north') AND new THEN size ELSE 0 END", 100),
        ("coalesce(absent, size)", 100),
    ],
)
def test_a_derived_field_is_a_feature(sql, expected):
    decoded = decode([EVENT] * 20, derive=(f"d={sql}",))
    assert decoded.schema.features == ("d",)
    assert decoded.events.x[:, 0].tolist() == pytest.approx([expected] * 20)


def test_a_derived_field_may_have_any_other_role():
    columns = {"day": ["25/01/2024"], "clock": ["18.00.00"], "a": [2], "price": [1]}
    derive = ("t=day || ' ' || clock", "h=hour(t)", "log=ln(price)", "half=a/2", "square=half*half")
    decoded = decode(columns, derive=derive, time="t", categorical=("h",), target="log")
    assert decoded.schema.features == ("a", "square")
    events = decoded.events
    assert (events.x.tolist(), events.y, events.time) == ([[2, 1]], 0, 1706205600_000)
    assert texts(events.categories[0]) == ["18"]


def test_a_bad_row_spoils_only_itself():
    values = [1, 0, -1, "word", None, -200, 1]
    settings = {"derive": ("d=ln(a)",), "na": ("-200", "0.5")}
    decoded = decode([{"a": a, "y": 1} for a in values], **settings)
    assert decoded.rows.tolist() == [0, 6]
    assert reasons(decoded) == [*["out_of_range"] * 2, "not_a_number", *["missing_feature"] * 2]
    failing = decode([{"a": a, "y": 1} for a in (1, 1e30, 2)], derive=("d=CAST(a AS int)",))
    assert (failing.events.x.tolist(), reasons(failing)) == ([[1], [2]], ["bad_derive"])


def test_na_does_not_apply_to_a_result():
    assert decode([{"a": 1, "y": 1}], derive=("d=a-201",), na=("-200",)).events.x == -200


@pytest.mark.parametrize(
    "sql",
    [
        "a/3",
        "a*b+0.1",
        "exp(a)/7 + sin(b)",
        "pow(a, 2) % 0.3",
        "ln(a*a)",
        "CASE WHEN a > 0 THEN b/3 ELSE a/7 END",
        "(CASE WHEN a > 0 THEN 5.0 ELSE 7.0 END) / 3",
        "b / (CASE WHEN a > 0 THEN 3 ELSE 7 END)",
        "b / coalesce(absent, 3)",
        "b / coalesce(CASE WHEN a > 0 THEN a END, 3)",
        "b / (CASE sign(a) WHEN 1 THEN 3 ELSE 7 END)",
        "b / greatest(a, 0.3)",
        "b / if(a > 0, 3, 7)",
        "b / (3 + (a > 0 AND b > 0)::int)",
        "b / ifnull(nullif(sign(a), 1), 3)",
        "pow(b * b, CASE WHEN a > 0 THEN 3 ELSE 0.5 END)",
    ],
)
def test_a_result_has_the_same_bits_alone_and_in_a_batch(sql):
    numbers = np.random.default_rng(0).normal(size=(60, 2)).tolist()
    events = [{"a": a, "b": b, "y": 0} for a, b in numbers]
    alone = [decode([event], derive=(f"d={sql}",)).events.x[0, 0] for event in events]
    assert decode(events, derive=(f"d={sql}",)).events.x[:, 0].tolist() == alone


def test_requests_get_their_derived_features():
    reader = decoder(derive=("d=a*2", "log=ln(y)"), target="log", features=("a",))
    assert reader.decode_requests(b'{"a": 3}').events.x.tolist() == [[3, 6]]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("a - avg(a)", "one event alone"),
        ("lag(a) OVER (ORDER BY a)", "one event alone"),
        ("a + random()", "one event alone"),
        ("now() - a", "own fields"),
        ("a IN (SELECT * FROM read_csv('{file}'))", "own fields"),
        ("a IN (FROM read_csv('{file}'))", "own fields"),
        ("a /*'*/ IN (SELECT * FROM read_csv('{file}'))", "own fields"),
        ("a IN (FROM '{file}')", "own fields"),
        ("ln(a", "not valid SQL"),
        ("__import__('os')", "not valid SQL"),
        ("ln(upper(a))", "cannot be computed"),
        ("1", "reads no field"),
        ("d + 1", "give the result a new name"),
    ],
)
def test_an_expression_sees_one_event_and_nothing_else(sql, message, tmp_path):
    (file := tmp_path / "rows.csv").write_text("a\n1\n")
    with pytest.raises(StreamfitError, match=message):
        decoder(derive=(f"d={sql.format(file=file)}",))
