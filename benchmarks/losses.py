"""Logistic and Poisson regression on made-up streams, beside maximum likelihood.

python -m benchmarks.losses [steady|alarms]
"""

import sys

import numpy as np

from benchmarks.measure import heading, row
from streamfit.model.loss import costs
from tests.support.outcomes import KINDS, stream

STEADY_EVENTS, QUIET_EVENTS = 200_000, 2_000_000
SEEDS = range(10)


def steady():
    """Every event is scored, against a fit that has seen them all. The worst of three seeds."""
    heading(
        *(f"{STEADY_EVENTS:,} events", "cost / maximum likelihood's", "without the first 1%"),
        *("window, in standard errors", "calibration", "coverage"),
    )
    for name, kind in KINDS.items():
        figures = [_figures(name, seed) for seed in range(3)]
        ratio, later, distance, off, coverage = np.transpose(figures)
        last = (
            (f"{off.max():.4f}", "") if kind.loss == "logistic" else ("", f"{coverage.min():.1%}")
        )
        row(name, f"{ratio.max():.4f}", f"{later.max():.4f}", f"{distance.max():.2f}", *last)


def _figures(name, seed):
    made = stream(name, STEADY_EVENTS, seed)
    models, outcome = made.learned()
    summary, predictions = models.summary(None), outcome.predictions.value
    ours, theirs = (costs(made.loss, made.y, p) for p in (predictions, made.best()[1]))
    return (
        ours.sum() / theirs.sum(),
        ours[STEADY_EVENTS // 100 :].sum() / theirs[STEADY_EVENTS // 100 :].sum(),
        made.window_distance(summary["window"]),
        made.miscalibration(predictions),
        summary["cost"]["coverage"] or np.nan,
    )


def alarms():
    heading(
        *("stream", f"alarms in {QUIET_EVENTS:,} steady events"),
        *(f"a doubled slope is named first, of {len(SEEDS)}", "median delay"),
    )
    for name in KINDS:
        false = stream(name, QUIET_EVENTS).learned()[1].alarms
        start, delays = 1_000_000 if "1,000" in name else 50_000, []
        for seed in SEEDS:
            made = stream(name, start * 3 // 2, seed, doubles_at=start)
            raised = (alarm for _, alarm in made.learned()[1].alarms if alarm.event > start)
            first = next((alarm for alarm in raised if alarm.kind == "coefficients"), None)
            if first and first.moved[0].feature == "x1":
                delays.append(first.event - start)
        row(name, len(false), len(delays), f"{np.median(delays):,.0f}" if delays else "")


if __name__ == "__main__":
    for part in steady, alarms:
        if not sys.argv[1:] or part.__name__ in sys.argv[1:]:
            part()
