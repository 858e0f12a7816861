import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from streamfit.comparison.significance import CostSeries, judge, t_tail


def series(errors):
    costs = CostSeries()
    costs.add(errors**2, np.ones(len(errors)))
    return costs


def share_called_real(persistence, sizes, trials=200):
    """How often the worst of some tries is called worse, if their errors have these sizes."""
    random, found = np.random.default_rng(0), 0
    for _ in range(trials):
        errors = lfilter([1], [1, -persistence], random.normal(size=(len(sizes), 5000)))[:, 1000:]
        ranked = sorted(errors * np.c_[sizes], key=lambda each: each @ each)
        found += judge(series(ranked[-1]), series(ranked[0]), len(sizes))[0] == "worse"
    return found / trials


@pytest.mark.parametrize(("persistence", "tries"), [(0, 2), (0.9, 2), (0.99, 2), (0.9, 5)])
def test_equally_good_tries_seldom_differ_even_if_errors_persist(persistence, tries):
    assert share_called_real(persistence, [1] * tries) <= 0.08


@pytest.mark.parametrize(("persistence", "size"), [(0, 1.1), (0.9, 1.3)])
def test_a_real_gap_is_found(persistence, size):
    assert share_called_real(persistence, [1, size]) >= 0.95


def test_one_huge_error_is_no_proof_and_hides_none():
    errors, spike = np.random.default_rng(0).normal(size=(2, 4000)), 1e6 * (np.arange(4000) == 9)
    assert judge(series(errors[0] + spike), series(errors[1]), 2)[0] == "noise"
    assert judge(series(2 * errors[0] + spike), series(errors[1]), 2)[0] == "worse"


def test_the_stretches_do_not_depend_on_the_batches():
    costs, weights = np.random.default_rng(0).random((2, 10_001))
    whole, pieces = CostSeries(), CostSeries()
    whole.add(costs, weights)
    for rows in np.split(np.arange(10_001), [1, 7, 2047, 2050, 9000]):
        pieces.add(costs[rows], weights[rows])
    means, ends = pieces.stretches(16)
    assert means == pytest.approx(whole.stretches(16)[0]) and ends[-1] == 10_001
    last = slice(ends[-2], None)
    assert means[-1] == pytest.approx(np.average(costs[last], weights=weights[last]))


@pytest.mark.parametrize("degrees", [1, 4, 15, 40])
def test_the_tail_of_t_is_that_of_scipy(degrees):
    for t in -np.inf, -3, 0, 0.1, 2, 8, 1e3, 1e6, np.inf:
        assert t_tail(t, degrees) == pytest.approx(stats.t.sf(t, degrees), rel=1e-10, abs=0)
