"""Unusual features: wild ones give no absurd prediction, and real ones keep the linear answer."""

import numpy as np
import pytest

from tests.support.dirt import A, Replay, clean


@pytest.mark.parametrize("value", [-127, 0, 9999, 1e100, -1e100])
def test_a_wild_feature_is_named_and_imputed_with_a_wide_interval(value):
    model = Replay(clean(3000))
    _, usual_width, unusual = model.ask(20, 21)
    assert unusual == []
    prediction, width, unusual = model.ask(value, 21)
    assert prediction == pytest.approx(72, abs=0.3)
    assert unusual == [0]
    assert 20 * usual_width < width < 30


def test_all_wild_features_are_named():
    prediction, _, unusual = Replay(clean(3000)).ask(1e9, -1e9)
    assert prediction == pytest.approx(70, abs=0.3)
    assert unusual == [0, 1]


def test_a_wild_feature_is_imputed_from_those_that_it_goes_with():
    rows = clean(3000)
    rows[:, A] = rows[:, 1] + (rows[:, A] - 20) / 10
    rows[:, -1] = 10 + rows[:, A] + 2 * rows[:, 1]
    assert Replay(rows).ask(65535, 22)[0] == pytest.approx(76, abs=0.2)


@pytest.mark.parametrize("make", [np.random.Generator.uniform, np.random.Generator.normal])
def test_twice_the_range_is_extrapolated(make):
    rng = np.random.default_rng(0)
    x = make(rng, size=(3000, 2))
    model = Replay(np.c_[x, x @ [3, 1] + rng.normal(size=3000) / 10])
    far = x[:, 0].max() + np.ptp(x[:, 0])
    assert model.ask(far, 0.5)[0] == pytest.approx(3 * far + 0.5, rel=0.02)


def test_values_that_are_possible_alone_but_not_together():
    rng = np.random.default_rng(0)
    size = rng.uniform(0, 10, 5000)
    weight = size + rng.normal(size=5000) / 4
    price = 100 + 90 * weight - 80 * size + rng.normal(size=5000)
    model = Replay(np.c_[size, weight, price])
    prediction, width, unusual = model.ask(0, 9.5)  # The linear answer is 955.
    assert price.min() < prediction < price.max()
    assert width > 50
    assert unusual
    assert model.ask(9.5, 9.5)[2] == []


@pytest.mark.parametrize("seed", range(3))
def test_a_heavy_tail_whose_relation_holds_is_believed(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 1.5, 10_000)
    model = Replay(np.c_[x, 3 * x + rng.normal(size=len(x))])
    assert model.cost(slice(1000, None)) < 0.52
    assert model.ask(5 * x.max())[0] == pytest.approx(15 * x.max(), rel=0.01)
    assert model.ask(1e9)[0] < 3 * x.max()


@pytest.mark.parametrize("value", [-127, 0, 9999])
@pytest.mark.parametrize("share", [0.005, 0.03, 0.1])
@pytest.mark.parametrize("first", [0, 2, 500])
def test_a_code_that_keeps_coming_leaves_the_slope_alone(value, share, first):
    rows = clean(6000)
    is_code = np.random.default_rng(1).random(6000) < share
    is_code[:first], is_code[first] = False, True
    rows[is_code, A] = value
    model, late = Replay(rows), np.arange(6000) >= 1000
    assert model.slopes == pytest.approx([1, 2], abs=0.01)
    assert model.cost(late & ~is_code) < 0.0055
    assert model.cost(late & is_code) < 0.8
    assert (model.predictions.unusual[late, 1] == is_code[late]).all()


@pytest.mark.parametrize(("effect", "slope"), [(2, 0.02), (100, 1), (20, 1)])
@pytest.mark.parametrize("first", [0, 300])
def test_a_zero_that_means_off_is_learned(effect, slope, first):
    rng = np.random.default_rng(0)
    is_on = (rng.random(8000) > 0.3) | (np.arange(8000) < first)
    reading = rng.normal(size=8000)
    x, y = is_on * (100 + reading), is_on * (effect + slope * reading) + rng.normal(size=8000)
    least = np.mean((np.polyval(np.polyfit(x, y, 1), x) - y)[4000:] ** 2) / 2
    assert Replay(np.c_[x, y]).cost(slice(4000, None)) < 1.03 * least


def test_a_feature_that_only_jittered_gives_a_sane_prediction_when_it_steps():
    rng = np.random.default_rng(0)
    a, b = np.repeat([1.0, 2.0], [1000, 200]) + rng.normal(size=1200) * 1e-9, rng.normal(size=1200)
    model = Replay(np.c_[a, b, 4 * a + 2 * b + rng.normal(size=1200) / 10])
    found = model.predictions
    assert model.errors[1000] == pytest.approx(-4, abs=0.5)
    assert found.upper[1000] - found.value[1000] > 4
    assert abs(model.errors[1002:]).max() < 0.5


@pytest.mark.parametrize("period", [300, 1500])
def test_a_rare_flag_with_a_huge_effect_is_no_fault(period):
    rng = np.random.default_rng(0)
    flag = np.arange(10_000) % period >= period - period // 60
    model = Replay(np.c_[flag, 50 * flag + rng.normal(size=10_000)])
    assert model.cost(slice(5000, None)) < 0.55
    assert model.bursts == []


def test_the_textbook_rule_believes_everything():
    model = Replay(clean(3000) - [20, 20, 0], optimizer="plain", learning_rate=0.01)
    prediction, _, unusual = model.ask(1e6, 0)
    assert prediction == pytest.approx(1e6, rel=0.03)
    assert unusual == []


def test_a_zero_that_labels_have_contradicted_is_imputed_though_it_is_not_far_out():
    rng = np.random.default_rng(0)
    humidity = rng.uniform(10, 100, 3000)
    rows = np.c_[humidity, humidity / 4 + rng.normal(size=3000) / 10]
    rows[2900] = 0, 14
    prediction, _, unusual = Replay(rows).ask(0)
    assert (prediction, unusual) == (pytest.approx(55 / 4, abs=1), [0])


@pytest.mark.parametrize("night", [30, 100, 200])
def test_a_model_that_began_at_night_follows_the_dawn(night):
    rng = np.random.default_rng(0)
    sun = 0.1 + np.maximum(np.arange(night + 60) - night, 0) * 4 + rng.random(night + 60) / 10
    model = Replay(np.c_[sun, sun / 2 + rng.random(len(sun)) / 10])
    assert abs(model.errors[night + 15 :]).max() < 5
    assert model.bursts == []


def test_a_conflict_is_found_among_many_features():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 40))
    x[:, 1] = x[:, 0] + x[:, 1] / 10
    model = Replay(np.c_[x, x.sum(1) + rng.normal(size=5000)])
    assert model.ask(2, -2, *x[0, 2:])[2] == [0, 1]
    assert model.ask(2, 2, *x[0, 2:])[2] == []
