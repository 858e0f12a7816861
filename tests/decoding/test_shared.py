from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from streamfit.decoding.messages import MessageReader
from streamfit.decoding.shared import SharedParsing
from tests.support.payloads import decoder, messages

SETTINGS = [
    {},
    {"fill": True},
    {"features": ("a",)},
    {"features": ("b", "a"), "fill": True, "key": ("@key",)},
    {"features": ("a",), "categorical": ("b",)},
    {"features": ("b",), "derive": ("twice=2*a",), "loss": "logistic"},
    {"features": ("a",), "na": ("1",)},
]
VALUES = st.sampled_from([0, 1, 1, 2.5, "3", "word", None, True, [1]])
ROWS = st.fixed_dictionaries({}, optional={"a": VALUES, "b": VALUES, "y": VALUES})
NESTED = st.builds(lambda row, x: row | {"x": x}, ROWS, ROWS)
UPDATES = st.fixed_dictionaries({"op": st.just("u"), "before": ROWS, "after": ROWS})
GOOD = {"x": {"a": 1.5, "b": 2}, "y": 1}


def account(decoded):
    events = decoded.events
    return decoded.schema, decoded.rows.tolist(), decoded.rejects, decoded.skipped, len(events)


@settings(max_examples=40, deadline=None)
@given(st.lists(st.lists(ROWS | NESTED | st.just(b"{"), max_size=20)), st.lists(UPDATES))
def test_each_decoder_gets_what_it_would_have_read_alone(batches, updates):
    parsing = SharedParsing()
    pairs = [(decoder(**s), decoder(**s, new_reader=parsing.reader)) for s in SETTINGS]
    changed_b = {"op": "u", "before": {"a": 2, "b": 2, "y": 1}, "after": {"a": 2, "b": 3, "y": 1}}
    for values in [GOOD] * 20, *batches, [changed_b, *updates]:
        payload = messages(values, keys=[b"k"] * len(values))
        for alone, together in pairs:
            expected, found = alone.decode(payload), together.decode(payload)
            assert account(found) == account(expected)
            assert_array_equal(found.events.x, expected.events.x)
            assert_array_equal(found.events.y, expected.events.y)


def test_messages_are_parsed_once(monkeypatch):
    parsed, plain = [], MessageReader.read
    monkeypatch.setattr(MessageReader, "read", lambda *a: parsed.append(a[1]) or plain(*a))
    parsing, payload = SharedParsing(), messages([GOOD] * 50, keys=[b"k"] * 50)
    for each in [decoder(**s, new_reader=parsing.reader) for s in SETTINGS[2:6]]:
        assert len(each.decode(payload).events) == 50
    assert len(parsed) == 1
