"""What a payload gives depends on the plan, the conventions and its bytes alone."""

import gc
import logging
import weakref

import pytest

from streamfit.config.fields import FieldOptions
from streamfit.decoding import formulas, pure
from streamfit.decoding.documents import Documents
from streamfit.decoding.messages import MessageReader
from streamfit.decoding.plan import Plan
from streamfit.errors import StreamfitError
from tests.support.payloads import decoder, messages, reasons, table


def dated(*dates):
    return messages([{"a": 1, "y": 2, "t": date, "unused": 0} for date in dates])


def test_conventions_go_in_and_come_out_and_nothing_is_kept_or_logged(caplog):
    caplog.set_level(logging.DEBUG, "streamfit")
    plan = Plan(FieldOptions(time="t"), {}).with_features(["a"])
    reader, none = MessageReader(plan, Documents(None)), {}
    settling, _ = pure.decode(reader, none, dated("01/02/2024", "13/02/2024"), {})
    assert (none, settling.conventions) == ({}, {"order": "day-first"})
    assert reasons(pure.decode(reader, none, dated("01/02/2024"), {})[0]) == ["bad_time"]
    settled, _ = pure.decode(reader, settling.conventions, dated("01/02/2024"), {})
    assert settled.events.time[0] == settling.events.time[0]
    # A first compile may say so.
    assert {record.name for record in caplog.records} <= {"streamfit.native.jit"}


def test_later_batches_leave_the_conventions_of_earlier_ones_alone():
    reader = decoder(features=("a",), time="t")
    first = reader.decode(dated("01/01/2024"))
    second = reader.decode(dated("01/02/2024", "13/02/2024"))
    third = reader.decode(dated(1_700_000_000))
    assert (first.conventions, second.conventions) == ({}, {"order": "day-first"})
    assert third.conventions == {"order": "day-first", "digits": "counts"}


def test_a_selection_of_columns_stays_as_it_was_when_it_was_taken():
    reader, header = decoder(from_file=True), ["a", "note", "y"]
    before = reader.columns()
    reader.decode(table({"a": [1], "note": ["text"], "y": [2]}))
    assert list(before.among(header)) == header
    assert list(reader.columns().among(header)) == ["a", "y"]


def test_a_batch_with_derived_fields_is_freed_without_the_garbage_collector():
    plan = Plan(FieldOptions(), formulas.parse_all({"b": "2 * a"})).with_features(["a"])
    gc.disable()
    try:
        cells = weakref.ref(pure.decode(MessageReader(plan, Documents(None)), {}, dated(0), {})[1])
        assert cells() is None
    finally:
        gc.enable()


def test_formulas_are_parsed_once(monkeypatch):
    decoder(derive=("b=ln(a) + 17",))
    monkeypatch.delattr(formulas, "Formula")
    again = decoder(features=("b",), derive=("b=ln(a) + 17",))
    assert again.decode(messages([{"a": 1, "y": 2}])).events.x.tolist() == [[17]]


@pytest.mark.parametrize("body", [b"{", b"\xff", b'"\xff"', b"[" * 200 + b"]" * 200])
def test_a_bad_request_is_called_a_body(body):
    with pytest.raises(StreamfitError, match=r"^the body is"):
        decoder().decode_requests(body)
