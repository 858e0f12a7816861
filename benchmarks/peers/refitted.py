"""LightGBM, refitted now and then on all that is known by then. It runs in the main environment."""

import lightgbm
import numpy as np
import pandas as pd

DAY = pd.Timedelta(days=1)


def refitted(x, y, periods, objective="regression", start=0.0):
    """Predict each period's rows from its own fit: a period is (rows to learn, rows to predict).

    The trees learn what is left of `y` after `start`. Rows in no period get NaN.
    """
    settings = {"objective": objective, "num_leaves": 31, "num_threads": 1, "verbose": -1}
    predictions = np.full(len(y), np.nan)
    for known, asked in periods:
        if known.any() and asked.any():
            model = lightgbm.train(settings, lightgbm.Dataset(x[known], (y - start)[known]), 150)
            predictions[asked] = model.predict(x[asked], num_threads=1)
    return predictions + start


def inputs(data):
    kinds = dict.fromkeys(data.categories, "category")
    x = data.rows[[*data.features, *data.categories]].astype(kinds)
    return x.set_axis([f"input{i}" for i in range(x.shape[1])], axis=1)  # It is strict about names.


def with_calendar_and_lags(data, horizon):
    """The inputs of the published peer, from the labels that are at least `horizon` old."""
    time, y = pd.DatetimeIndex(data.rows.time), data.y
    known = time.searchsorted(time - horizon, "right" if horizon else "left")
    day_ago, sums = time.searchsorted(time - horizon - DAY), np.r_[0, y.cumsum()]
    count = np.where(known > day_ago, known - day_ago, np.nan)
    return inputs(data).assign(
        hour=time.hour + time.minute / 60,
        weekday=time.weekday,
        day=time.dayofyear,
        **{f"last{i}": np.where(known >= i, y[known - i], np.nan) for i in (1, 2, 3)},
        **{f"days{i}": pd.Series(y, time).reindex(time - i * DAY).to_numpy() for i in (1, 2, 7)},
        mean=(sums[known] - sums[day_ago]) / count,
    )


def forecasts(data, horizon, starts, length, objective="regression"):
    """Each fit serves the `length` of time from one of `starts`, and knows only what it may."""
    x, time = with_calendar_and_lags(data, horizon), data.rows.time.to_numpy()
    periods = ((time < at - horizon, (at <= time) & (time < at + length)) for at in starts)
    learns_change = objective == "regression" and not horizon
    start = x.last1.fillna(data.y[0]).to_numpy() if learns_change else 0.0
    return refitted(x, data.y, periods, objective, start)
