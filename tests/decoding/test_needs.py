"""What a model's terms ask of its events."""

import json

import numpy as np
import pytest

from streamfit.errors import StreamfitError
from streamfit.events import NO_TIME, Schema
from tests.support.payloads import decode, decoder, messages, reasons

EVENT = {"a": 1, "b": 2, "c": 3, "zone": "n", "t": 1_700_000_000, "y": 9}


def forms(*events):
    return list(events), {name: [event[name] for event in events] for name in events[0]}


@pytest.mark.parametrize("form", forms(EVENT))
def test_curves_and_crosses_add_features_and_lags_add_fields(form):
    decoded = decode(
        form,
        features=("a",),
        categorical=("zone",),
        curve=("a", "lag(y,1)"),
        cross=("zone:c", "a:season(day)"),
        lag=("y:1", "b:2", "c:1"),
    )
    assert decoded.schema == Schema(("a", "c", "b"), ("zone",), past_only=("b",))
    assert decoded.events.x.tolist() == [[1, 3, 2]]


@pytest.mark.parametrize("form", forms(*(EVENT | {"b": b} for b in ["2", None, "two"] * 10)))
def test_a_field_that_is_only_lagged_may_be_missing_but_no_word(form):
    decoded = decode(form, features=("a",), rolling=("b:5",))
    np.testing.assert_array_equal(decoded.events.x, [[1, 2], [1, np.nan]] * 10)
    assert reasons(decoded) == ["not_a_number"] * 10


def test_a_lagged_field_that_is_not_there_is_pointed_out(caplog):
    settings = {"features": ("a",), "lag": ("wind:1",)}
    with pytest.raises(StreamfitError, match="no field 'wind'"):
        decode(forms(EVENT)[1], **settings)
    decode([EVENT], **settings)
    assert "no field 'wind'" in caplog.text


def test_a_curve_names_the_feature_of_a_flat_topic():
    decoded = decode([{"hello": 1}, EVENT], curve=("b",))
    assert (decoded.schema, decoded.rows.tolist()) == (Schema(("b",)), [1])


@pytest.mark.parametrize("form", forms({"t": 1_700_000_000, "y": 9}))
@pytest.mark.parametrize("terms", [{"season": ("day",)}, {"lag": ("y:1",)}, {"auto_terms": True}])
def test_a_time_and_a_target_are_enough(form, terms):
    decoded = decode(form, time="t", **terms)
    assert (decoded.schema, decoded.events.x.shape) == (Schema(()), (1, 0))
    assert (decoded.events.y[0], decoded.events.time[0]) == (9, 1_700_000_000_000)


def test_a_forecast_needs_no_more_than_the_target_and_the_timestamp():
    decoded = decode([{"y": 9}], auto_terms=True, horizon="1h")
    assert decoded.schema == Schema(()) and len(decoded.events) == 1


def test_automatic_terms_do_not_pass_over_a_flat_events_numbers_in_silence():
    event, options = {"y": 9, "temperature": 20}, {"auto_terms": True, "horizon": "1h"}
    [reject] = decode([event], **options).rejects
    assert "--feature, from 'temperature', or learn from its past alone" in reject.detail
    assert decode([event], lag=("y:1",), **options).schema == Schema(())


def test_a_late_label_does_not_fix_the_features_at_none():
    events = [{"id": 1, "y": 2}, {"id": 2, "x": {"a": 1}}]
    assert decode(events, id="id", season=("day",)).schema == Schema(("a",))
    assert decode([events[0], {"id": 2}], id="id", season=("day",)).schema == Schema(())


@pytest.mark.parametrize(
    "terms", [{"season": ("day",)}, {"holidays": "US"}, {"horizon": "1h"}, {"lag": ("y:1h",)}]
)
def test_terms_of_time_say_that_a_file_has_none(terms):
    flag = f"--{next(iter(terms))}"
    with pytest.raises(StreamfitError, match=f"{flag} .*--time"):
        decode(forms(EVENT)[1], **terms)
    with pytest.raises(StreamfitError, match=f"{flag} .*--time"):
        decoder(features=("a",), **terms).decode(messages([EVENT] * 20, timestamps=[-1] * 20))
    assert len(decode([EVENT], features=("a",), **terms).events) == 1


@pytest.mark.parametrize(
    ("settings", "name"),
    [({"time": "t"}, "t"), ({}, "@timestamp"), ({"time": "t", "derive": ("t=s+0",)}, "s")],
)
def test_requests_carry_their_times(settings, name):
    body = [{"a": 1, name: 1_700_000_000}, {"a": 1}, {"a": 1, name: "soon"}]

    def requests(items, **terms):
        reader = decoder(features=("a",), **settings, **terms)
        return reader.decode_requests(json.dumps(items).encode())

    assert requests(body).events.time.tolist() == [1_700_000_000_000, NO_TIME, NO_TIME]
    seasonal = requests(body, season=("day",))
    assert seasonal.events.time.tolist() == [1_700_000_000_000, NO_TIME]
    assert [reject.offset for reject in seasonal.rejects] == [2]
    assert requests(body[1], season=("day",), lag=("b:1",)).rows.tolist() == [0]


@pytest.mark.parametrize("sql", ["lag(y, 1)", "LAG (y)", "avg(y) over (order by t)", "avg(y)"])
def test_a_formula_of_the_past_points_to_lags(sql):
    with pytest.raises(StreamfitError, match="--lag NAME:N or --rolling"):
        decoder(derive=(f"b={sql}",))
