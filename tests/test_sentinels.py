import tracemalloc

import numpy as np
import polars as pl
import pytest

from streamfit import Learner
from streamfit.config.fields import FieldOptions
from streamfit.events import Events, Predictions, Schema
from streamfit.sentinels import Sentinels
from tests.support.commands import streamfit

COUNT = 8000


def stream(a=None, effect=1.0, seed=0):
    """Columns with y = 30 + effect·a + 2b + noise."""
    random = np.random.default_rng(seed)
    a = random.normal(20, 3, COUNT) if a is None else a(random).astype(float)
    b = random.normal(5, 1, COUNT)
    return {"a": a, "b": b, "y": 30 + effect * a + 2 * b + random.normal(0, 0.3, COUNT)}


def spoiled(columns, names, value, rows=0.03):
    if isinstance(rows, float):
        rows = np.random.default_rng(1).random(COUNT) < rows
    for name in names:
        columns[name][rows] = value
    return columns


def warnings(caplog, columns, batch=COUNT, **options):
    learner = Learner([name for name in columns if name in "abc"], **options)
    for start in range(0, COUNT, batch):
        part = {name: column[start : start + batch] for name, column in columns.items()}
        learner.learn_many(part, part["y"])
    return caplog.messages


def test_a_replay_names_the_option_and_the_option_cures_it(tmp_path):
    pl.DataFrame(spoiled(stream(), "a", -127)).write_csv(file := tmp_path / "a.csv")
    [warning] = [line for line in streamfit("replay", file).stderr.splitlines() if "--na" in line]
    assert "'a' is exactly -127 again and again" in warning and warning.endswith("add --na -127")
    cured = streamfit("replay", file, "--na", "-127", "--json")
    assert cured.model["window"]["coefficients"]["a"] == pytest.approx(1, abs=0.01)
    assert "again and again" not in cured.stderr


def test_a_derived_field_gets_no_option_that_would_not_reach_it(tmp_path):
    pl.DataFrame(spoiled(stream(), "a", -127)).write_csv(file := tmp_path / "a.csv")
    log = streamfit("replay", file, "-x", "b", "--derive", "twice=2 * a").stderr
    assert "'twice' is exactly -254" in log and "--na" not in log


@pytest.mark.parametrize("batch", [7, 500, COUNT])
@pytest.mark.parametrize(
    ("names", "value", "rows", "spelled"),
    [
        ("a", -127, 0.03, "-127"),
        ("a", -999.9, 0.003, "-999.9"),
        ("a", 3.4028234663852886e38, 0.01, "3.4028234663852886e+38"),
        ("y", 65535, slice(2000, 2020), "65535"),
        ("aby", -200, 0.02, "-200"),
    ],
)
def test_a_sentinel_is_named_once(caplog, batch, names, value, rows, spelled):
    [warning] = warnings(caplog, spoiled(stream(), names, value, rows), batch)
    assert warning[1] in names and f"add na={spelled} " in warning


def test_one_event_at_a_time_names_it_too(caplog):
    columns, learner = spoiled(stream(), "a", -127), Learner(["a", "b"])
    for *x, y in zip(*columns.values(), strict=True):
        learner.predict_one(x)
        learner.learn_one(x, y)
    [warning] = caplog.messages
    assert "'a' is exactly -127" in warning


def test_a_sentinel_among_a_few_whole_numbers_is_named(caplog):
    columns = spoiled(stream(lambda random: random.integers(1, 6, COUNT)), "a", 999, 0.01)
    [warning] = warnings(caplog, columns)
    assert "add na=999 " in warning


HONEST = {
    "a rare flag": lambda random: random.random(COUNT) < 0.005,
    "a rare fixed fee": lambda random: 50 * (random.random(COUNT) < 0.005),
    "rare codes": lambda random: random.choice([0, 1, 5], COUNT, p=[0.98, 0.015, 0.005]),
    "heavy-tailed counts": lambda random: random.pareto(1.2, COUNT).round(),
    "mostly zero": lambda r: (r.random(COUNT) < 0.05) * r.exponential(3, COUNT).round(),
    "a capped tail": lambda random: random.lognormal(0, 1.5, COUNT).clip(max=60),
    "a lasting change": lambda r: np.where(np.arange(COUNT) < 3000, r.normal(1, 0.01, COUNT), 2),
}


@pytest.mark.parametrize("effect", [0, 1])
@pytest.mark.parametrize("kind", HONEST)
def test_honest_values_are_not_named(caplog, kind, effect):
    assert warnings(caplog, stream(HONEST[kind], effect), 500) == []


