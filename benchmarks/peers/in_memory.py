"""Time a library on rows that are already in memory, and print its events a second.

python in_memory.py NAME FILE.npy

streamfit's two entries are here too, so that one piece of code times both sides.
"""

import sys
import time

import numpy as np
from from_kafka import online_bank, river_model

CHUNK = 10_000


def streamfit_model(features):
    from streamfit import Learner

    return Learner(features=features)


def one_by_one(model, rows, features):
    events = [(dict(zip(features, row, strict=False)), row[-1]) for row in rows.tolist()]

    def work():
        for x, y in events:
            model.predict_one(x)
            model.learn_one(x, y)

    return work


def streamfit_one(rows, features):
    return one_by_one(streamfit_model(features), rows, features)


def river_one(rows, features):
    return one_by_one(river_model(), rows, features)


def streamfit_many(rows, features):
    model, x, y = streamfit_model(features), rows[:, :-1].copy(), rows[:, -1].copy()
    starts = range(0, len(rows), CHUNK)
    return lambda: [model.learn_many(x[i : i + CHUNK], y[i : i + CHUNK]) for i in starts]


def polars_online(rows, features):
    import polars as pl

    bank, frame = online_bank(features), pl.DataFrame(rows, [*features, "y"], orient="row")
    return lambda: [bank.fit_predict(chunk) for chunk in frame.iter_slices(CHUNK)]


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


if __name__ == "__main__":
    prepare, data = globals()[sys.argv[1]], np.load(sys.argv[2])
    names = [f"f{i}" for i in range(data.shape[1] - 1)]
    print(len(data) / min(seconds(prepare(data, names)) for _ in range(3)))
