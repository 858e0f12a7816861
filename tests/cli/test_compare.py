"""`compare` against the predictions that each try's own replay writes."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamfit.sources.files import inputs
from tests.support.commands import streamfit
from tests.support.shared import ROOT
from tests.test_manual import blocks

COUNT = 3000
BASE = {"feature": ["size", "rooms"], "categorical": ["zone"]}

pytestmark = pytest.mark.usefixtures("in_a_folder")


@pytest.fixture
def sales():
    """Each row has its own label, by which the rows of a predictions file are known."""
    random = np.random.default_rng(0)
    size, rooms = random.uniform(40, 160, COUNT), random.integers(2, 9, COUNT) / 2
    zone = random.integers(3, size=COUNT)
    rows = {
        "size": size.round(1),
        "rooms": rooms,
        "zone": np.array(["north", "east", "south"])[zone],
        "at": pd.date_range("2024-01-01", periods=COUNT, freq="h").astype(str),
        "y": 40 + 1.5 * size + 8 * rooms + 20 * zone + random.normal(0, 5, COUNT),
    }
    return pd.DataFrame(rows)


def written(rows, name="sales.csv", **more):
    if name.endswith(".jsonl"):
        rows.to_json(name, orient="records", lines=True, double_precision=15)
    elif name.endswith(".parquet"):
        rows.to_parquet(name)
    else:
        rows.to_csv(name, index=False, **more)
    return name


def tries(**settings):
    for name, options in settings.items():
        Path(name).write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in options.items()))
    return [f"--try={name}" for name in settings]


def compared(*arguments):
    result = streamfit("compare", *arguments, "--json").summary
    return result, {row["name"]: row for row in result["tries"]}


def replayed(name, *arguments):
    done = streamfit("replay", *arguments, "--config", name, "--predictions=p.csv", "--json")
    assert done.code == 0, done.stderr
    return pd.read_csv("p.csv")


def assert_figures(row, predicted, weights=None):
    weights = np.ones(len(predicted)) if weights is None else np.asarray(weights)
    errors = predicted.y - predicted.prediction
    covered = (predicted.lower <= predicted.y) & (predicted.y <= predicted.upper)
    expected = {
        "rmse": np.average(errors**2, weights=weights) ** 0.5,
        "mae": np.average(abs(errors), weights=weights),
        "coverage": np.average(covered, weights=weights * predicted.lower.notna()),
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-12)


SETTINGS = {
    "inferred": {},
    "full": BASE,
    "size_alone": {"feature": ["size"]},
    "rooms_as_levels": {"feature": ["size"], "categorical": ["rooms", "zone"]},
    "formula": {"feature": ["rooms"], "derive": ["root=sqrt(size)"]},
    "keyed": {"key": ["zone"], "loss": "huber"},
    "delayed": BASE | {"label_delay": 50},
    "delayed_a_day": BASE | {"time": "at", "label_delay": "1d"},
    "lagged": {"feature": ["size"], "lag": ["y:1", "rooms:2"]},
    "a_day_ahead": BASE | {"time": "at", "horizon": "1d", "rolling": ["y:2d"]},
    "automatic": BASE | {"time": "at", "auto_terms": True},
    "ahead_and_delayed": BASE | {"time": "at", "horizon": "5h", "label_delay": "7h"},
}


@pytest.mark.parametrize("name", ["sales.csv", "sales.jsonl", "sales.parquet"])
def test_each_row_equals_its_own_replay(sales, name):
    files = [written(sales[:1200], f"first-{name}"), written(sales[1200:], name)]
    result, rows = compared(*files, *tries(**SETTINGS))
    assert result["events"] == COUNT
    for name, row in rows.items():
        assert_figures(row, replayed(name, *files))
    assert [row["rmse"] for row in rows.values()] == sorted(row["rmse"] for row in rows.values())
    assert rows["size_alone"]["gap"]["verdict"] == "worse" and rows[result["best"]]["gap"] is None


def test_a_recording_is_compared_by_its_keys_and_timestamps():
    file = ROOT / "tests/fixtures/sales-v1.arrows"
    settings = tries(plain={}, keyed={"key": ["@partition"]}, delayed={"label_delay": "1s"})
    for name, row in compared(file, *settings)[1].items():
        assert_figures(row, replayed(name, file))


def test_a_column_is_a_category_in_one_try_and_a_number_with_a_comma_in_another(sales):
    file = written(sales, sep=";", decimal=",")
    names = "full", "inferred", "rooms_as_levels"
    result, rows = compared(file, *tries(**{name: SETTINGS[name] for name in names}))
    assert result["events"] == COUNT
    for name in names:
        assert_figures(rows[name], replayed(name, file))


@pytest.mark.parametrize("name", ["sales.csv", "sales.jsonl"])
def test_tries_that_reject_different_rows_are_scored_on_the_rest(sales, name):
    sales = sales.astype({"rooms": object})
    sales.loc[::7, "rooms"], sales.loc[5::90, "rooms"], sales.loc[::11, "zone"] = None, "few", None
    file = written(sales, name)
    settings = {
        "size": {"feature": ["size"]},
        "filled": {"feature": ["size", "rooms"], "fill": "mean"},
        "rooms": {"feature": ["size", "rooms"], "label_delay": 30},
        "two_zones": {"feature": ["size"], "key": ["zone"], "max_models": 2},
    }
    result, rows = compared(file, *tries(**settings))
    own = {name: replayed(name, file) for name in settings}
    common = set.intersection(*(set(predicted.y) for predicted in own.values()))
    assert result["events"] == len(common) < min(map(len, own.values()))
    for name, predicted in own.items():
        assert_figures(rows[name], predicted[predicted.y.isin(common)])
        assert_figures(rows[name]["own"], predicted)
        assert rows[name]["rejected"] == COUNT - len(predicted)
        more = f"{name} also scored {len(predicted) - len(common):,} events"
        assert any(note.startswith(more) for note in result["notes"])


@pytest.mark.parametrize(("warm_up", "events"), [("500", 500), ("2d", 48), ("60d", 1440)])
def test_the_warm_up_is_learned_and_not_scored(sales, warm_up, events):
    files = written(sales[:1200], "first.csv"), written(sales[1200:])
    settings = tries(full=BASE, delayed=SETTINGS["delayed"])
    result, rows = compared(*files, *settings, "--time=at", "--warm-up", warm_up)
    assert (result["warm_up"], result["events"]) == (events, COUNT - events)
    for name, row in rows.items():
        assert_figures(row, replayed(name, *files, "--time=at")[events:])


def test_weights_count(sales):
    file = written(sales.assign(w=np.arange(COUNT) % 4))
    _, rows = compared(file, *tries(full=BASE), "--weight=w")
    assert_figures(rows["full"], replayed("full", file, "--weight=w"), np.arange(COUNT) % 4)


def test_labels_in_a_file_of_their_own_are_joined_for_each_try(sales):
    sales["order"] = np.arange(COUNT) % 1000  # An id comes again long after its timeout.
    sales.loc[::7, "rooms"] = None
    labels = sales[["order", "y"]].assign(known=pd.to_datetime(sales["at"]) + pd.Timedelta("5h"))
    files = written(sales.drop(columns="y")), written(labels, "labels.csv")
    join = "--id=order", "--time=at", "--label-time=known", "--label-timeout=1d"
    result, rows = compared(*files, *join, *tries(full=BASE, size={"feature": ["size"]}))
    full, size = (replayed(name, *files, *join) for name in ("full", "size"))
    assert result["events"] == len(full) == sales.rooms.count()
    assert_figures(rows["full"], full)
    assert_figures(rows["size"], size[size.y.isin(full.y)])


def test_the_baselines_know_only_what_the_try_knew(sales):
    file, y = written(sales), sales.y.to_numpy()
    result, rows = compared(file, *tries(full=BASE, delayed=SETTINGS["delayed"]), "--warm-up=100")
    for name, age in ("full", 1), ("delayed", 50):
        expected = np.mean((y[100:] - y[100 - age : -age]) ** 2) ** 0.5
        assert rows[name]["baselines"]["last_label"]["rmse"] == pytest.approx(expected)
    assert rows["full"]["baselines"]["mean"]["rmse"] == pytest.approx(y.std(), rel=0.01)
    assert any(f"baselines are those of {result['best']}" in note for note in result["notes"])


def test_the_table_says_that_the_window_does_not_affect_predictions(sales):
    file = written(sales)
    settings = tries(short={"window": 100}, long={"window": 2000}, size={"feature": ["size"]})
    out = streamfit("compare", file, *settings).stdout
    lines = {line.split()[0]: line.split()[1:] for line in re.findall("(?m)^  +\\S.*", out)}
    assert lines["short"][:3] == lines["long"][:3] and "best" in lines["short"]
    assert "identical" in lines["long"] and {"(mean)", "(last"} < set(lines)
    assert "short and long differ only in the window, and --window does not affect" in out
    closing = "RMSE {}, MAE {}, coverage {}".format(*lines["size"])
    assert closing in streamfit("replay", file, "--config=size").stdout


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_the_window_does_not_affect_predictions_with_terms_either(sales, loss):
    options = written(sales.assign(y=sales.y.round())), "--auto-terms", "--time=at", "--loss", loss
    result, _ = compared(*options, *tries(short={"window": 100}, long={"window": "30d"}))
    assert result["tries"][1]["gap"]["verdict"] == "same"


def closing_figures(*arguments):
    [line] = re.findall("all predictions: (.*)", streamfit("replay", *arguments).stdout)
    pairs = (text.lower().rsplit(" ", 1) for text in line.split(", "))
    return {n.replace(" ", "_"): float(v.strip("%")) / (100 if "%" in v else 1) for n, v in pairs}


@pytest.mark.parametrize(
    ("loss", "target", "measure"),
    [
        ("squared", "t=y", "rmse"),
        ("logistic", "t=y > 240", "log_loss"),
        ("poisson", "t=round(y / 40)", "deviance"),
    ],
)
def test_each_row_has_the_figures_of_its_replay_s_closing_lines(sales, loss, target, measure):
    file = written(sales.assign(w=np.arange(COUNT) % 4))
    options = file, "--loss", loss, "--derive", target, "-y", "t", "--weight=w"
    ahead = SETTINGS["a_day_ahead"] | {"rolling": []}
    settings = tries(full=BASE, keyed={"feature": ["size"], "key": ["zone"]}, ahead=ahead)
    result, rows = compared(*options, *settings)
    assert result["ranked_by"] == measure
    for name, row in rows.items():
        for figure, value in closing_figures(*options, "--config", name).items():
            assert row[figure] == pytest.approx(value, rel=3e-3 if figure == "auc" else 1e-4)
        assert row[measure] < row["baselines"]["mean"][measure]


def test_tries_with_different_losses_are_ranked_by_their_squared_errors(sales):
    file = written(sales.assign(y=(sales.y > 240).astype(int)))
    result, rows = compared(file, *tries(linear=BASE, logistic=BASE | {"loss": "logistic"}))
    assert (result["ranked_by"], result["best"]) == ("rmse", "logistic")
    assert rows["linear"]["log_loss"] is None and rows["logistic"]["auc"] > 0.95


def test_clicks_that_never_come_are_scored_with_the_default_label(sales):
    sales["order"] = np.arange(COUNT)
    clicks = sales.loc[sales.y > 240, ["order", "at"]].assign(y=1)
    files = written(sales.drop(columns="y")), written(clicks, "clicks.csv")
    join = "--id=order", "--time=at", "--label-timeout=5h", "--default-label=0", "--loss=logistic"
    result, rows = compared(*files, *join, *tries(full=BASE, size={"feature": ["size"]}))
    for name, row in rows.items():
        own = replayed(name, *files, *join)
        assert result["events"] == len(own) > COUNT - 10
        assert row["log_loss"] == pytest.approx(-np.log(abs(1 - own.y - own.prediction)).mean())
    assert compared(*files, *join, "--try=full", "--warm-up=10d")[0]["warm_up"] == 240
    assert not any("Every label" in note for note in result["notes"])
    [note] = compared(*files, *join[:3], "--loss=logistic", "--try=full")[0]["notes"]
    assert note.startswith("Every label was a yes") and "--default-label 0" in note


def test_a_forecast_has_the_last_period_as_a_baseline(sales):
    sales["y"] += 300 * (np.arange(COUNT) % 24 > 12)
    _, rows = compared(written(sales), *tries(ahead=SETTINGS["a_day_ahead"]), "--warm-up=8d")
    baselines = rows["ahead"]["baselines"]
    assert baselines["last_period"]["rmse"] < 0.6 * baselines["mean"]["rmse"]


def test_a_try_overrides_the_command_line_and_may_be_written_for_run(sales):
    file = written(sales)
    service = {"brokers": "127.0.0.1:1", "state": "models", "feature": ["rooms"]}
    _, rows = compared(file, "-x", "size", *tries(plain={}, service=service))
    assert_figures(rows["plain"], replayed("plain", file, "-x", "size"))
    assert_figures(rows["service"], replayed("plain", file, "-x", "rooms"))


def test_a_try_that_diverges_drops_out(sales):
    settings = tries(fast={"learning_rate": 1.0}, slow={"learning_rate": 1e-5})
    file = written(sales)
    result, rows = compared(file, "--optimizer=plain", *settings)
    assert list(rows) == ["slow", "fast"] and result["events"] == COUNT
    assert "diverged" in rows["fast"]["error"] and rows["fast"]["rmse"] is None
    assert_figures(rows["slow"], replayed("slow", file, "--optimizer=plain"))
    assert "failed" in streamfit("compare", file, "--optimizer=plain", *settings).stdout


def test_the_file_is_opened_once(sales, monkeypatch):
    opened, plain = [], inputs.Input.__init__
    monkeypatch.setattr(inputs.Input, "__init__", lambda *a: opened.append(a[1]) or plain(*a))
    compared(written(sales), *tries(**SETTINGS))
    assert opened == ["sales.csv"]


@pytest.mark.parametrize(
    ("other", "options", "cause"),
    [
        ({"windwo": 3}, [], "--try other has no option 'windwo': did you mean 'window'"),
        ({"l2": "a"}, [], "--try other: Invalid value for '--l2'"),
        ({"window": "soon"}, [], "other: --window 'soon' is not a duration"),
        ({"feature": ["sise"]}, [], "other: sales.csv: there is no field 'sise'"),
        ({"feature": ["zone"]}, [], "other: "),
        ({"target": "rooms"}, [], "differ in --target"),
        ({"decimal": "comma"}, [], "differ in --decimal"),
        ({"derive": ["z=ln(y)"]}, ["-y", "z", "--derive", "z=y"], "different labels"),
        ({}, ["--warm-up=3000"], "shorter --warm-up"),
        ({}, ["--warm-up=2d"], "--time"),
        ({}, ["--warm-up=soon"], "not a duration"),
        ({}, ["--try=absent.toml"], "absent.toml"),
    ],
)
def test_a_mistake_gets_one_line(sales, other, options, cause):
    settings = tries(full=BASE, other=other)
    assert cause in streamfit("compare", written(sales), *settings, *options).error


def test_alarms_are_counted_and_not_logged(sales):
    sales.loc[2000:, "y"] += sales["size"]
    file, settings = written(sales), tries(full=BASE)
    done = streamfit("compare", file, *settings, *settings, "--json")
    [row] = done.summary["tries"]
    assert row["alarms"] == 1 and "alarm" not in done.stderr
    assert "size rose" in streamfit("replay", file, "--config=full").stderr


def test_it_needs_a_try(sales):
    assert "--try" in streamfit("compare", written(sales)).error


def test_the_manual_s_example_prints_what_it_shows():
    [command], [table] = (blocks("docs/compare.md", language) for language in ("sh", "text"))
    printed = streamfit(*command.split()[1:]).stdout.splitlines()
    for line in table.splitlines():
        assert any(line.split()[:4] == other.split()[:4] for other in printed), printed