def test_a_huge_value_that_the_target_follows_is_not_named(caplog):
    def orders(random):
        return np.where(random.random(COUNT) < 0.01, 1000, random.normal(20, 3, COUNT))

    assert warnings(caplog, stream(orders)) == []


def test_many_passes_over_the_same_outlier_do_not_name_it(caplog):
    columns, learner = spoiled(stream(), "a", 1234.5, [400]), Learner(["a", "b"])
    columns = {name: column[:500] for name, column in columns.items()}
    flagged = [learner.learn_details(columns, columns["y"])["unusual"][400] for _ in range(30)]
    assert flagged[:10] == [["a"]] * 10 and caplog.messages == []


def test_a_dead_sensor_s_zero_is_named_without_the_option(caplog):
    columns = spoiled(stream(lambda random: random.normal(1000, 5, COUNT)), "a", 0, 0.01)
    [warning] = warnings(caplog, columns)
    assert "'a' is exactly 0" in warning and "dead sensor" in warning and "na=" not in warning


def test_a_sensor_that_sticks_at_a_possible_reading_gets_no_option(caplog):
    columns = spoiled(stream(lambda random: random.uniform(20, 24, COUNT)), "a", 7.25, 0.005)
    [warning] = warnings(caplog, columns)
    assert "stuck sensor" in warning and "na=" not in warning


def test_fields_that_hold_the_sentinel_too_do_not_hide_the_option(caplog):
    columns = stream() | {"c": np.random.default_rng(2).uniform(0, 1000, COUNT)}
    [warning] = warnings(caplog, spoiled(columns, "ac", -200) | {"b": np.full(COUNT, -200)})
    assert "add na=-200 " in warning


@pytest.mark.parametrize("options", [{}, {"key": "k"}])
def test_a_value_that_is_honest_in_another_field_gets_no_option(caplog, options):
    columns = spoiled(stream(lambda random: random.normal(1000, 5, COUNT)), "a", -1, 0.01)
    columns["k" if options else "c"] = np.random.default_rng(2).choice([-1, 1], COUNT)
    [warning] = warnings(caplog, columns, **options)
    assert "other fields hold it too" in warning and "na=" not in warning


@pytest.mark.parametrize("rows", [slice(2000, 2020), 0.02], ids=["a run", "scattered"])
@pytest.mark.parametrize("is_predicted", [False, True])
def test_a_flagged_target_is_named_unless_it_is_predicted(caplog, rows, is_predicted):
    columns, blank = spoiled(stream(), "y", 65535, rows), np.zeros(COUNT)
    events = Events(np.c_[columns["a"], columns["b"]], columns["y"])
    unusual = np.c_[events.y == 65535, np.zeros((COUNT, 2), bool)]
    predicted = events.y if is_predicted else stream()["y"]
    flagged = Predictions(predicted, blank, blank, blank, blank, unusual)
    Sentinels().observe(FieldOptions("price"), Schema(("a", "b")), events, flagged)
    named = [m for m in caplog.messages if m.startswith("'price'") and m.endswith("--na 65535")]
    assert len(named) == len(caplog.messages) == (not is_predicted)


def test_memory_is_bounded_whatever_is_flagged():
    random, sentinels, blank = np.random.default_rng(0), Sentinels(), np.zeros(1000)
    flagged = Predictions(blank, blank, blank, blank, blank, np.ones((1000, 3), bool))
    tracemalloc.start()
    try:
        for _ in range(100):
            events = Events(random.normal(size=(1000, 2)), random.normal(size=1000))
            sentinels.observe(FieldOptions(), Schema(("a", "b")), events, flagged)
        assert tracemalloc.get_traced_memory()[1] < 2e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("horizon", [None, "24h"])
def test_a_sentinel_in_a_lag_is_named_by_its_field(caplog, horizon):
    columns = spoiled(stream(), "y", -999, 0.01) | {"t": 3600 * np.arange(COUNT)}
    options = {"lag": "y:1", "rolling": "y:3", "time": "t", "time_format": "s", "horizon": horizon}
    [warning] = warnings(caplog, columns, **options)
    assert warning.startswith("'y' is exactly -999") and "add na=-999 " in warning


def test_one_large_label_that_is_the_lag_of_many_events_is_not_named(caplog):
    columns = spoiled(stream(), "y", 371, [5019]) | {"t": 3600 * (np.arange(COUNT) // 20)}
    assert warnings(caplog, columns, lag="y:1", time="t", time_format="s", horizon="2h") == []
