import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from streamfit.batch_fit import spool
from tests.support.commands import streamfit
from tests.support.models import theta
from tests.support.outcomes import FAMILIES

each_loss = pytest.mark.parametrize("loss", FAMILIES)


def orders(loss, rows=2000, intercept=-1.0):
    random = np.random.default_rng(0)
    price, age = random.normal(5000, 800, rows), random.uniform(0, 0.01, rows)
    zone = np.resize(["north", "south", "west"], rows)
    eta = intercept + (price - 5000) / 1000 - 90 * age + 0.7 * (zone == "west")
    mean = FAMILIES[loss].link.inverse(eta)
    y = random.poisson(mean) if loss == "poisson" else random.binomial(1, mean)
    weight = random.integers(0, 4, rows)
    return pl.DataFrame({"price": price, "age": age, "zone": zone, "w": weight, "y": y})


@pytest.fixture
def fit(tmp_path):
    def fit(frame, loss, *options):
        frame.write_parquet(path := tmp_path / "rows.parquet")
        return streamfit("fit", path, f"--loss={loss}", *options)

    return fit


def agrees(result, frame, loss, weights=None):
    """Compare the coefficients that a fit identifies, and their errors, with statsmodels'."""
    known = {name: value for name, value in result["coefficients"].items() if value is not None}
    x = frame.to_dummies("zone", separator="=").select(list(known)).to_numpy()
    if result["intercept"] is not None:
        x, known = np.c_[np.ones(len(x)), x], {"(intercept)": result["intercept"], **known}
    model = sm.GLM(frame["y"].to_numpy(), x, FAMILIES[loss], freq_weights=weights)
    oracle = model.fit(start_params=model.fit(tol=1e-12).params)
    assert result["converged"]
    np.testing.assert_allclose([*known.values()], oracle.params, rtol=1e-9)
    np.testing.assert_allclose([result["std_errors"][n] for n in known], oracle.bse, rtol=1e-9)
    return oracle


@each_loss
@pytest.mark.parametrize("option", ["--intercept", "--no-intercept", "--weight=w"])
def test_it_agrees_with_statsmodels_to_nine_digits(fit, loss, option):
    frame = orders(loss)
    result = fit(frame, loss, "-xprice", "-xage", "-czone", option, "--json").summary
    weights = frame["w"].to_numpy() if "weight" in option else np.ones(len(frame))
    oracle = agrees(result, frame, loss, weights)
    per_event = oracle.deviance / weights.sum()
    assert result["cost"] == pytest.approx(per_event / (2 if loss == "logistic" else 1), rel=1e-9)
    assert (result["events"], result["r2"], result["separation"]) == (2000, None, None)
    if option == "--intercept":
        explained = 1 - oracle.deviance / oracle.null_deviance
        assert result["deviance_explained"] == pytest.approx(explained)
        assert result["dispersion"] == pytest.approx(oracle.pearson_chi2 / oracle.df_resid)


@pytest.mark.parametrize(
    ("loss", "intercept", "option"),
    [
        ("logistic", -7, "--intercept"),
        ("poisson", -6, "--intercept"),
        ("poisson", 14, "--no-intercept"),
    ],
)
def test_rare_outcomes_and_huge_counts_are_fitted(fit, loss, intercept, option):
    frame = orders(loss, 20_000, intercept)
    agrees(fit(frame, loss, "-xprice", "-xage", "-czone", option, "--json").summary, frame, loss)


@each_loss
def test_the_penalty_agrees_with_scikit_learn(fit, loss):
    frame = orders(loss)
    result = fit(frame, loss, "-czone", "--weight=w", "--l2=0.01", "--json").summary
    x = frame.to_dummies("zone", separator="=").select(list(result["coefficients"])).to_numpy()
    exact = {"solver": "newton-cholesky", "tol": 1e-12}
    oracle = PoissonRegressor(alpha=0.01, **exact)
    if loss == "logistic":
        oracle = LogisticRegression(C=1 / (0.01 * frame["w"].sum()), **exact)
    oracle.fit(x, frame["y"], frame["w"])
    np.testing.assert_allclose(theta(result), np.append(oracle.intercept_, oracle.coef_), rtol=1e-6)


