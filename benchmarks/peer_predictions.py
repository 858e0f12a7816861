"""What the peers predict for the real data sets, with NaN where they have no prediction.

They take ten minutes in all, so each result is kept in `.cache/peers`. Delete that to run them
again.
"""

import functools
import json
import tempfile

import numpy as np
import pandas as pd

from benchmarks import measure
from benchmarks.peers import refitted
from benchmarks.peers.refitted import DAY
from tests.support import datasets

CACHE = measure.ROOT / ".cache" / "peers"
NIGHTS = 50
"""Refitting on each night of the six streams would take an hour, so this many are drawn."""
REFITS = 20


def cached(function):
    @functools.wraps(function)
    def load(*arguments):
        path = CACHE / ("-".join(map(str, [function.__name__, *arguments])) + ".npy")
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            np.save(path, function(*arguments))
        return np.load(path)

    return load


def scored_days(data):
    return data.rows.time[data.scored].dt.floor("D").unique()


@cached
def nightly(name, hours_ahead, nights):
    """LightGBM on some days of a stream, each from a fit to the whole history before it."""
    data = datasets.stream(name)
    days = scored_days(data)
    drawn = np.random.default_rng(0).permutation(len(days))[:nights]
    return refitted.forecasts(data, pd.Timedelta(hours=hours_ahead), days[drawn], DAY)


@cached
def poisson_on_bike(form):
    """Poisson LightGBM, refitted every 14 days, on the `table` or on the `stream` with its lags."""
    stream, table = datasets.stream("bike"), datasets.table("bike")
    starts, length, time = scored_days(stream)[::14], 14 * DAY, stream.rows.time.to_numpy()
    if form == "stream":
        return refitted.forecasts(stream, pd.Timedelta(0), starts, length, "poisson")
    periods = ((time < at, (at <= time) & (time < at + length)) for at in starts)
    return refitted.refitted(refitted.inputs(table), table.y, periods, "poisson")


@cached
def flights_nightly(start):
    """LightGBM, refitted at 4 each morning in New York on all the flights that have landed.

    It starts from `zero`, or from `dep_delay`, which spares its trees from building that slope.
    """
    data = datasets.flights()
    departed, landed = data.rows.departed, data.rows.landed
    mornings = (departed - pd.Timedelta(hours=8)).dt.floor("D") + pd.Timedelta(hours=8)
    periods = (((landed < at).to_numpy(), (mornings == at).to_numpy()) for at in mornings.unique())
    offset = 0.0 if start == "zero" else data.rows[start].to_numpy(float)
    return refitted.refitted(refitted.inputs(data), data.y, periods, start=offset)


@cached
def flights_online(peer):
    data = datasets.flights()
    events = [
        {
            "x": {name: row[name] for name in data.features},
            "levels": [f"{name}={row[name]}" for name in data.categories],
            "y": row["y"],
            "asked": row["departed"].value,
            "known": row["landed"].value,
        }
        for row in data.rows.to_dict("records")
    ]
    with tempfile.NamedTemporaryFile("w") as file:
        print(json.dumps(events), file=file, flush=True)
        return measure.peer("online", "late_labels", peer, file.name).summary


UNTUNED = {
    "turbine, NOX": (lambda: datasets.stream("turbine"), "squared"),
    "turbine, CO": (lambda: datasets.stream("turbine", "CO"), "squared"),
    "diabetes": (lambda: datasets.from_sklearn("diabetes"), "squared"),
    "ChickWeights": (lambda: datasets.from_river("ChickWeights"), "squared"),
    "TrumpApproval": (lambda: datasets.from_river("TrumpApproval"), "squared"),
    "breast cancer": (lambda: datasets.from_sklearn("breast_cancer"), "logistic"),
}
"""Sets that played no part in choosing the terms' constants."""


@cached
def untuned(name):
    """LightGBM, refitted after each twentieth of the rows."""
    load, loss = UNTUNED[name]
    data = load()
    parts = np.arange(len(data.y)) * REFITS // len(data.y)
    periods = ((parts < part, parts == part) for part in range(REFITS))
    objective = "binary" if loss == "logistic" else "regression"
    return refitted.refitted(refitted.inputs(data), data.y, periods, objective)
