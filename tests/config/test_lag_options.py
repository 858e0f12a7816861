import pytest

from streamfit.config.fields import FieldOptions
from streamfit.config.lags import lagged_field, lags_of, last_period, renamed
from streamfit.config.terms import TermOptions
from streamfit.errors import StreamfitError

TIMED = FieldOptions(time="t", categorical=("shop",))


def names(fields=TIMED, features=("a",), **terms):
    return [lag.name for lag in lags_of(TermOptions(**terms), fields, features)]


def test_each_lag_has_one_name():
    found = names(lag=("y:1", "y:1d", "y:24h", "a:b:168h"), rolling=("a:90s", "y:5"))
    assert found == ["lag(y,1)", "lag(y,24h)", "lag(a:b,7d)", "rolling(a,90s)", "rolling(y,5)"]
    assert [*map(lagged_field, found)] == ["y", "y", "a:b", "a", "y"]
    assert lagged_field("lag(y,7d,2)") == "y"
    assert lagged_field("lag(y)") is lagged_field("size") is None


def test_a_lag_is_renamed_with_its_field():
    found = [renamed(name, {"a": "b"}) for name in ("a", "lag(a,7d,2)", "lag(c,1)", "lag(a,1)-a")]
    assert found == ["b", "lag(b,7d,2)", "lag(c,1)", "lag(b,1)-b"]


@pytest.mark.parametrize(
    ("terms", "name"),
    [
        ({"lag": ("y:1h",)}, "lag(y,24h)"),
        ({"horizon": "36h"}, "lag(y,2d)"),
        ({"season": ("year", "week")}, "lag(y,7d)"),
        ({"season": ("90m",), "horizon": "2h"}, "lag(y,3h)"),
    ],
)
def test_the_baseline_is_whole_periods_back(terms, name):
    assert last_period(TermOptions(**terms), TIMED).name == name
    assert last_period(TermOptions(lag=("y:1",)), TIMED) is None


def test_automatic_lags_need_a_time_and_repeat_nothing():
    assert names(FieldOptions(), auto_terms=True) == names() == []
    found = names(auto_terms=True)
    assert {"lag(y,1)", "lag(y,24h)-lag(y,1)", "lag(y,7d)-lag(y,7d,2)", "lag(a,1)-a"} <= set(found)
    assert {*map(lagged_field, found)} == {"y", "a"}
    assert "lag(y,24h)-lag(y,1)" not in names(auto_terms=True, lag=("y:24h",))
    ahead = names(auto_terms=True, horizon="24h")
    assert set(found) - set(ahead) == {"lag(y,24h)-lag(y,1)", "lag(y,24h)-lag(y,24h,2)"}
    assert "lag(y,14d)-lag(y,1)" in names(auto_terms=True, horizon="8d")


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ("y", "NAME:N"),
        ("y:-1", "NAME:N"),
        ("y:0", "1 to 100,000 events"),
        ("y:1w", "not a duration"),
        ("shop:1", "category"),
    ],
)
def test_a_bad_lag_is_explained(text, cure):
    with pytest.raises(StreamfitError, match=cure):
        names(lag=(text,))