@each_loss
def test_a_huge_offset_and_a_redundant_feature_change_no_slope(fit, loss):
    near = orders(loss).select(pl.col("price").round(), "age", "y")
    far = near.with_columns(pl.col("price") + 1.7e12, twice=2 * pl.col("age"))
    expected, found = (fit(frame, loss, "--json").summary for frame in (near, far))
    assert found["dependencies"] == {"twice": ["age"]} and found["converged"]
    for name, slope in expected["coefficients"].items():
        assert found["coefficients"][name] == pytest.approx(slope, rel=1e-11)


@pytest.mark.parametrize("size", [1e9, 1e30])
def test_one_far_row_on_the_right_side_is_no_separation(fit, size):
    frame = orders("logistic").select("price", "age", "y")
    far = pl.concat([frame, pl.DataFrame({"price": size * 1000, "age": 0.0, "y": 1})])
    expected, found = (fit(rows, "logistic", "--json").summary for rows in (frame, far))
    assert found["separation"] is None and found["converged"]
    np.testing.assert_allclose(theta(found), theta(expected), rtol=1e-9)


@each_loss
@pytest.mark.parametrize("zone", ["north", "west"])
def test_a_level_with_only_zeros_is_named_and_the_rest_are_fitted(fit, loss, zone):
    frame = orders(loss).drop("w").with_columns(y=pl.col("y") * (pl.col("zone") != zone))
    run, rest = fit(frame, loss, "-czone", "--json"), frame.filter(pl.col("zone") != zone)
    assert run.summary["separation"] == {"features": [f"zone={zone}"], "rows": 2000 - len(rest)}
    assert "separation" in run.stderr and f"zone={zone}" in run.stderr
    assert run.summary["coefficients"][f"zone={zone}"] is None
    agrees(run.summary, rest, loss)


def test_a_feature_that_settles_some_labels_is_named(fit):
    sizes = np.random.default_rng(1).lognormal(0, 3, 2000) * (np.arange(2000) % 4 == 0)
    frame = orders("logistic").drop("w").with_columns(refund=pl.col("y") * pl.Series(sizes))
    result = fit(frame, "logistic", "-czone", "--json").summary
    assert result["separation"] == {"features": ["refund"], "rows": (frame["refund"] > 0).sum()}
    agrees(result, frame.filter(refund=0), "logistic")


def test_complete_separation_is_an_error_that_a_penalty_cures(fit):
    frame = orders("logistic").select("price", "age", y=pl.col("price") > 5200)
    error = fit(frame, "logistic").error
    assert "complete separation" in error and "from 'price', so" in error and "--l2" in error
    result = fit(frame, "logistic", "--l2=0.001", "--json").summary
    assert result["converged"]
    assert -result["intercept"] / result["coefficients"]["price"] == pytest.approx(5200, abs=5)


@pytest.mark.parametrize(("loss", "label"), [("logistic", 0), ("logistic", 1), ("poisson", 0)])
def test_one_label_alone_is_refused(fit, loss, label):
    frame = orders(loss, 50).select("price", y=label)
    assert f"every label is {label}" in fit(frame, loss).error


def test_labels_may_be_words_and_a_third_is_rejected(fit):
    frame = orders("logistic").select("price", "y")
    words = frame.select("price", y=pl.col("y").replace_strict({0: "ham", 1: "Spam"}))
    words = pl.concat([words, pl.DataFrame({"price": 1.0, "y": "eggs"})])
    found = fit(words, "logistic", "--positive=spam", "--json").summary
    assert found == fit(frame, "logistic", "--json").summary | {"rejected": 1}


def test_overdispersed_counts_get_a_warning_about_the_errors(fit):
    frame = orders("poisson").select("price", "age", "y")
    assert "standard errors" not in fit(frame, "poisson").stderr
    run = fit(frame.with_columns(pl.col("y") * 9), "poisson")
    assert "multiply the standard errors by 3." in run.stderr
    assert "deviance explained" in run.stdout and "R²" not in run.stdout


def test_blocks_and_filled_gaps_give_the_same_fit(fit, monkeypatch):
    gaps = orders("logistic").with_columns(pl.when(pl.int_range(pl.len()) % 5 > 0).then("age"))
    filled = gaps.with_columns(pl.col("age").fill_null(strategy="mean"))
    monkeypatch.setattr(spool, "BLOCK_BYTES", 10_000)
    agrees(fit(gaps, "logistic", "-czone", "--fill=mean", "--json").summary, filled, "logistic")


def test_a_descent_is_refused(fit):
    assert "drop --method" in fit(orders("poisson", 20), "poisson", "--method=sgd").error
