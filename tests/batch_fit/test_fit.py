import json
import re
import tracemalloc

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Ridge

from streamfit.batch_fit import spool
from streamfit.sources.files import inputs
from tests.support.commands import streamfit
from tests.support.shared import DATA, needs_shared

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{number}" for number in range(1, 6)]
DESCENTS = ["batch", "minibatch", "sgd"]


def fit(*arguments):
    return streamfit("fit", *arguments, "--json").summary


def theta(result):
    return [result["intercept"], *result["coefficients"].values()]


def figures(result):
    errors = result["std_errors"].values()
    return np.array([*theta(result), *errors, result["cost"], result["r2"]], float)


def houses(rows=300):
    random = np.random.default_rng(0)
    size, age = random.normal(100, 30, rows), random.uniform(0, 0.5, rows)
    zone = random.choice(["north", "south", "west"], rows)
    y = 5 + 2 * size - 40 * age + 9 * (zone == "west") + random.normal(0, 3, rows)
    weight = random.integers(0, 4, rows)
    return pl.DataFrame({"size": size, "age": age, "zone": zone, "weight": weight, "y": y})


@pytest.fixture
def save(tmp_path):
    def save(frame, name="rows.csv"):
        path = tmp_path / name
        (frame.write_parquet if name.endswith("parquet") else frame.write_csv)(path)
        return path

    return save


@needs_shared
@pytest.mark.parametrize("name", NIST)
def test_the_certified_answers_are_met_to_seven_digits(name):
    certified = json.loads((DATA / "nist/certified.json").read_text())[name]
    has_intercept = certified["intercept"] is not None
    result = fit(DATA / f"nist/{name}.csv", *([] if has_intercept else ["--no-intercept"]))
    first = 0 if has_intercept else 1
    errors = list(result["std_errors"].values())[first:]
    expected = [certified["intercept"], *certified["coefficients"]][first:]
    assert theta(result)[first:] == pytest.approx(expected, rel=1e-7, abs=0)
    assert errors == pytest.approx(certified["std_errors"], rel=1e-7, abs=0)
    assert result["r2"] == pytest.approx(certified["r2"], rel=1e-7)


@needs_shared
@pytest.mark.parametrize("method", DESCENTS)
@pytest.mark.parametrize("name", ["ex1data1", "ex1data2"])
def test_descents_reach_least_squares_on_the_course_data(name, method):
    known = json.loads((DATA / "course/ols.json").read_text())[name]
    freedom = known["rows"] - len(known["features"]) - 1
    least = known["residual_sd"] ** 2 * freedom / known["rows"] / 2
    result = fit(DATA / f"course/{name}.csv", "-y", known["target"], "--method", method)
    assert result["converged"] and result["costs"][-1] == result["cost"]
    assert result["cost"] == pytest.approx(least, rel=1e-3)
    if method == "batch":
        expected = [known["intercept"], *known["coefficients"]]
        assert theta(result) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--weight=weight"],
        ["--l2=0.1"],
        ["--no-intercept"],
        ["--no-intercept", "--l2=3", "--weight=weight"],
        ["--fill=0.25"],
    ],
    ids=" ".join,
)
def test_options_mean_what_they_mean_for_the_window_fit(save, options):
    age = pl.when(pl.int_range(pl.len()) % 50 != 7).then("age")
    frame = houses().with_columns(age, twice=2 * pl.col("size"), one=1)
    features = ["-x=twice", "-x=size", "-x=age", "-x=one", "-c=zone"]
    arguments = [save(frame), *(flag.replace("=", "") for flag in features), *options]
    result, window = fit(*arguments), streamfit("replay", *arguments, "--json").model["window"]
    for part in ("events", "unidentified", "dependencies"):
        assert result[part] == window[part]
    assert list(result["coefficients"]) == list(window["coefficients"])
    np.testing.assert_allclose(figures(result), figures(window), rtol=1e-7)


def test_levels_past_the_limit_share_a_coefficient(save):
    frame = houses()
    first = frame["zone"][0]
    merged = frame.with_columns(zone=pl.when(zone=first).then("zone").otherwise(pl.lit("(other)")))
    limited, expected = fit(save(frame), "-czone", "--max-levels=1"), fit(save(merged), "-czone")
    assert "zone=(other)" in limited["coefficients"]
    assert limited["coefficients"] == expected["coefficients"]


@pytest.mark.parametrize("method", ["normal", *DESCENTS])
def test_weights_levels_and_ridge_agree_with_scikit_learn(save, method):
    frame = houses()
    options = ["-czone", "--weight=weight", "--l2=0.05", "--method", method]
    result = fit(save(frame), *options)
    x = frame.to_dummies("zone", separator="=").select(list(result["coefficients"])).to_numpy()
    oracle = Ridge(0.05 * frame["weight"].sum()).fit(x, frame["y"], frame["weight"])
    tolerance = {"normal": 1e-9, "batch": 1e-5}.get(method, 0.3)
    assert theta(result) == pytest.approx([oracle.intercept_, *oracle.coef_], abs=tolerance)


def test_redundant_features_are_named_with_what_they_depend_on(save):
    frame = houses().select("size", "age", "y", total=pl.col("size") + pl.col("age"), one=1)
    result = fit(save(frame))
    assert result["dependencies"] == {"total": ["age", "size"], "one": []}
    assert result["coefficients"]["size"] == pytest.approx(2, abs=0.05)


