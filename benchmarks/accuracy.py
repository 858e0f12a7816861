"""The default learner beside the peers' published costs, and on streams with a known truth."""

import numpy as np

from benchmarks.measure import heading, row
from tests.support import accuracy, scenarios
from tests.support.accuracy import STREAMS, cost, coverage, stream, with_late_labels

PEERS = {
    "River": ("river",),
    "Vowpal Wabbit": ("vw", "vw_coin"),
    "polars-online": ("polars_online_sgd", "polars_online_ewridge_best"),
}
SEEDS = range(20)

# Targets that played no part in choosing the learner's constants, with each stream's features.
HELD_OUT = (
    ("bike", "casual"),
    ("bike", "registered"),
    ("air", "NOx(GT)"),
    ("air", "NO2(GT)"),
    ("air", "C6H6(GT)"),
    ("turbine", "CO"),
)


def rmse(half_square):
    return f"{np.sqrt(2 * half_square):,.4g}"


def real_streams():
    heading("RMSE", "streamfit", "θ alone", *PEERS, "last label", "cost / best peer's")
    ratios = []
    for name in STREAMS:
        (x, y), about = stream(name), accuracy.description(name)
        predictions, without_level = with_late_labels(x, y, 1)
        ours = cost(predictions.value, y)
        ratios.append(ours / accuracy.best_peer_cost(name))
        peers = (min(about["rmse"][key] for key in keys) for keys in PEERS.values())
        others = (f"{value:,.4g}" for value in (*peers, about["rmse_repeat_last_label"]))
        row(name, rmse(ours), rmse(cost(without_level, y)), *others, f"{ratios[-1]:.3f}")
    row("geometric mean (at most 0.35)", *[""] * 6, f"{np.exp(np.log(ratios).mean()):.3f}")


def robustness():
    late = "labels 100 late: cost / θ alone's"
    heading("stream", "median gap", "coverage", late, "coverage, late", "cost after outliers")
    for name in STREAMS:
        x, y = stream(name)
        predictions, without_level = with_late_labels(x, y, 100)
        row(
            name,
            f"{accuracy.median_gap(x, y):.2f}",
            f"{coverage(with_late_labels(x, y, 1)[0], y):.1%}",
            f"{cost(predictions.value, y) / cost(without_level, y):.3f}",
            f"{coverage(predictions, y):.1%}",
            f"{accuracy.cost_after_outliers(x, y, seed=1):.3f}",
        )


def recent_least_squares(x, y, half_life):
    """The kind of peer that was best on the real streams: a ridge fit to fading moments."""
    rows, predictions = np.c_[np.ones(len(y)), (x - x.mean(0)) / x.std(0)], np.zeros(len(y))
    products, targets = np.zeros((rows.shape[1],) * 2), np.zeros(rows.shape[1])
    for i, values in enumerate(rows):
        predictions[i] = values @ np.linalg.solve(products + np.eye(len(values)) / 100, targets)
        products = 0.5 ** (1 / half_life) * products + np.outer(values, values)
        targets = 0.5 ** (1 / half_life) * targets + values * y[i]
    return predictions


def held_out():
    heading(
        "held-out RMSE", "streamfit", "best fading ridge", "last label", "median gap", "coverage"
    )
    for name, target in HELD_OUT:
        x, y = stream(name, target)
        predictions = with_late_labels(x, y, 1)[0]
        ridge = min(cost(recent_least_squares(x, y, life), y) for life in (20, 100, 1000))
        costs = cost(predictions.value, y), ridge, cost(np.r_[0, y[:-1]], y)
        checks = f"{accuracy.median_gap(x, y):.2f}", f"{coverage(predictions, y):.1%}"
        row(f"{name}: {target}", *map(rmse, costs), *checks)


def steady():
    heading("scenario", f"cost / least squares', median of {len(SEEDS)} seeds", "coverage")
    for name in (*scenarios.STEADY, *scenarios.DRIFTING):
        ratios, covered = zip(*(accuracy.steady(name, seed) for seed in SEEDS), strict=True)
        row(name, f"{np.median(ratios):.3f}", f"{min(covered):.1%} to {max(covered):.1%}")


if __name__ == "__main__":
    real_streams()
    robustness()
    held_out()
    steady()
