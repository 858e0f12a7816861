"""Labels of two classes, and counts."""

import io
import json
import math
import re

import fastavro
import numpy as np
import pytest

from streamfit.decoding.messages import MessageReader
from streamfit.errors import StreamfitError
from tests.support.payloads import decode, decoder, messages, reasons

LOGISTIC = {"features": ("a",), "loss": "logistic"}


def events(*labels):
    return [{"a": 1, "y": label} for label in labels]


def in_avro(labels):
    fields = [{"name": "a", "type": "int"}, {"name": "y", "type": ["boolean", "int", "string"]}]
    schema = {"type": "record", "name": "Event", "fields": fields}

    def body(event):
        fastavro.schemaless_writer(stream := io.BytesIO(), schema, event)
        return b"\0\0\0\0\1" + stream.getvalue()

    return list(map(body, events(*labels))), {1: {"schema": json.dumps(schema)}}


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        ([1, 0], None),
        ([True, False], None),
        (["TRUE", "false"], None),
        (["Yes", " nO"], None),
        (["1.0", "0"], None),
        (["Spam", "ham"], "spam"),
        ([1, -1], "1.0"),
        ([0, 1], "0"),
        (["+", "-"], "+"),
        (["fraud", "none"], "fraud"),
    ],
)
def test_labels_are_one_and_zero_in_every_format(labels, positive):
    labels = labels * 20
    avro, schemas = in_avro(labels)
    for form in events(*labels), avro, {"a": [1] * 40, "y": labels}:
        decoded = decode(form, positive=positive, schemas=schemas, **LOGISTIC)
        assert (decoded.events.y.tolist(), decoded.rejects) == ([1, 0] * 20, [])


def test_any_other_label_is_a_reject_with_a_reason():
    decoded = decode(
        events(1, 2, 0.5, "maybe", [1], math.inf, None, "NA", 9), na=("9",), **LOGISTIC
    )
    assert reasons(decoded) == ["bad_label"] * 5 + ["missing_target"] * 3
    assert "'y' is '2', which is not 0/1" in decoded.rejects[0].detail
    assert "--positive" in decoded.rejects[0].detail


def test_the_first_other_label_of_a_valid_event_is_the_negative_one_for_good():
    values = [{"y": "junk"}, *events("NA", {}, "spam", "ham", "eggs", "HAM")]
    whole = decode(values, positive="spam", **LOGISTIC)
    assert reasons(whole) == ["missing_feature", "missing_target", "bad_label", "bad_label"]
    assert "'eggs', which is neither the --positive label 'spam'" in whole.rejects[-1].detail
    assert (whole.events.y.tolist(), whole.conventions) == ([1, 0, 0], {"negative": "ham"})
    reader = decoder(positive="spam", **LOGISTIC)
    assert [len(reader.decode(messages([v])).events) for v in values] == [0, 0, 0, 1, 1, 0, 1]

    later = {"positive": "spam", "conventions": whole.conventions, **LOGISTIC}
    assert decode(events("eggs", "ham"), **later).rows.tolist() == [1]
    assert decode(events("eggs", "ham"), na=("ham",), **later).rows.tolist() == [0]


@pytest.mark.parametrize("positive", [None, "yes"])
def test_late_labels_are_read_alike(positive):
    values = [{"id": 1, "a": 1}, {"id": 1, "y": "No"}, {"id": 2, "y": "yes"}, {"id": 3, "y": "x"}]
    decoded = decode(values, id="id", positive=positive, **LOGISTIC)
    np.testing.assert_array_equal(decoded.events.y, [np.nan, 0, 1])
    assert decoded.events.label_only.tolist() == [False, True, True]
    assert reasons(decoded) == ["bad_label"]


def test_a_word_as_the_label_fixes_the_features_and_a_formula_may_give_one():
    assert decode([{"x": [1], "y": "yes"}], loss="logistic").events.y.tolist() == [1]
    late = decode({"a": [1, 1], "d": [20, 5]}, target="late", derive=("late=d>15",), **LOGISTIC)
    assert late.events.y.tolist() == [1, 0]


def test_words_take_the_quick_path(monkeypatch):
    reader = decoder(**LOGISTIC)
    reader.decode(messages(events("yes", 0) * 10))
    monkeypatch.delattr(MessageReader, "_read_documents")
    assert len(reader.decode(messages(events("yes", "No", 1, False))).events) == 4


def test_a_negative_count_is_a_reject():
    decoded = decode(events(0, 2.5, -1, "x"), features=("a",), loss="poisson")
    assert decoded.events.y.tolist() == [0, 2.5]
    assert reasons(decoded) == ["bad_label", "not_a_number"]
    assert "'-1', and --loss poisson needs counts" in decoded.rejects[0].detail


@pytest.mark.parametrize(
    ("word", "cure"), [("Yes", "add --loss logistic$"), ("spam", "--positive")]
)
@pytest.mark.parametrize("event", [{"a": 1}, {"x": 1}])
def test_a_word_under_squared_loss_is_told_about_logistic(word, cure, event):
    reader = decoder(features=("a",) * ("a" in event))
    reader.decode(messages([event | {"y": word}]))
    assert re.search(cure, reader.advice)


def test_positive_needs_the_logistic_loss():
    with pytest.raises(StreamfitError, match="add --loss logistic"):
        decoder(positive="spam")