def test_fewer_rows_than_columns_fit_exactly_without_errors(save):
    result = fit(save(houses(2).drop("zone")))
    assert (result["cost"], len(result["unidentified"])) == (0, 2)
    assert set(result["std_errors"].values()) == {None}


def test_a_huge_offset_costs_no_digits(save):
    step = np.arange(5000.0)
    y = 2 * step + np.random.default_rng(0).normal(0, 1e-3, len(step))
    near, far = (fit(save(pl.DataFrame({"x": start + step, "y": y}))) for start in (0, 1.7e12))
    assert far["coefficients"] == near["coefficients"]
    assert far["cost"] == pytest.approx(near["cost"], rel=1e-12)


def test_gaps_are_filled_with_the_mean_of_the_whole_column(save):
    frame = houses().with_columns(pl.when(pl.int_range(pl.len()) % 5 > 0).then("age"))
    filled = frame.with_columns(pl.col("age").fill_null(strategy="mean"))
    assert theta(fit(save(frame), "--fill=mean")) == pytest.approx(theta(fit(save(filled))))


@pytest.mark.parametrize("method", ["normal", *DESCENTS])
def test_format_batches_and_column_order_change_no_bit(save, monkeypatch, method):
    monkeypatch.setattr(spool, "BLOCK_BYTES", 20_000)
    frame, options = houses(3000), ["-czone", "--method", method]
    whole = fit(save(frame, "rows.parquet"), *options)
    monkeypatch.setattr(inputs, "BLOCK", 5000)
    halves = save(frame[:1700, ::-1], "first.csv"), save(frame[1700:], "second.csv")
    assert fit(*halves, *options) == whole


def test_the_unscaled_batch_rule_is_the_textbook_loop(save):
    frame = houses().select("age", "y")
    x, expected, costs = np.c_[np.ones(len(frame)), frame["age"]], np.zeros(2), []
    for _ in range(50):
        expected -= 0.1 * x.T @ (x @ expected - frame["y"].to_numpy()) / len(x)
        costs.append(np.mean((x @ expected - frame["y"].to_numpy()) ** 2) / 2)
    options = ["--method=batch", "--no-scale", "--learning-rate=0.1", "--passes=50", "--json"]
    run = streamfit("fit", save(frame), *options)
    assert theta(run.summary) == pytest.approx(expected, rel=1e-12)
    assert run.summary["costs"] == pytest.approx(costs, rel=1e-12)
    assert "ran out of passes" in run.stderr and not run.summary["converged"]


@pytest.mark.parametrize("method", DESCENTS)
def test_divergence_names_the_learning_rate(save, method):
    error = streamfit("fit", save(houses()), "--method", method, "--learning-rate=5").error
    assert "diverged" in error and "--learning-rate below 5" in error


@pytest.mark.parametrize("method", ["normal", *DESCENTS])
@pytest.mark.parametrize("y", [0.0, 7.0])
def test_a_constant_target_is_fitted(save, method, y):
    result = fit(save(houses(40).with_columns(y=y)), "--method", method)
    assert theta(result) == pytest.approx([y, 0, 0, 0], abs=1e-8)
    assert result["r2"] is None


def test_rejected_rows_are_reported_with_file_line_and_reason(tmp_path):
    (path := tmp_path / "rows.csv").write_text("x,y\n1,2\nword,3\n2,4\n5\n3,6\n")
    run = streamfit("fit", path, "--dead-letters", kept := tmp_path / "kept.jsonl", "--json")
    assert (run.summary["events"], run.summary["rejected"]) == (3, 2)
    assert f"{path} line 3" in run.stderr and "word" in run.stderr
    letters = [json.loads(line) for line in kept.read_text().splitlines()]
    assert [(letter["file"], letter["line"]) for letter in letters] == [
        (str(path), 3),
        (str(path), 5),
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--key=zone"], "--key"),
        (["--learning-rate=0.1"], "--method batch"),
        (["--method=sgd", "--batch-size=4"], "--method minibatch"),
        (["--method=sgd", "--passes=0"], "above 0"),
        (["--loss=huber"], "--loss"),
        (["--l2=-1"], "--l2"),
        (["-yzone"], "zone"),
        (["--derive=none=0*age", "--weight=none"], "weight of 0"),
    ],
)
def test_what_cannot_be_honoured_is_refused(save, options, cause):
    assert cause in streamfit("fit", save(houses(20)), *options).error


def test_memory_does_not_grow_with_the_file(save, monkeypatch):
    monkeypatch.setattr(inputs, "BLOCK", 2**16)
    path = save(houses(20_000))
    fit(path)
    peaks = []
    for copies in (1, 10):
        tracemalloc.start()
        assert fit(*[path] * copies)["events"] == 20_000 * copies
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_the_report_of_one_feature_has_its_line(save, tmp_path):
    fit(save(houses(5000)), "-xsize", "--report", report := tmp_path / "fit.html")
    assert re.search(r'"line": ?\{"x"', report.read_text())


def test_the_table_and_the_report_show_the_fit(save, tmp_path):
    report = tmp_path / "fit.html"
    run = streamfit("fit", save(houses()), "-czone", "--method=batch", "--report", report)
    assert "zone=west" in run.stdout and "pass" in run.stdout
    assert "zone=west" in report.read_text()
