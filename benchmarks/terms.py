"""The accuracy of terms and losses through `streamfit replay`, beside the peers.

python -m benchmarks.terms [PART...]   runs the parts whose names hold one of these words, or all

`tables`, `forecasts`, `categories`, `steady` and `yes_no` run only streamfit, beside figures that
come with the data. The others also run peers, whose predictions are kept for the next time.
"""

import functools
import itertools
import sys

import numpy as np
import pandas as pd

from benchmarks import peer_predictions as peers
from benchmarks.measure import heading, row
from tests.support import datasets, scenarios
from tests.support.datasets import Dataset, published, replayed

AUTO = "--auto-terms"
HOURS = {"next": 0, "24h": 24}


def figures(*values):
    return [f"{value:,.4g}" if value < 1000 else f"{value:,.0f}" for value in values]


def geometric_mean(values):
    return np.exp(np.log(values).mean())


def tables():
    heading("RMSE", "plain", AUTO, "best published", "ratio")
    for name in "bike", "fried", "abalone":
        data, best = datasets.table(name), published()["published"][name]
        plain, ours = (data.rmse(replayed(data, *options).prediction) for options in ((), (AUTO,)))
        row(name, *figures(plain, ours, best), f"{ours / best:.3f}")


@functools.cache
def forecast(name, ahead):
    horizon = [f"--horizon={ahead}"] if HOURS[ahead] else []
    return replayed(datasets.stream(name), AUTO, *horizon)


def cost_ratios(peer, measured):
    """A table of all streams. `measured` gives the scored rows, and the peer's RMSE on them."""
    heading("RMSE", "ahead", AUTO, peer, "cost ratio", "coverage")
    ratios = []
    for ahead, name in itertools.product(HOURS, datasets.FORECASTS):
        (data, theirs), predicted = measured(name, ahead), forecast(name, ahead)
        ours, coverage = data.rmse(predicted.prediction), data.coverage(predicted)
        ratios.append((ours / theirs) ** 2)
        row(name, ahead, *figures(ours, theirs), f"{ratios[-1]:.3f}", f"{coverage:.1%}")
    row("geometric mean", "", "", "", f"{geometric_mean(ratios):.3f}", "")


def forecasts():
    def measured(name, ahead):
        return datasets.stream(name), published()["forecast"][name][ahead]

    cost_ratios("LightGBM every 14 days", measured)


def nightly():
    def measured(name, ahead):
        theirs = peers.nightly(name, HOURS[ahead], peers.NIGHTS)
        days = datasets.stream(name).where(~np.isnan(theirs))
        return days, days.rmse(theirs)

    cost_ratios(f"LightGBM nightly, on {peers.NIGHTS} days", measured)


def categories():
    heading("RMSE with -c", "streamfit", "River", "Vowpal Wabbit", "Vowpal Wabbit --coin")
    for name, data in ("flights", datasets.flights()), ("insteval", datasets.insteval()):
        theirs = (published()["many_levels"][name][peer] for peer in ("river", "vw", "vw_coin"))
        row(name, f"{data.rmse(replayed(data).prediction):.5g}", *theirs)


def landed():
    """LightGBM has no model on the first day, so all are also scored without that."""
    data = datasets.flights()
    later = data.where(~np.isnan(peers.flights_nightly("zero")))
    heading("RMSE on flights, with labels at landing", "every event", "after the first day")
    for name, predictions in {
        "streamfit": datasets.replayed_with_labels_at_landing(data).prediction,
        f"streamfit {AUTO}": datasets.replayed_with_labels_at_landing(data, AUTO).prediction,
        "River": peers.flights_online("river"),
        "Vowpal Wabbit": peers.flights_online("vw"),
        "Vowpal Wabbit --coin": peers.flights_online("vw_coin"),
    }.items():
        row(name, *figures(data.rmse(predictions), later.rmse(predictions)))
    for name, start in ("", "zero"), (", learning the change from dep_delay", "dep_delay"):
        row(f"LightGBM nightly{name}", "", *figures(later.rmse(peers.flights_nightly(start))))


def steady():
    """Least squares is fitted to the whole stream, and scored on the very same events."""
    heading(f"steady linear stream, {AUTO}", "events", "cost / least squares'", "alarms")
    for count in 40_000, 2_000_000:
        made = scenarios.make("gaussian", count, seed=0)
        features = tuple(f"f{i}" for i in range(made.x.shape[1]))
        data = Dataset(pd.DataFrame(made.x, columns=features).assign(y=made.y), features)
        design = np.c_[np.ones(count), (made.x - made.x.mean(0)) / made.x.std(0)]
        best, predicted = design @ np.linalg.lstsq(design, made.y)[0], replayed(data, AUTO)
        [model] = predicted.attrs["summary"]["models"]
        ratio = (data.rmse(predicted.prediction) / data.rmse(best)) ** 2
        row("normal noise", f"{count:,}", f"{ratio:.4f}", model["alarm_count"])


def yes_no():
    heading(AUTO, "log loss", "best peer's", "ratio", "accuracy", "best published")
    elec, ratios = datasets.table("elec"), []

    def measured(name, data, *options):
        ours = replayed(data, "--loss=logistic", AUTO, *options).prediction
        theirs = published()["yes_no"][name.split()[0].lower()]
        losses = data.log_loss(ours), theirs["log_loss"]
        accuracies = f"{data.accuracy(ours):.4f}", theirs.get("accuracy", "")
        row(name, *figures(*losses), f"{losses[0] / losses[1]:.3f}", *accuracies)
        return losses[0] / losses[1]

    for name in "Phishing", "Bananas":
        ratios.append(measured(name, datasets.from_river(name)))
    ratios += (
        measured("elec", elec),
        measured("flights over 15 minutes late", datasets.late_flights()),
    )
    row("geometric mean", "", "", f"{geometric_mean(ratios):.3f}", "", "")
    measured("elec with lags", elec, *(f"--lag={name}:1" for name in ("y", *elec.features)))


def counts():
    """Scored after the first 28 days, on which the peer is first fitted."""
    heading(f"bike, --loss poisson {AUTO}", "deviance", "LightGBM's", "ratio", "lowest prediction")
    for form, data in ("table", datasets.table("bike")), ("stream", datasets.stream("bike")):
        theirs, ours = (
            peers.poisson_on_bike(form),
            replayed(data, "--loss=poisson", AUTO).prediction,
        )
        deviances = list(map(data.where(~np.isnan(theirs)).deviance, (ours, theirs)))
        row(form, *figures(*deviances), f"{deviances[0] / deviances[1]:.3f}", *figures(ours.min()))


def untuned():
    """The peer has no model for the first twentieth, so the last two columns leave that out."""
    heading("not tuned on", "measure", "plain", AUTO, "LightGBM", f"{AUTO} on the same events")
    for name, (load, loss) in peers.UNTUNED.items():
        data, theirs = load(), peers.untuned(name)
        title, score = (
            ("RMSE", Dataset.rmse) if loss == "squared" else ("log loss", Dataset.log_loss)
        )
        plain, ours = (replayed(data, f"--loss={loss}", *more).prediction for more in ((), (AUTO,)))
        later = data.where(~np.isnan(theirs))
        scores = score(data, plain), score(data, ours), score(later, theirs), score(later, ours)
        row(name, title, *figures(*scores))


PARTS = tables, forecasts, nightly, categories, landed, steady, yes_no, counts, untuned

if __name__ == "__main__":
    for part in PARTS:
        if not sys.argv[1:] or any(word in part.__name__ for word in sys.argv[1:]):
            part()
