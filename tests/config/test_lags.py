import pytest

from streamfit.config.fields import FieldOptions
from streamfit.config.lags import lagged_field, lagged_fields, lags_of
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


def test_fields_beside_the_target_must_be_read():
    assert lagged_fields(TermOptions(lag=("y:1", "b:1"), rolling=("a:2",)), TIMED) == ("a", "b")


def test_automatic_lags_need_a_time_and_repeat_nothing():
    assert names(FieldOptions(), auto_terms=True) == names() == []
    assert {"lag(y,1)", "lag(y,7d)", "lag(a,1)"} <= set(names(auto_terms=True))
    ahead = names(auto_terms=True, horizon="24h")
    assert "lag(y,24h)" in ahead
    assert not {"lag(y,1)", "lag(a,1)"} & set(ahead)
    assert "lag(y,14d)" in names(auto_terms=True, horizon="8d")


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
