import numpy as np
import pandas as pd
import pytest

from streamfit import Learner
from streamfit.config.terms import TermOptions
from streamfit.events import NO_TIME
from streamfit.model.terms.plan import TermPlan
from tests.support.commands import streamfit


def hours(start, end):
    return pd.date_range(start, end, freq="h", tz="UTC")


def errors(times, signal, **options):
    y = signal + np.random.default_rng(0).normal(size=len(times))
    learner = Learner(time="t", **options)
    return learner, learner.learn_many(pd.DataFrame({"t": times}), y) - y


def test_a_daily_peak_stays_at_its_local_hour_when_the_clocks_change():
    times = hours("2024-01-01", "2024-04-07")
    peak = 20.0 * (times.tz_convert("Europe/Berlin").hour == 8)
    local, utc = (
        errors(times, peak, season="day", timezone=z)[1] for z in ("Europe/Berlin", "UTC")
    )
    assert np.mean(local[-168:] ** 2) < 1.4 and np.mean(utc[-168:] ** 2) > 4


def test_a_holiday_is_expected_the_first_time_that_its_name_comes():
    times = hours("2022-01-01", "2022-07-04 23:00")
    holidays = ["2022-01-01", "2022-01-17", "2022-02-21", "2022-05-30", "2022-06-19", "2022-06-20"]
    signal = -10.0 * times.strftime("%F").isin([*holidays, "2022-07-04"])
    first_hour = {c: errors(times, signal, season="day", holidays=c)[1][-24] for c in ("US", "FR")}
    assert abs(first_hour["US"]) < 4 < 7 < abs(first_hour["FR"])


@pytest.mark.parametrize(("season", "length"), [("week", 168), ("11h", 11)])
def test_a_season_of_any_length_is_learned(season, length):
    times = hours("2024-01-01", "2024-12-31")
    profile = 3 * np.random.default_rng(1).normal(size=length)
    learner, found = errors(times, np.resize(profile, len(times)), season=season)
    assert np.mean(found[-2000:] ** 2) < 1.15
    assert learner.summary()["models"][0]["terms"][0]["name"] == f"season({season})"


@pytest.mark.parametrize("horizon", [None, "24h"])
def test_seasons_that_take_over_from_lags_raise_no_alarm(horizon):
    times = hours("2023-01-01", "2024-12-31")
    signal = 7 * np.sin(times.hour / 24 * 2 * np.pi) + 3 * (times.day_of_week > 4)
    learner, found = errors(times, signal.to_numpy(), auto_terms=True, horizon=horizon)
    assert np.mean(found[-5000:] ** 2) < 1.1 and not learner.summary()["models"][0]["alarms"]


def test_a_step_in_a_young_forecast_raises_an_alarm():
    times = hours("2023-01-01", "2023-06-30")
    signal = 7 * np.sin(times.hour / 24 * 2 * np.pi) + 3 * (np.arange(len(times)) >= 3500)
    alarms = errors(times, signal.to_numpy(), auto_terms=True)[0].summary()["models"][0]["alarms"]
    assert 3500 < alarms[0]["event"] < 4000


def test_the_manuals_steady_example_raises_no_alarm():
    arguments = "examples/demand.csv", "-y", "orders", "--time", "time", "--auto-terms", "--json"
    assert not streamfit("replay", *arguments).model["alarms"]


def test_the_calendar_reads_local_days_on_both_sides_of_a_change_of_clocks():
    options = TermOptions(season=("day", "week"), timezone="America/New_York", holidays="US")
    calendar = TermPlan(options, [], [], "y", True).calendar
    moments = ["2024-11-03 05:30", "2024-11-03 06:30", "2024-07-05 03:00"]
    times = np.r_[np.array(moments, "M8[ms]").view(np.int64), NO_TIME]
    *read, timeless = calendar.read(times).T
    assert [[i.spelled(v) for i, v in zip(calendar.inputs, row, strict=True)] for row in read] == [
        ["01:30", "Sun 01:30", "Sun", "yes", "no"],
        ["01:30", "Sun 01:30", "Sun", "yes", "no"],
        ["23:00", "Thu 23:00", "Thu", "yes", "yes"],
    ]
    assert np.isnan(timeless).all()
