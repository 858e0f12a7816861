"""The library reads the raw events and the labels that the service reads."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamfit.config.fields import FieldOptions
from streamfit.config.terms import TermOptions
from streamfit.decoding.frames import FrameReader
from streamfit.decoding.needs import Needs
from streamfit.errors import StreamfitError
from streamfit.events import NO_TIME
from tests.support.payloads import decode, texts

RAW = [
    {"order": {"size": n + 1.5, "items": [{"kg": n}]}, "x": {"age": 3 * n}, "town": f"T{n}", "s": n}
    for n in range(4)
]
SETTINGS = {
    "features": ("order.items[0].kg", "age", "log_size"),
    "categorical": ("place",),
    "time": "at",
    "derive": ("log_size=ln(order.size)", "place=lower(city)", "at=s+1700000000"),
    "rename": ("town=city",),
}


def reader(loss="squared", terms=None, past_only=(), **fields):
    return FrameReader(FieldOptions(**fields), False, {}, Needs.of(terms, loss), past_only)


@pytest.mark.parametrize(
    "form",
    [list, pd.DataFrame, pl.DataFrame, lambda rows: [{"op": "c", "after": row} for row in rows]],
)
def test_raw_events_give_the_bits_of_the_service(form):
    expected = decode([row | {"y": 1} for row in RAW], **SETTINGS).events
    for y in [1] * 4, None:
        events = reader(**SETTINGS).events(form(RAW), y)
        assert events.x.tolist() == expected.x.tolist()
        assert events.time.tolist() == expected.time.tolist()
        assert texts(events.categories[0]) == ["t0", "t1", "t2", "t3"]


def test_a_derived_field_may_be_given_in_place_of_its_inputs():
    doubling = reader(features=("b",), derive=("b=2*a",))
    for table in [{"b": 6}], {"b": [6]}, [[6]], [{"a": 3, "b": 0}]:
        assert doubling.events(table).x.tolist() == [[6]]
    with pytest.raises(StreamfitError, match="no column 'a'"):
        doubling.events({"c": [6]})
    with pytest.raises(StreamfitError, match="in row 1, 'a' is 'six'"):
        doubling.events([{"a": 1}, {"a": "six"}])


def test_requests_carry_their_times_and_need_no_past():
    seasonal = reader(
        features=("a", "b"), time="t", terms=TermOptions(season=("day",)), past_only=("b",)
    )
    assert seasonal.events([{"a": 1, "t": 5}, {"a": 1}]).time.tolist() == [5000, NO_TIME]
    assert seasonal.events({"a": [1]}).time.tolist() == [NO_TIME]
    assert seasonal.request_time({"t": 5}) == 5000
    assert seasonal.clock.conventions == {}
    with pytest.raises(StreamfitError, match="in row 0, 't' is 'soon'"):
        seasonal.events([{"a": 1, "t": "soon"}])


@pytest.mark.parametrize("table", [[{}, {}], np.empty((2, 0)), pd.DataFrame(index=[0, 1])])
def test_events_may_have_no_field_at_all(table):
    assert reader().events(table, [1, 2]).x.shape == reader().events(table).x.shape == (2, 0)


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pl.Series])
@pytest.mark.parametrize(
    ("labels", "positive"),
    [([1, 0], None), ([True, False], None), (["YES", "no"], None), ([0, 1], "0"), ("ab", "A")],
)
def test_labels_of_two_classes(form, labels, positive):
    classes = reader("logistic", features=("a",), positive=positive)
    assert classes.events([[1], [2]], form(list(labels))).y.tolist() == [1, 0]
    assert list(map(classes.label, labels)) == [1, 0]
    with pytest.raises(TypeError):
        classes.label(7)
    with pytest.raises(StreamfitError, match="in row 0, the target is '7'"):
        classes.events([[1]], [7])


def test_labels_that_are_refused_settle_nothing():
    classes = reader("logistic", features=("a",), positive="a")
    with pytest.raises(StreamfitError, match="in row 1"):
        classes.events([[1], [2]], ["typo", "b"])
    assert classes.events([[1]], ["b"]).y.tolist() == [0]


def test_other_losses_explain_their_labels():
    with pytest.raises(StreamfitError, match="--loss poisson needs counts"):
        reader("poisson", features=("a",)).events([[1]], [-1])
    with pytest.raises(StreamfitError, match="add --loss logistic"):
        reader(features=("a",)).events([[1]], ["Yes"])
