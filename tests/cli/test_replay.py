import base64
import csv
import math
import time

import numpy as np
import polars as pl
import pytest
from river import compose, evaluate, linear_model, metrics, optim

from streamfit import Learner
from tests.support.commands import read_lines, sales, streamfit, write_lines
from tests.support.shared import DATA, needs_shared

BAD = [
    b'{"x": {"size": 1, "rooms": 2}, "y"',
    b'{"x": {"size": "\xff", "rooms": 2}, "y": 1}',
    b"[1, 2]",
    b'{"x": {"size": NaN, "rooms": 2}, "y": 1}',
    b'{"x": {"size": 1e308, "rooms": 2}, "y": 1}',
    b'{"x": {"size": 1, "rooms": 2}, "y": null}',
    b'{"x": {"size": 1, "rooms": 2}, "y": "dear"}',
    b'{"x": {"size": 1}, "y": 1}',
]


def flat(events):
    return pl.DataFrame([{**event["x"], "y": event["y"]} for event in events])


def test_every_interface_gives_the_same_bits(tmp_path):
    events = sales(3000)
    flat(events).write_csv(tmp_path / "a.csv")
    learner = Learner(features=["size", "rooms"])
    for event in events:
        learner.learn_one(event["x"], event["y"])
    model = streamfit("replay", write_lines(tmp_path / "a.jsonl", events), "--json").model
    assert model == streamfit("replay", tmp_path / "a.csv", "--json").model
    assert model == learner.summary()["models"][0]
    assert model["window"]["coefficients"] == pytest.approx({"size": 1.5, "rooms": 8}, rel=0.03)


def test_the_closing_table_has_both_fits_and_the_alarm(tmp_path):
    file = write_lines(tmp_path / "a.jsonl", sales(6000) + sales(3000, 1, size=2))
    text = streamfit("replay", file).stdout
    for words in ("window fit", "(intercept)", "running cost", "9,000 learned", "size rose"):
        assert words in text


def test_bad_events_are_kept_and_leave_no_trace(tmp_path):
    events = sales(500)
    clean = streamfit("replay", write_lines(tmp_path / "clean", events), "--json")
    file = write_lines(tmp_path / "mixed", events[:200] + BAD + events[200:])
    mixed = streamfit("replay", file, "--json", "--state", tmp_path / "state")
    assert mixed.model == clean.model
    assert mixed.summary["events"] == {"learned": 500, "rejected": len(BAD)}
    assert sum(mixed.summary["rejects"].values()) == len(BAD) and "rejected 8" in mixed.stderr
    letters = read_lines(tmp_path / "state" / "dead-letters.jsonl")
    assert [base64.b64decode(letter["value_base64"]) for letter in letters] == BAD
    assert [letter["line"] for letter in letters] == list(range(201, 209))
    assert {letter["reason"] for letter in letters} == set(mixed.summary["rejects"])


def test_a_run_that_only_rejects_fails(tmp_path):
    assert "no event was learned" in streamfit("replay", write_lines(tmp_path / "a", BAD[:1])).error


def test_predictions_are_made_before_learning(tmp_path):
    events, path = sales(300), tmp_path / "p.csv"
    path.write_text("from another day\n")
    model = streamfit(
        "replay", write_lines(tmp_path / "a", events), "--predictions", path, "--json"
    ).model
    rows, table = pl.read_csv(path, infer_schema_length=None), flat(events)
    expected = Learner(features=["size", "rooms"]).learn_many(table.drop("y"), table["y"])
    assert rows["y"].to_list() == table["y"].to_list()
    assert rows["prediction"].to_list() == expected.tolist()
    assert model["cost"]["mean"] == pytest.approx(
        ((rows["y"] - rows["prediction"]) ** 2).mean() / 2
    )


def test_an_output_never_overwrites_an_input(tmp_path):
    flat(sales(10)).write_csv(file := tmp_path / "a.csv")
    assert "is an input" in streamfit("replay", file, "--predictions", file).error
    assert len(pl.read_csv(file)) == 10


def test_keys_stay_text_in_spreadsheets(tmp_path):
    keys = ["=1+1", "-5", 'a,"b"']
    events = [event | {"store": keys[i % 3]} for i, event in enumerate(sales(30))]
    outputs = "--predictions", tmp_path / "p.csv", "--state", tmp_path / "s"
    assert (
        streamfit("replay", write_lines(tmp_path / "a", events), "--key=store", *outputs).code == 0
    )
    assert streamfit("inspect", tmp_path / "s", "--export", tmp_path / "e.csv").code == 0
    for name in ("p.csv", "e.csv"):
        with (tmp_path / name).open(newline="") as file:
            assert {row["key"] for row in csv.DictReader(file)} == {"'=1+1", *keys[1:]}


