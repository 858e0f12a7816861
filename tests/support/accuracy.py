"""The real streams, and how predictions are scored on them and on the scenarios."""

import functools
import json

import numpy as np
import pandas as pd

from streamfit.events import Events
from streamfit.model.state import RECORD_SIZE, PredictionRecord
from tests.support import scenarios
from tests.support.models import models_for
from tests.support.shared import DATA

STREAMS = ("bike", "air", "beijing", "metro", "seoul", "tetouan", "turbine")
DIALECTS = {"air": {"sep": ";", "decimal": ","}, "seoul": {"encoding": "cp1252"}}


@functools.cache
def description(name):
    return json.loads((DATA / "streams" / "streams.json").read_text())[name]


@functools.cache
def stream(name, target=None, features=None):
    """The complete rows of a stream, as (x, y)."""
    about = description(name)
    frames = [pd.read_csv(DATA / "streams" / f, **DIALECTS.get(name, {})) for f in about["files"]]
    table = pd.concat(frames)[[*(features or about["features"]), target or about["target"]]]
    rows = table.replace(float(about.get("na", "nan")), np.nan).dropna().to_numpy(float)
    return rows[:, :-1].copy(), rows[:, -1].copy()


def cost(predictions, y):
    """J as the peers were scored: without the first 100 events and the two worst."""
    return np.sort((predictions - y)[100:] ** 2)[:-2].mean() / 2


def best_peer_cost(name):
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
