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
        others = *(f"{value:,.4g}" for value in peers), rmse(accuracy.last_label_cost(y))
        row(name, rmse(ours), rmse(cost(without_level, y)), *others, f"{ratios[-1]:.3f}")
    row("geometric mean", *[""] * 6, f"{np.exp(np.log(ratios).mean()):.3f}")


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


def dead_sensors():
    heading("reads 0", "flagged within 5", "next day's RMSE, median", "worst", "next 1,000, worst")
    for field in ("TEY", *accuracy.SENSORS):
        delays, day, thousand = accuracy.dead_for_a_day(field)
        ratios = (f"{ratio:.2f}" for ratio in (np.median(day), day.max(), thousand.max()))
        row(field, f"{(delays <= 5).sum()} of {len(delays)}", *ratios)


def intervals():
    heading("stream", "coverage", "lowest hour", "highest hour")
    for name in accuracy.HOURS:
        overall, by_hour = accuracy.coverage_by_hour(name)
        row(name, *(f"{share:.1%}" for share in (overall, by_hour.min(), by_hour.max())))
    shares = [accuracy.share_of_true_widths(seed) for seed in SEEDS]
    heading("steady stream", "all seeds", "worst seed")
    row("widths within 10% of the true one", f"{np.mean(shares):.1%}", f"{min(shares):.1%}")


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
        costs = cost(predictions.value, y), ridge, accuracy.last_label_cost(y)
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
    dead_sensors()
    intervals()
    held_out()
    steady()
