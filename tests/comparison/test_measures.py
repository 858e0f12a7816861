import numpy as np
import pytest
from sklearn import metrics

from streamfit.comparison.measures import Totals

RANDOM = np.random.default_rng(0)
SIGNAL, WEIGHT = RANDOM.normal(size=5000), RANDOM.random(5000)


def figures(loss, y, prediction):
    first, rest = Totals(loss), Totals(loss)
    first.add(y[:100], WEIGHT[:100], prediction[:100])
    rest.add(y[100:], WEIGHT[100:], prediction[100:])
    return {name: value for name, value in (first + rest).figures().items() if value is not None}


def test_the_measures_of_counts_are_scikit_learn_s():
    mean = np.exp(SIGNAL)
    y = np.random.default_rng(1).poisson(mean).astype(float)
    oracles = {
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "deviance": metrics.mean_poisson_deviance,
    }
    expected = {name: oracle(y, mean, sample_weight=WEIGHT) for name, oracle in oracles.items()}
    assert figures("poisson", y, mean) == pytest.approx(expected)


@pytest.mark.parametrize("offset", [0, -6])
def test_the_measures_of_yes_and_no_are_scikit_learn_s(offset):
    chance = 1 / (1 + np.exp(-SIGNAL - offset))
    y = (np.random.default_rng(1).random(5000) < chance).astype(float)
    found, weighted = figures("logistic", y, chance), {"sample_weight": WEIGHT}
    assert found["log_loss"] == pytest.approx(metrics.log_loss(y, chance, **weighted))
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(y, chance > 0.5, **weighted))
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(y, chance, **weighted), abs=1e-4)


def test_one_class_alone_has_no_auc():
    assert "auc" not in figures("logistic", np.zeros(5000), np.full(5000, 0.1))