def test_each_key_equals_a_run_on_its_own_events(tmp_path):
    events = [e | {"store": f"s{i % 3}", "zone": f"z{i % 7}"} for i, e in enumerate(sales(3000))]
    options = "-c", "zone", "--json"
    together = streamfit("replay", write_lines(tmp_path / "all", events), "--key=store", *options)
    for number, model in enumerate(together.summary["models"]):
        alone = streamfit("replay", write_lines(tmp_path / "one", events[number::3]), *options)
        assert model == alone.model | {"key": f"s{number}"}


def test_new_keys_past_the_cap_are_dead_letters(tmp_path):
    events = [event | {"store": i % 50} for i, event in enumerate(sales(100))]
    options = "--key=store", "--max-models=40", "--dead-letters", tmp_path / "d", "--json"
    summary = streamfit("replay", write_lines(tmp_path / "a", events), *options).summary
    assert [model["events"] for model in summary["models"]] == [2] * 40
    assert summary["rejects"] == {"too_many_models": 20}
    assert [letter["line"] for letter in read_lines(tmp_path / "d")] == [
        *range(41, 51),
        *range(91, 101),
    ]


def test_speed_paces_by_event_time_and_changes_nothing_else(tmp_path):
    events = [event | {"at": 1_700_000_000 + 60 * i} for i, event in enumerate(sales(31))]
    events[5]["at"] = 4_000_000_000
    options = write_lines(tmp_path / "a", events), "--time=at", "--json"
    unpaced, began = streamfit("replay", *options), time.monotonic()
    assert streamfit("replay", *options, "--speed=3600").model == unpaced.model
    assert time.monotonic() - began >= 0.5


@pytest.mark.parametrize(
    ("delay", "river"),
    [("1", {"delay": 1}), ("37", {"delay": 37}), ("90s", {"delay": 90, "moment": "at"})],
)
def test_delayed_labels_cost_what_river_says(tmp_path, delay, river):
    random = np.random.default_rng(0)
    a, at = random.normal(size=2000), 1_700_000_000 + random.integers(0, 20, 2000).cumsum()
    table = pl.DataFrame({"a": a, "at": at, "y": 3 * a + 1 + random.normal(size=2000)})
    table.write_csv(tmp_path / "a.csv")
    options = "--optimizer=plain", "--learning-rate=0.01", "--time=at", f"--label-delay={delay}"
    model = streamfit("replay", tmp_path / "a.csv", *options, "--json").model
    theirs = compose.Select("a") | linear_model.LinearRegression(
        optim.SGD(0.005), intercept_lr=0.005
    )
    stream = [(row, row.pop("y")) for row in table.to_dicts()]
    error = evaluate.progressive_val_score(stream, theirs, metrics.MSE(), **river).get()
    assert model["events"] == 2000
    assert model["cost"]["mean"] == pytest.approx(error / 2, rel=1e-12)
    assert model["sgd"]["coefficients"]["a"] == pytest.approx(theirs[-1].weights["a"], rel=1e-12)


def test_a_challenger_shows_that_linear_is_not_enough(tmp_path):
    a = np.random.default_rng(0).uniform(-1, 1, 4000)
    pl.DataFrame({"a": a, "y": 10.0 * (abs(a) > 0.5)}).write_csv(tmp_path / "a.csv")
    result = streamfit(
        "replay", tmp_path / "a.csv", "--challenger=tree.HoeffdingTreeRegressor", "--json"
    )
    assert result.summary["challenger"]["cost"]["running"] < result.model["cost"]["running"] / 4


def test_a_failing_challenger_stops_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(linear_model.PARegressor, "predict_one", lambda *_: math.nan)
    file = write_lines(tmp_path / "a", sales(200))
    result = streamfit("replay", file, "--challenger=linear_model.PARegressor", "--json")
    assert result.model["events"] == 200 and "challenger failed" in result.stderr
    assert result.summary["challenger"]["cost"]["running"] is None


@needs_shared
def test_a_real_export_replays_with_options_alone():
    file = DATA / "streams" / "AirQualityUCI.csv"
    model = streamfit(
        "replay", file, "-y", "CO(GT)", "-x", "PT08.S2(NMHC)", "--na=-200", "--json"
    ).model
    assert model["events"] == 7344 and model["window"]["r2"] > 0.7


@pytest.mark.parametrize("command", ["replay", "fit"])
def test_a_later_file_is_not_refused_for_columns_that_are_no_features(tmp_path, command):
    first, second = tmp_path / "first.csv", tmp_path / "second.csv"
    first.write_text("a,y\n1,2\n2,5\n")
    second.write_text('a,note,note,price,y\n3,p,q,"1,234",7\n')
    result = streamfit(command, first, second, "--json")
    assert result.code == 0
    assert (result.summary if command == "fit" else result.model)["events"] == 3
