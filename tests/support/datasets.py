"""Real data sets in one shape, and their predictions by way of `streamfit replay`.

Nothing is added to a set but, for a stream, one `time` column made from its own. Rows with a
missing value or a repeated time are dropped, as they were for the peers' published figures.
"""

import functools
import json
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tests.support import accuracy
from tests.support.commands import streamfit
from tests.support.shared import DATA

FORECASTS = ("bike", "beijing", "metro", "seoul", "tetouan", "air")
UNSCORED = pd.Timedelta(days=28)
"""The start of a stream, on which its peer is first fitted."""

_TIMES = {
    "bike": lambda rows: pd.to_datetime(rows.dteday) + pd.to_timedelta(rows.hr, "h"),
    "beijing": lambda rows: pd.to_datetime(rows[["year", "month", "day", "hour"]]),
    "metro": lambda rows: pd.to_datetime(rows.date_time),
    "seoul": lambda rows: (
        pd.to_datetime(rows.Date, format="%d/%m/%Y") + pd.to_timedelta(rows.Hour, "h")
    ),
    "tetouan": lambda rows: pd.to_datetime(rows.DateTime, format="%m/%d/%Y %H:%M"),
    "air": lambda rows: pd.to_datetime(rows.Date + rows.Time, format="%d/%m/%Y%H.%M.%S"),
}


@dataclass(frozen=True, eq=False)
class Dataset:
    rows: pd.DataFrame
    """The target is `y`. A stream has `time`, and flights have `id`, `departed` and `landed`."""
    features: tuple[str, ...]
    categories: tuple[str, ...] = ()
    only: np.ndarray | bool = True
    """The rows to score, where a peer has predictions for only some."""

    @property
    def y(self):
        return self.rows.y.to_numpy(float)

    @property
    def options(self):
        """Those that name its inputs."""
        names = [*(("-x", n) for n in self.features), *(("-c", n) for n in self.categories)]
        return [word for pair in names for word in pair]

    @property
    def is_stream(self):
        return "time" in self.rows and "time" not in self.features

    @property
    def scored(self):
        """Which rows count: all of a table's, and those after a stream's first four weeks."""
        if not self.is_stream:
            return np.ones(len(self.rows), bool) & self.only
        return (self.rows.time >= self.rows.time.iloc[0] + UNSCORED).to_numpy() & self.only

    def where(self, only):
        return replace(self, only=only)

    def head(self, count):
        return replace(self, rows=self.rows[:count])

    def rmse(self, predictions):
        return np.sqrt(np.mean((np.asarray(predictions) - self.y)[self.scored] ** 2))

    def log_loss(self, predictions):
        chance = np.where(self.y == 1, predictions, 1 - np.asarray(predictions))
        return -np.mean(np.log(np.maximum(chance, 1e-15))[self.scored])

    def accuracy(self, predictions):
        return np.mean(((np.asarray(predictions) > 0.5) == self.y)[self.scored])

    def deviance(self, predictions):
        y, mean = self.y, np.asarray(predictions)
        return 2 * np.mean((y * np.log(np.where(y > 0, y, 1) / mean) - y + mean)[self.scored])

    def coverage(self, predicted):
        """An event that got no interval counts as not covered."""
        return np.mean(((predicted.lower <= self.y) & (self.y <= predicted.upper))[self.scored])


@functools.cache
def published():
    """The peers' figures, with notes on how each was measured."""
    return json.loads((DATA / "tables" / "peers.json").read_text())


def _all_features(rows):
    return Dataset(rows, tuple(name for name in rows if name != "y"))


@functools.cache
def table(name):
    """bike, fried, abalone or elec, with every column as a number."""
    return _all_features(pd.read_csv(DATA / "tables" / f"{name}.csv.gz"))


@functools.cache
def insteval():
    features = "studage", "lectage", "service"
    return Dataset(table("insteval").rows, features, ("student", "lecturer", "dept"))


@functools.cache
def flights():
    rows = pd.read_csv(DATA / "tables" / "flights.csv.gz", parse_dates=["departed", "landed"])
    categories = "carrier", "origin", "dest", "tailnum"
    rows = rows.rename(columns={"arr_delay": "y"})
    return Dataset(rows, ("dep_delay", "distance", "hour"), categories)


def late_flights():
    """Whether a flight arrives more than 15 minutes late."""
    data = flights()
    return replace(data, rows=data.rows.assign(y=(data.rows.y > 15).astype(int)))


@functools.cache
def stream(name, target=None):
    """One of `FORECASTS`, with its usual target or another. The turbine's rows have no times."""
    about, raw = accuracy.description(name), accuracy.table(name).reset_index(drop=True)
    categories = published()["forecast"].get(name, {}).get("categories", [])
    rows = raw[[*about["features"], *categories]].assign(y=raw[target or about["target"]])
    rows = rows.replace(float(about.get("na", "nan")), np.nan).dropna()
    if name in _TIMES:
        rows = rows.assign(time=_TIMES[name](raw.loc[rows.index])).drop_duplicates("time")
    return Dataset(rows.reset_index(drop=True), tuple(about["features"]), tuple(categories))


@functools.cache
def from_river(name):
    """One of the sets that come with River, such as Phishing or Bananas: its numeric columns."""
    from river import datasets

    rows = pd.DataFrame([x | {"y": y} for x, y in getattr(datasets, name)()])
    return _all_features(rows.select_dtypes(["number", "bool"]).astype(float))


@functools.cache
def from_sklearn(name):
    """One of the sets that come with scikit-learn, such as diabetes, in its raw units."""
    from sklearn import datasets

    load = getattr(datasets, f"load_{name}")
    x, y = load(return_X_y=True, as_frame=True, **{"scaled": False} if name == "diabetes" else {})
    return _all_features(x.assign(y=y))


def replayed(data, *options):
    """The rows of `--predictions`, one for each event. A stream is given its `--time`."""
    timed = ("--time", "time") if data.is_stream else ()
    return _replay({"events": data.rows}, *data.options, *timed, *options)


def replayed_with_labels_at_landing(data, *options):
    """The same for flights, each predicted as it departs and learned as it lands."""
    files = {
        "flights": data.rows.drop(columns=["y", "landed"]),
        "labels": data.rows[["id", "landed", "y"]].sort_values("landed", kind="stable"),
    }
    join = "--id=id", "--time=departed", "--label-time=landed", "--label-timeout=1d"
    predicted = _replay(files, *data.options, *join, *options)
    return predicted.set_index("id").loc[data.rows.id].reset_index()


def _replay(tables, *options):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{name}.parquet") for name in tables]
        for path, rows in zip(paths, tables.values(), strict=True):
            rows.to_parquet(path, index=False)
        output = Path(folder, "predictions.csv")
        summary = streamfit("replay", *paths, *options, "--predictions", output, "--json").summary
        predicted = pd.read_csv(output, dtype={"unusual": str})
    assert len(predicted) == len(rows), summary["events"]
    predicted.attrs["summary"] = summary
    return predicted
