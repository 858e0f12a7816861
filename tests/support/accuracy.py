"""The real streams, and how predictions are scored on them and on the scenarios."""

import functools
import json

import numpy as np
import pandas as pd

from streamfit.events import Events
from streamfit.model.state import RECORD_SIZE, PredictionRecord
from tests.support import scenarios
from tests.support.models import levels_of, models_for
from tests.support.shared import DATA

STREAMS = ("bike", "air", "beijing", "metro", "seoul", "tetouan", "turbine")
DIALECTS = {"air": {"sep": ";", "decimal": ","}, "seoul": {"encoding": "cp1252"}}
HOURS = {
    "bike": lambda rows: rows.hr,
    "seoul": lambda rows: rows.Hour,
    "metro": lambda rows: rows.date_time.str[11:13],
}
SENSORS = ("AT", "AP", "AH", "AFDP", "GTEP", "TIT", "TAT", "CDP")
"""Those of the turbine from which its energy yield, TEY, is predicted."""


@functools.cache
def description(name):
    return json.loads((DATA / "streams" / "streams.json").read_text())[name]


@functools.cache
def table(name):
    files = description(name)["files"]
    return pd.concat(pd.read_csv(DATA / "streams" / f, **DIALECTS.get(name, {})) for f in files)


@functools.cache
def stream(name, target=None, features=None):
    """The complete rows of a stream, as (x, y)."""
    about = description(name)
    columns = table(name)[[*(features or about["features"]), target or about["target"]]]
    rows = columns.replace(float(about.get("na", "nan")), np.nan).dropna().to_numpy(float)
    return rows[:, :-1].copy(), rows[:, -1].copy()


def cost(predictions, y):
    """J of every event after the first 100."""
    return np.mean((predictions - y)[100:] ** 2) / 2


def last_label_cost(y):
    return cost(np.r_[0, y[:-1]], y)


def best_peer_cost(name):
    """The peers' figures leave out their two worst errors, which can only flatter them."""
    return min(description(name)["rmse"].values()) ** 2 / 2


def coverage(predictions, y):
    return np.mean(((predictions.lower <= y) & (y <= predictions.upper))[100:])


def with_late_labels(x, y, delay, **options):
    """Predict each event, and learn it just before the event `delay` later is predicted.

    Return the predictions, and what they would have been without the level.
    """
    count = len(y)
    order = np.argsort(np.r_[np.arange(count), np.arange(count) + delay - 0.5], kind="stable")
    rows, asked = order % count, order < count
    records = np.zeros((count, RECORD_SIZE))
    events = Events(x[rows], np.where(asked, np.nan, y[rows]))
    predictions = models_for(x, **options).learn(events, records, rows).predictions
    return predictions[asked], records[:, PredictionRecord.without_level.offset // 8]


def coverage_by_hour(name):
    """With the hour as a category: the coverage of all events, and that of each hour."""
    (x, y), hours = stream(name), HOURS[name](table(name)).to_numpy()
    events = Events(x, y, categories=(levels_of(hours),))
    found = models_for(x, ("hour",)).learn(events).predictions
    covered = pd.Series((found.lower <= y) & (y <= found.upper))[100:]
    return covered.mean(), covered.groupby(hours[100:]).mean()


def share_of_true_widths(seed):
    """On a steady stream with normal noise, the share of intervals within 10% of the true one."""
    made = scenarios.make("gaussian", 40_000, seed)
    found = models_for(made.x).learn(Events(made.x, made.y)).predictions
    return np.mean(abs((found.upper - found.lower)[100:] / (2 * 1.645) - 1) < 0.1)


def flights_rmse(features=("dep_delay",), categories=()):
    flights = pd.read_csv(DATA / "tables" / "flights.csv.gz")
    x, y = flights[list(features)].to_numpy(float), flights.arr_delay.to_numpy(float)
    events = Events(x, y, categories=tuple(levels_of(flights[name]) for name in categories))
    return np.sqrt(np.mean((models_for(x, categories).learn(events).predictions.value - y) ** 2))


def dead_for_a_day(field, places=range(1600, 35_700, 1790)):
    """Make a field of the turbine read 0 for 24 events, at each of 20 places in turn.

    Give the events that it took to raise a burst alarm for that field, and then how many times the
    clean run's the next day's RMSE was, and the next 1,000 events' cost.
    """
    x, y = stream("turbine", "TEY", SENSORS)
    clean, column = (
        models_for(x).learn(Events(x, y)).predictions.value,
        (*SENSORS, "TEY").index(field),
    )
    name, results = "y" if field == "TEY" else f"x{column + 1}", []
    for at in places:
        rows = np.c_[x, y][: at + 1024]
        rows[at : at + 24, column] = 0
        outcome = models_for(x).learn(Events(rows[:, :-1], rows[:, -1]))
        bursts = [a for _, a in outcome.alarms if a.kind == "burst" and a.event > at]
        delay = min((a.event - at for a in bursts if a.moved[0].feature == name), default=np.inf)
        ours, usual = (
            (p[: at + 1024] - rows[:, -1])[at + 24 :] ** 2
            for p in (outcome.predictions.value, clean)
        )
        results.append(
            (delay, np.sqrt(ours[:24].sum() / usual[:24].sum()), ours.sum() / usual.sum())
        )
    return np.transpose(results)


def median_gap(x, y):
    models, gaps = models_for(x), []
    for start in range(0, len(y), 100):
        models.learn(Events(x[start : start + 100], y[start : start + 100]))
        gaps.append(models.overview().gap[0])
    return np.nanmedian(gaps)


def cost_after_outliers(x, y, seed=0):
    """Put an outlier in one row of 2,000. Give the cost of the rest, over their cost without."""
    rng, spoiled = np.random.default_rng(seed), x.copy()
    rows = rng.choice(len(y), len(y) // 2000, replace=False)
    columns = rng.integers(x.shape[1], size=len(rows))
    spoiled[rows, columns] += x.std(0)[columns] * 10 ** rng.uniform(1, 9, len(rows))
    clean = np.delete(np.arange(len(y)), rows)
    after, before = (models_for(x).learn(Events(v, y)).predictions.value for v in (spoiled, x))
    return cost(after[clean], y[clean]) / cost(before[clean], y[clean])


def steady(name, seed):
    """The second half's cost over that of whole-stream least squares, and the coverage."""
    made = scenarios.make(name, 40_000, seed)
    predictions = models_for(made.x).learn(Events(made.x, made.y)).predictions
    design = np.c_[np.ones(len(made.y)), (made.x - made.x.mean(0)) / made.x.std(0)]
    best = design @ np.linalg.lstsq(design, made.y)[0]
    ours, theirs = (np.mean((p - made.y)[20_000:] ** 2) for p in (predictions.value, best))
    return ours / theirs, coverage(predictions, made.y)
